"""A run's record: one file, only ever appended to, from which a killed run goes on."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

import msgspec
from msgspec import Struct, field

from treadle.core.errors import TreadleError
from treadle.core.text import suggestion
from treadle.host.locks import try_lock
from treadle.store.home import make_private_folder, private_opener, project_folder, treadle_home
from treadle.workflows.orders import Report
from treadle.workflows.plan import Plan

VERSION = 1
RunStatus = Literal["done", "failed", "waiting", "interrupted"]


class _Entry(Struct, frozen=True, tag_field="type", tag=str.lower):
    pass


class Begun(_Entry, frozen=True):
    """The run starts, or goes on. The latest of these counts."""

    plan: Plan
    inputs: dict[str, Any]
    session_id: str = ""
    file: str = ""  # empty for a workflow from Python
    options: dict[str, Any] = {}  # the command's
    withheld: tuple[str, ...] = ()  # flags that may hold a key, and so were left out
    secret_inputs: tuple[str, ...] = ()  # likewise
    time: float = field(default_factory=time.time)
    version: int = VERSION
    user: str = ""  # to whom the run belongs


class Settled(_Entry, frozen=True):
    place: str
    report: Report


class Ended(_Entry, frozen=True):
    status: RunStatus
    waiting: tuple[str, ...] = ()


class _Versioned(Struct):
    version: int = 0


class Past(Struct):
    """What a record says. With no end, the run is under way or was killed."""

    begun: Begun | None = None
    settled: dict[str, Report] = {}
    ended: Ended | None = None
    damaged: list[int] = []  # line numbers


class Record:
    """Held by one process at a time."""

    def __init__(self, root: Path, run_id: str) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,63}", run_id):
            raise TreadleError(f"{run_id!r} cannot name a run. Use up to 64 letters, digits, _, . and -.")
        self.run_id, self.past = run_id, Past()
        self._path = _folder(root) / f"{run_id}.jsonl"
        self._file: BinaryIO | None = None
        self._gap = b""  # a line end, while the file's last line may be torn

    @classmethod
    def new(cls, root: Path, run_id: str) -> Self:
        """Its file is made when the first entry comes."""
        record = cls(root, run_id)
        if record._path.exists():
            record._refuse_if_begun()
        return record

    @classmethod
    def own(cls, root: Path, run_id: str) -> Self:
        """For an id that nobody else can have chosen, whether or not the run has begun."""
        record = cls(root, run_id)
        record._lock()
        return record

    @classmethod
    def open(cls, root: Path, run_id: str, user: str = "") -> Self:
        """By its own id, or by its session's. A `user` finds only their own."""
        record = cls(root, run_id)
        if user:
            record = cls(root, _users_run(root, run_id, user))
        if not record._path.exists():
            theirs = (name for name, past, _ in runs_in(root) if past.begun and past.begun.session_id == run_id)
            record = cls(root, next(theirs, run_id))
        if record._path.exists():
            record._lock()
        if not record.past.begun:
            record.close()
            if any((treadle_home() / "projects").glob(f"*/workflows/{run_id}.jsonl")) and not record._path.exists():
                raise TreadleError(f"The run {run_id} belongs to another folder. Resume it where it was started.")
            hint = suggestion(run_id, (path.stem for path in _folder(root).glob("*.jsonl") if path.stem != run_id))
            raise TreadleError(f"There is no run {run_id}.{hint} `treadle workflow list` shows this folder's.")
        return record

    def append(self, entry: Begun | Settled | Ended) -> None:
        """Once this returns, the entry survives the death of the process."""
        try:
            file = self._file or self._refuse_if_begun()
            line = self._gap + msgspec.json.encode(entry) + b"\n"
            self._gap = b"\n"  # in case the write fails halfway
            file.write(line)
            file.flush()
            self._gap = b""
            if isinstance(entry, Ended):
                os.fsync(file.fileno())
        except OSError as error:
            raise TreadleError(f"Cannot write the run's record {self._path}: {error.strerror}.") from None

    def close(self) -> None:
        if self._file:
            file, self._file = self._file, None
            file.close()

    def _refuse_if_begun(self) -> BinaryIO:
        file = self._lock()
        if self.past.begun:
            self.close()
            resume = f"treadle workflow resume {self.run_id}"
            raise TreadleError(f"There is already a run {self.run_id}. Choose another id, or go on with `{resume}`.")
        return file

    def _lock(self) -> BinaryIO:
        make_private_folder(self._path.parent)
        self._file = file = open(self._path, "a+b", opener=private_opener)  # noqa: SIM115
        try:
            if not try_lock(file):
                raise TreadleError(f"The run {self.run_id} is under way in another process.")
            file.seek(0)
            self.past = _read(file, self.run_id)
        except BaseException:
            self.close()
            raise
        file.seek(max(file.tell() - 1, 0))
        self._gap = b"" if file.read(1) in (b"", b"\n") else b"\n"  # a kill may have torn the last line
        return file


def runs_in(root: Path) -> Iterator[tuple[str, Past, bool]]:
    """Newest first, each with whether it is under way."""
    for path in sorted(_folder(root).glob("*.jsonl"), key=lambda path: -path.stat().st_mtime_ns):
        with open(path, "rb") as file:
            is_held = not try_lock(file, shared=True)
        with open(path, "rb") as file:
            try:
                past = _read(file, path.stem)
            except TreadleError:
                past = Past()
        yield path.stem, past, is_held


def _users_run(root: Path, run_id: str, user: str) -> str:
    """The id of the user's run that has this id, or whose session has."""
    own = {name: past.begun.session_id for name, past, _ in runs_in(root) if past.begun and past.begun.user == user}
    if run_id in own:
        return run_id
    for name, session_id in own.items():
        if session_id == run_id:
            return name
    raise TreadleError(f"There is no run {run_id}.")


def _folder(root: Path) -> Path:
    return project_folder(root) / "workflows"


def _read(file: BinaryIO, run_id: str) -> Past:
    past = Past()
    decoder: msgspec.json.Decoder[Begun | Settled | Ended] = msgspec.json.Decoder(Begun | Settled | Ended)
    torn = 0
    for number, line in enumerate(file, 1):
        try:
            if line.startswith(b'{"type":"begun"') and msgspec.json.decode(line, type=_Versioned).version > VERSION:
                raise TreadleError(f"The run {run_id} was recorded by a newer Treadle. Upgrade to resume it.")
            entry = decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            if torn:
                past.damaged.append(torn)
            torn = number
            continue
        if torn and not isinstance(entry, Begun):  # a torn line just before a resume is only a kill's doing
            past.damaged.append(torn)
        torn = 0
        match entry:
            case Begun():
                past.begun, past.ended = entry, None
            case Settled(place, report):
                past.settled[place] = report
            case Ended():
                past.ended = entry
    return past
