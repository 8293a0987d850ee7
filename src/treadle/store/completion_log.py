"""Which files tab completion has sent to which model, and which it has refused: a file a local day."""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from typing import Literal

import msgspec

from treadle.core.errors import TreadleError
from treadle.core.text import well_formed
from treadle.store.home import make_private_folder, private_opener, treadle_home


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    project: str
    model: str
    file: str
    part: Literal["current", "edit", "definition"]
    refused: str = ""  # why


class _Line(msgspec.Struct, frozen=True):
    v: Literal[1]
    time: str
    entry: Entry


class CompletionLog:
    """An entry is written once a day, so the log grows with the files and not with the keystrokes."""

    def __init__(self) -> None:
        self._day = date.min
        self._written: set[Entry] = set()

    def add(self, entries: Iterable[Entry]) -> None:
        if (today := date.today()) != self._day:
            self._day, self._written = today, set()
        if news := [entry for entry in entries if entry not in self._written]:
            self._append(news)
            self._written.update(news)

    def _append(self, entries: list[Entry]) -> None:
        path, now = treadle_home() / "completions" / f"{self._day}.ndjson", datetime.now().astimezone()
        try:
            make_private_folder(path.parent)
            with open(path, "a+b", buffering=0, opener=private_opener) as file:
                stored = os.pread(file.fileno(), file.tell(), 0)  # other processes write here too
                self._written.update(_decoded(stored))
                unwritten = (entry for entry in dict.fromkeys(map(_encodable, entries)) if entry not in self._written)
                lines = [_Line(1, now.isoformat(timespec="seconds"), entry) for entry in unwritten]
                fresh_line = b"" if stored[-1:] in (b"", b"\n") else b"\n"  # a crash may have torn the last
                file.write(fresh_line + msgspec.json.Encoder().encode_lines(lines))
        except OSError as error:
            raise TreadleError(f"Nothing is sent, since it cannot be recorded in {path}: {error.strerror}.") from None


def _encodable(entry: Entry) -> Entry:
    return Entry(
        well_formed(entry.project), entry.model, well_formed(entry.file), entry.part, well_formed(entry.refused)
    )


def _decoded(lines: bytes) -> Iterable[Entry]:
    for line in lines.splitlines():
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            yield msgspec.json.decode(line, type=_Line).entry
