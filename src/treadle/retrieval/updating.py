"""Keeps the database in step with the files, a little at a time, so that the work can stop at any point."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from treadle.core.encoding import detect
from treadle.core.errors import TreadleError, describe
from treadle.core.extras import has_modules
from treadle.core.text import well_formed
from treadle.host.machine import Machine
from treadle.retrieval.database import Database
from treadle.retrieval.grammars import has_grammars
from treadle.retrieval.kinds import PDF, PROSE, WEB_PAGES, holds_keys, suffix_of
from treadle.retrieval.knowledge import is_in_place, knowledge_folders
from treadle.retrieval.listing import Listing
from treadle.retrieval.reading import MOST_BYTES, MOST_DOCUMENT_BYTES, Entry, digest_of, entry_for

_STEP = 0.25  # seconds
_MOST_VETTED = 300  # stored files that a question checks against the bans. Its hits are checked anyway


class Project(Struct, frozen=True):
    """What may be indexed. `may_read` takes an absolute path."""

    root: Path
    may_read: Callable[[str], bool]
    redact: Callable[[str], str]

    def allows(self, path: str) -> bool:
        return self.may_read(os.path.join(self.root, path)) and not holds_keys(path)

    def name_of(self, path: str | Path) -> str:
        """As the index has it: relative inside the project, and else absolute. The project itself is empty."""
        return self.name_of_real(Path(os.path.realpath(self.root / os.path.expanduser(path))))

    def name_of_real(self, real: Path) -> str:
        return "" if real == self.root else str(real.relative_to(self.root) if real.is_relative_to(self.root) else real)


class _Reading(Struct):
    path: str
    stamp: int | None  # None for a file that is gone
    digest: int = 0
    entry: Entry | None = None
    problem: str = ""


class Updater:
    def __init__(self, project: Project, database: Database) -> None:
        self.waiting: list[str] = []
        self._project, self._db = project, database
        self._machine = Machine(project.root, {})
        self._listing = Listing(project.root)
        self._knowledge_listings: dict[Path, Listing] = {}
        self._wanted: dict[str, int] = {}
        self._knowledge: set[str] = set()
        self._stored: dict[str, int] = {}
        self._banned: set[str] = set()
        self._unvetted: set[str] = set()  # stored by another process, which may have had fewer bans
        self._data_version: int | None = None
        self._is_planned = False
        # Mixed into stamps and digests, so that files are read anew once an extra has come.
        self._lacks = (0 if has_grammars() else 2) | (0 if has_modules("pypdf") else 4)

    @property
    def total(self) -> int:
        return len(self._wanted)

    def plan(self, *, thorough: bool = False) -> None:
        """Find the files that are `waiting` to be read or dropped."""
        was_planned, self._is_planned = self._is_planned, False
        has_news = self._listing.check() | self._check_knowledge_folders() or not was_planned
        if has_news:
            self._gather()
        if (data_version := self._db.one("PRAGMA data_version")) != self._data_version:  # another process wrote
            stored = {os.fsdecode(path): stamp for path, stamp in self._db.rows("SELECT path, stamp FROM files")}
            self._unvetted |= stored.keys() - self._stored
            self._stored, self._data_version = stored, data_version
            has_news = True
        if self._vet(len(self._unvetted) if thorough else _MOST_VETTED) or has_news:
            differing = {path for path, _ in self._wanted.items() ^ self._stored.items()}
            self.waiting = sorted((differing - self._banned) | (self._banned & self._stored.keys()), reverse=True)
        self._is_planned = True

    def step(self) -> None:
        """Files are parsed outside the transaction, so another process seldom has to wait."""
        readings: list[_Reading] = []
        unchanged: list[_Reading] = []
        until = time.monotonic() + _STEP
        for path in reversed(self.waiting):
            reading, is_new = self._read(path)
            (readings if is_new else unchanged).append(reading)
            if time.monotonic() > until:
                break
        with self._db.transaction(writes=True):
            restamped = ((one.stamp, os.fsencode(one.path), one.digest) for one in unchanged)
            self._db.write("UPDATE files SET stamp = ? WHERE path = ? AND digest = ?", restamped)
            self._db.remove(one.path for one in readings)
            for one in readings:
                if one.stamp is not None:
                    self._db.add(one.path, one.stamp, one.digest, one.entry, one.problem)
        for one in (*readings, *unchanged):
            self.waiting.pop()
            if one.stamp is None:
                self._stored.pop(one.path, None)
            else:
                self._stored[one.path] = one.stamp

    def close(self) -> None:
        for listing in (self._listing, *self._knowledge_listings.values()):
            listing.close()

    def _vet(self, most: int) -> bool:
        """Whether any turned out to be banned."""
        paths = [self._unvetted.pop() for _ in range(min(most, len(self._unvetted)))]
        banned = [path for path in paths if not self._project.allows(path)]
        self._banned.update(banned)
        return bool(banned)

    def _check_knowledge_folders(self) -> bool:
        folders = list(filter(is_in_place, knowledge_folders(self._project.root)))
        gone = self._knowledge_listings.keys() - folders
        for folder in gone:
            self._knowledge_listings.pop(folder).close()
        for folder in folders:
            self._knowledge_listings.setdefault(folder, Listing(folder, stands_alone=True))
        return any([*gone, *(listing.check() for listing in self._knowledge_listings.values())])

    def _gather(self) -> None:
        documents = {}
        for folder, listing in self._knowledge_listings.items():
            prefix = os.path.join(self._project.name_of_real(folder), "")
            for name, stamp in listing.stamps.items():
                if suffix_of(name) in (*PROSE, *WEB_PAGES, PDF):
                    documents[prefix + name] = ~stamp  # so that a file is read anew when its folder is added
        self._wanted, self._knowledge = self._listing.stamps | documents, set(documents)
        if self._lacks:
            self._wanted = {path: stamp ^ self._lacks for path, stamp in self._wanted.items()}

    def _read(self, path: str) -> tuple[_Reading, bool]:
        """With whether the database lacks this content."""
        if (stamp := self._wanted.get(path)) is None:
            return _Reading(path, None), True
        if path in self._banned or not self._project.allows(path):
            self._banned.add(path)
            return _Reading(path, None), True
        stored = self._db.rows("SELECT stamp, digest FROM files WHERE path = ?", os.fsencode(path)).fetchone()
        if stored and stored[0] == stamp:
            return _Reading(path, stamp, stored[1]), False
        reading, is_knowledge = _Reading(path, stamp), path in self._knowledge
        try:
            data = self._content(path, is_knowledge=is_knowledge)
            reading.digest = digest_of(data) ^ is_knowledge ^ self._lacks
            if stored and stored[1] == reading.digest:
                return reading, False
            reading.entry = entry_for(path, data, self._project.redact, is_knowledge=is_knowledge)
        except (OSError, TreadleError) as error:
            reading.problem = well_formed(describe(error))
        return reading, True

    def _content(self, path: str, *, is_knowledge: bool) -> bytes:
        with self._machine.open(self._project.root / path) as file:
            if is_knowledge and suffix_of(path) == PDF:
                if os.fstat(file.fileno()).st_size > MOST_DOCUMENT_BYTES:
                    raise TreadleError(f"It is over the limit of {MOST_DOCUMENT_BYTES // 10**6} MB.")
                return file.read()
            start = file.read(8192)
            is_binary = b"\0" in start and detect(start, partial=True) is None
            return start if is_binary or len(start) < 8192 else start + file.read(MOST_BYTES - len(start))
