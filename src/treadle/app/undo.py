"""Opens a stored session for rewinding alone. That needs no model, no key and no settings that can be read."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

from treadle.core.events import FilesChanged, RewindPlanned, Rewound, RunStarted
from treadle.core.secrets import Redactor
from treadle.engine.journal import Journal
from treadle.engine.rewinding import Rewinder
from treadle.engine.timeline import Timeline
from treadle.host.checkpoints import FileCheckpoints
from treadle.host.sandbox.credentials import credential_paths
from treadle.store.home import checkpoint_store, treadle_home
from treadle.store.records import Record
from treadle.store.sessions import Sessions
from treadle.store.versions import Versions


@contextmanager
def rewinder_for(root: Path, session_id: str) -> Iterator[Rewinder]:
    opened = Sessions(root).resume(session_id)
    folder = next((event.cwd for event in reversed(opened.past) if isinstance(event, RunStarted)), str(root))
    skipped = [str(treadle_home()), *credential_paths(str(Path.home().resolve()))]
    with _versions() as versions:
        folders = [folder, *map(os.fsdecode, versions.unsettled_roots(session_id) if versions else ())]
    checkpoints = FileCheckpoints(checkpoint_store(), session_id, folders, skipped, cap=sys.maxsize)
    with closing(opened.log), closing(checkpoints):
        yield Rewinder(Journal(opened.log, opened.past, Redactor()), checkpoints)


def session_to_undo(root: Path, *, redo: bool) -> str | None:
    """This folder's session that holds the newest change, or with `redo`, the newest undo."""
    sessions = Sessions(root)
    with _versions() as versions:
        unsettled = versions.unsettled_sessions() if versions else set()
    newest, chosen = 0.0, None
    written = {session_id: sessions.path(session_id).stat().st_mtime for session_id in sessions.ids()}
    for session_id in sorted(written, key=written.__getitem__, reverse=True):
        if written[session_id] < newest - 1:
            break
        records = (entry for entry in sessions.read(session_id) if isinstance(entry, Record))
        time = _time_of_undo(records) if redo else _time_of_change(records, is_unsettled=session_id in unsettled)
        if time and (seconds := datetime.fromisoformat(time).timestamp()) > newest:
            newest, chosen = seconds, session_id
    return chosen


def _time_of_change(records: Iterable[Record], *, is_unsettled: bool) -> str | None:
    """A run that never settled may have changed files that its log does not know of."""
    timeline, times = Timeline(), list[str]()
    for record in records:
        timeline.apply(record.event)
        if isinstance(record.event, RunStarted):
            times.append(record.time)
        elif isinstance(record.event, FilesChanged) and times:
            times[-1] = record.time
    number = len(times) if is_unsettled else timeline.latest_change()
    return times[number - 1] if number else None


def _time_of_undo(records: Iterable[Record]) -> str | None:
    timeline, rewinds = Timeline(), list[Record]()
    for record in records:
        timeline.apply(record.event)
        if isinstance(record.event, RewindPlanned | Rewound):
            rewinds.append(record)
    if timeline.open_plan:
        return rewinds[-1].time
    latest = timeline.latest_rewind()
    return next((record.time for record in rewinds if latest and record.event is latest[0]), None)


@contextmanager
def _versions() -> Iterator[Versions | None]:
    if not checkpoint_store().exists():
        yield None
        return
    with closing(Versions(checkpoint_store())) as versions, versions.explained():
        yield versions
