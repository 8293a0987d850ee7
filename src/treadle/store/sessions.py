"""The stored sessions: start, find, resume, fork, list and delete."""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct

from treadle.core.errors import TreadleError
from treadle.core.events import (
    AgentStarted,
    JobStarted,
    LoggedEvent,
    RunStarted,
    SessionStarted,
    Titled,
    ToolDecided,
    UserSaid,
)
from treadle.core.text import one_line, well_formed
from treadle.core.version import __version__
from treadle.store import records
from treadle.store.home import project_folder, treadle_home
from treadle.store.log import FileLog
from treadle.store.records import Damage, Record

LATEST = "latest"


class Opened(Struct, frozen=True):
    log: FileLog
    past: list[LoggedEvent]
    damage: list[Damage]

    @property
    def blob_folders(self) -> list[Path]:
        """Its own, and those of the sessions that it was forked from, which its history may name."""
        ids = [event.session_id for event in self.past if isinstance(event, SessionStarted)]
        return [self.log.blobs, *(self.log.blobs.with_name(name) for name in ids if name.replace("-", "").isalnum())]


_TITLED_WITHIN = 100_000  # bytes
_HASH_LENGTH = 64


class Listed(Struct, frozen=True):
    id: str
    updated: float
    cwd: str
    title: str


