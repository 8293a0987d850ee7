"""What all sessions have spent: a file a local day, and a line a charge. It outlives the sessions."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Literal

import msgspec

from treadle.core.errors import TreadleError
from treadle.core.spending import Charge, Tally
from treadle.store.formats import refuse_newer
from treadle.store.home import make_private_folder, private_opener, treadle_home

_BATCH = 1_000_000  # bytes


class _Line(msgspec.Struct, frozen=True, gc=False):
    v: Literal[1]
    time: str
    charge: Charge


class _Version(msgspec.Struct):
    v: int


class Ledger:
    """Each line is one write in append mode, so any number of processes can share it without a lock."""

    def __init__(self) -> None:
        self.folder = treadle_home() / "spending"
        self.unreadable = 0  # lines that were passed over
        self._summed: tuple[date, int] | None = None  # the day and the inode that `_today` is about
        self._today, self._offset = Tally(), 0
        self._by_user = defaultdict[str, Tally](Tally)

    def add(self, charge: Charge) -> None:
        now = datetime.now().astimezone()
        path = self._path(now.date())
        line = msgspec.json.encode(_Line(1, now.isoformat(timespec="seconds"), charge))
        try:
            make_private_folder(self.folder)
            with open(path, "a+b", buffering=0, opener=private_opener) as file:
                is_torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
                file.write((b"\n" if is_torn else b"") + line + b"\n")
        except OSError as error:
            raise TreadleError(f"Cannot record spending in {path}: {error.strerror}.") from None

    def today(self, user: str = "") -> Tally:
        """Today's total, of one user's sessions or of all. Reads only what has been added since the last call."""
        day = date.today()
        try:
            with open(self._path(day), "rb") as file:
                status = os.fstat(file.fileno())
                if self._summed != (day, status.st_ino) or status.st_size < self._offset:
                    self._summed = (day, status.st_ino)
                    self._today, self._offset = Tally(), 0
                    self._by_user.clear()
                file.seek(self._offset)
                whole, ending, _ = file.read().rpartition(b"\n")  # another process may be halfway through a line
        except FileNotFoundError:
            self._summed = None
            return Tally()
        except OSError as error:
            raise TreadleError(f"Cannot read {self._path(day)}: {error.strerror}.") from None
        charges = list(self._decoded(whole, day))
        self._offset += len(whole) + len(ending)
        for charge in charges:
            self._today.add(charge)
            if charge.user:
                self._by_user[charge.user].add(charge)
        return self._by_user[user] if user else self._today

    def days(self) -> list[date]:
        """The days on which anything was spent, oldest first."""
        found = []
        for path in self.folder.glob("????-??-??.ndjson"):
            with suppress(ValueError):
                found.append(date.fromisoformat(path.stem))
        return sorted(found)

    def on(self, day: date) -> Iterator[Charge]:
        try:
            with open(self._path(day), "rb") as file:
                while lines := file.readlines(_BATCH):
                    yield from self._decoded(b"".join(lines), day)
        except OSError as error:
            raise TreadleError(f"Cannot read {self._path(day)}: {error.strerror}.") from None

    def _decoded(self, lines: bytes, day: date) -> Iterator[Charge]:
        """Raises for a newer format, since a budget would not hold if such charges were passed over."""
        decoder = msgspec.json.Decoder(_Line)
        for line in lines.replace(b"\0", b"").removeprefix(b"\xef\xbb\xbf").splitlines():  # a crash can leave NULs
            try:
                yield decoder.decode(line).charge
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                    refuse_newer(self._path(day), msgspec.json.decode(line, type=_Version).v, 1)
                self.unreadable += bool(line.strip())

    def _path(self, day: date) -> Path:
        return self.folder / f"{day}.ndjson"