class Sessions:
    """Logs sit in one folder, so an id works from anywhere. Each project keeps markers for its own.

    A subagent's id is `SESSION/AGENT`, which puts its log among the blobs of the main agent.
    """

    def __init__(self, root: Path, user: str = "") -> None:
        """A `user` finds only their own sessions, and owns those that they start."""
        self._root, self._user = root, user
        self._logs = treadle_home() / "sessions"
        self._markers = project_folder(root) / "sessions"
        self._anchors = treadle_home() / "anchors"

    def path(self, session_id: str) -> Path:
        return self._logs / f"{session_id}.jsonl"

    def find(self, name: str, *, even_if_lost: bool = False) -> str:
        """The id for `name`: an id, the start of one, or "latest" for this project's newest."""
        if name == LATEST:
            return self._newest(self.ids())
        if child := re.fullmatch(r"([\w-]+)/(a\d+)", name):
            if self.path(session_id := f"{self.find(child[1])}/{child[2]}").exists():
                return session_id
        elif re.fullmatch(r"[\w-]{1,64}", name):
            exists = self.path(name).exists() or (even_if_lost and (self._anchors / name).exists())
            if exists and self._shows(name):
                return name
            matches = [path.stem for path in self._logs.glob(f"{name}*.jsonl") if self._shows(path.stem)]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise TreadleError(f"{len(matches)} sessions start with {name}. Give more of the id.")
        advice = "" if self._user else " `treadle sessions list --all` shows them."
        raise TreadleError(f"There is no session {name}.{advice}", fault="no_session")

    def find_to_resume(self, name: str) -> str:
        """The machine's owner can name a user's session, but does not land in one by asking for the latest."""
        if name != LATEST:
            return self.find(name)
        return self._newest(one for one in self.ids() if self.owner(one) == self._user)

    def owner(self, session_id: str) -> str:
        """Empty if it has none, or if its first record cannot be read."""
        with suppress(OSError, TreadleError):
            first = next(self.read(session_id), None)
            if isinstance(first, Record) and isinstance(first.event, SessionStarted):
                return first.event.user
        return ""

    def ids(self, *, everywhere: bool = False) -> list[str]:
        """Newest first."""
        folder, suffix = (self._logs, ".jsonl") if everywhere else (self._markers, "")
        logs, times = set(_names_in(self._logs)), dict[str, int]()
        for name in _names_in(folder):
            if name.endswith(suffix) and f"{(session_id := name.removesuffix(suffix))}.jsonl" in logs:
                with suppress(FileNotFoundError):
                    times[session_id] = os.stat(f"{folder}/{name}").st_mtime_ns
        return sorted(filter(self._shows, times), key=lambda session_id: -times[session_id])

    def is_own(self, session_id: str) -> bool:
        """Whether this very id is of this project and this user. With no user, it must be nobody's."""
        is_marked = re.fullmatch(r"[\w-]{1,64}", session_id, re.ASCII) and (self._markers / session_id).exists()
        return bool(is_marked) and self.path(session_id).exists() and self.owner(session_id) == self._user

    def ids_ever(self, *, everywhere: bool) -> list[str]:
        """As `ids`, with the sessions whose logs were removed by other means than `delete`."""
        anchored = {path.name for path in self._anchors.glob("*") if not path.suffix}
        known = anchored if everywhere else anchored.intersection(path.name for path in self._markers.glob("*"))
        return [*self.ids(everywhere=everywhere), *(name for name in sorted(known) if not self.path(name).exists())]

    def children(self, session_id: str) -> list[str]:
        """Its subagents' ids at every depth, oldest first, with those whose logs were removed."""
        return self.families([session_id])[session_id]

    def families(self, ids: Iterable[str]) -> dict[str, list[str]]:
        """The children of each. All sessions' anchors are in one folder, which this lists only once."""
        names = {one: {path.stem for path in self.path(one).with_suffix("").glob("a*.jsonl")} for one in ids}
        for anchor in _names_in(self._anchors):
            parent, _, child = anchor.partition(".")
            if parent in names and child.startswith("a"):
                names[parent].add(child)
        return {
            parent: [f"{parent}/{name}" for name in sorted(own, key=lambda name: (len(name), name))]
            for parent, own in names.items()
        }

    def agent_logs(self, session_id: str) -> dict[str, str]:
        """By subagent, the id of its log. For one that a fork has inherited, that is the original's."""
        own = {child.partition("/")[2]: child for child in self.children(session_id)}
        first = next(self.read(session_id), None) if self.path(session_id).exists() else None
        if not (isinstance(first, Record) and isinstance(first.event, SessionStarted) and first.event.forked_from):
            return own
        started = (one for one in self.skim(session_id, AgentStarted, size=-1) if isinstance(one, AgentStarted))
        return {one.agent_id: one.session_id for one in started if one.session_id} | own

    def verify(self, session_id: str) -> tuple[int, list[str]]:
        """The number of records, and what is wrong."""
        if not self.path(session_id).exists():
            return 0, ["the log was removed"]
        anchor = self._anchor(session_id)
        anchored = anchor.read_text(errors="replace").split() if anchor.exists() else ()
        expected = {digest for digest in anchored if len(digest) >= _HASH_LENGTH}  # a shorter one is torn
        number, faults = 0, []
        for entry in self.read(session_id):
            if isinstance(entry, Record):
                number += 1
                expected.discard(entry.hash)
            elif not entry.is_torn:
                faults.append(str(entry))
        if expected:
            faults.append("records were cut from the end, or the chain was rewritten")
        return number, faults

    def is_open(self, session_id: str) -> bool:
        """Whether a process has it in use."""
        with open(self.path(session_id), "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def read(self, session_id: str) -> Iterator[Record | Damage]:
        with open(self.path(session_id), "rb") as file:
            yield from records.decode(file)

    def describe(self, session_id: str) -> Listed:
        """Reads only the start of the log, so that a long list stays quick."""
        events: list[LoggedEvent] = []
        try:
            for entry in islice(self.read(session_id), 12):
                events += [entry.event] if isinstance(entry, Record) else []
                if events and isinstance(events[-1], UserSaid):
                    break
        except TreadleError as error:
            events = [UserSaid(str(error))]
        cwd = next((event.cwd for event in events if isinstance(event, SessionStarted)), "")
        call = next((f"{one.call.name} {one.subject}" for one in events if isinstance(one, ToolDecided)), "")
        call = next((event.title for event in events if isinstance(event, JobStarted)), call)
        title = next((event.text for event in events if isinstance(event, UserSaid)), call)
        if named := self.skim(session_id, Titled, size=_TITLED_WITHIN):
            title = next((event.title for event in named if isinstance(event, Titled)), title)
        return Listed(session_id, self.path(session_id).stat().st_mtime, cwd, one_line(title, 70))

    def ending(self, session_id: str, size: int = 300_000) -> list[LoggedEvent]:
        """The events in the last `size` bytes of the log."""
        with open(self.path(session_id), "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
            return [entry.event for entry in records.decode(file) if isinstance(entry, Record)]

    def skim(self, session_id: str, *kinds: type[LoggedEvent], size: int = 3_000_000) -> list[LoggedEvent]:
        """The events of these kinds in the first `size` bytes of the log. Nothing else is parsed."""
        wanted = re.compile(f'"type":"({"|".join(kind.__name__ for kind in kinds)})"'.encode())
        with open(self.path(session_id), "rb") as file:
            lines = [line for line in file.readlines(size) if wanted.search(line, 0, 200)]
        with suppress(TreadleError):
            return [entry.event for entry in records.decode(lines) if isinstance(entry, Record)]
        return []

    def unused(self, new_id: str) -> str:
        """Raises TreadleError unless it is empty, or a UUID that no session has."""
        if new_id and not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", new_id):
            raise TreadleError(f"{new_id!r} cannot be a session's id. Give a UUID, in lower case.")
        if new_id and self.path(new_id).exists():
            raise TreadleError(f"There is a session {new_id} already.")
        return new_id

    def start(self, session_id: str = "") -> Opened:
        return Opened(self._log(session_id or str(uuid.uuid4())), [], [])

    def resume(self, session_id: str) -> Opened:
        log = self._log(session_id)
        return _opened(log, log.load())

    def fork(self, session_id: str, new_id: str = "") -> Opened:
        """A new session that starts as a copy. The original is only read, so it may be in use."""
        entries = list(self.read(session_id))
        log = self.heir_of(session_id, [entry for entry in entries if isinstance(entry, Record)], new_id)
        return _opened(log, entries)

    def heir_of(self, session_id: str, inherited: list[Record], new_id: str = "") -> FileLog:
        log = self._log(new_id or str(uuid.uuid4()), forked_from=session_id)
        log.inherited = inherited
        return log

    def delete(self, session_id: str) -> None:
        with closing(self._log(session_id)) as log:
            log.lock()  # fails while a run has it open
            for child in self.children(session_id):
                self._anchor(child).unlink(missing_ok=True)
            shutil.rmtree(log.blobs, ignore_errors=True)
            self.path(session_id).unlink()
            self._anchor(session_id).unlink(missing_ok=True)
        for marker in treadle_home().glob(f"projects/*/sessions/{session_id}"):
            marker.unlink()

    def _shows(self, session_id: str) -> bool:
        return not self._user or self.owner(session_id) == self._user

    def _newest(self, ids: Iterable[str]) -> str:
        if newest := next((one for one in ids if not self._has_no_model(one)), ""):
            return newest
        raise TreadleError(f"There is no earlier session in {self._root}.", fault="no_session")

    def _has_no_model(self, session_id: str) -> bool:
        """Such a log holds another program's calls, and is not what anybody means by the latest."""
        runs = self.skim(session_id, RunStarted, size=_TITLED_WITHIN)
        return bool(runs) and not any(run.model for run in runs if isinstance(run, RunStarted))

    def _log(self, session_id: str, forked_from: str = "") -> FileLog:
        start = SessionStarted(session_id, well_formed(str(self._root)), __version__, forked_from, self._user)
        marker = None if "/" in session_id else self._markers / session_id
        return FileLog(self.path(session_id), marker, self._anchor(session_id), start)

    def _anchor(self, session_id: str) -> Path:
        return self._anchors / session_id.replace("/", ".")


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _opened(log: FileLog, entries: list[Record | Damage]) -> Opened:
    past = [entry.event for entry in entries if isinstance(entry, Record)]
    return Opened(log, past, [entry for entry in entries if isinstance(entry, Damage) and not entry.is_torn])
