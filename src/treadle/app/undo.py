"""Opens a stored session for rewinding alone. That needs no model, no key and no settings that can be read."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.core.events import FilesChanged, Rewound, RunStarted
from treadle.core.secrets import Redactor
from treadle.engine.journal import Journal
from treadle.engine.rewinding import Rewinder
from treadle.engine.timeline import Timeline
from treadle.host.checkpoints import FileCheckpoints
from treadle.host.sandbox.credentials import credential_paths
from treadle.store.home import checkpoint_store, treadle_home
from treadle.store.records import Record
from treadle.store.sessions import Sessions


@contextmanager
def rewinder_for(root: Path, session_id: str) -> Iterator[Rewinder]:
    opened = Sessions(root).resume(session_id)
    folder = next((event.cwd for event in reversed(opened.past) if isinstance(event, RunStarted)), str(root))
    skipped = [str(treadle_home()), *credential_paths(str(Path.home().resolve()))]
    checkpoints = FileCheckpoints(checkpoint_store(), session_id, [folder], skipped, cap=sys.maxsize)
    with closing(opened.log), closing(checkpoints):
        yield Rewinder(Journal(opened.log, opened.past, Redactor()), checkpoints)


def session_to_undo(root: Path, *, redo: bool) -> str:
    """The one of this folder's that holds the newest change, or with `redo`, the newest undo."""
    sessions = Sessions(root)
    newest, chosen = 0.0, ""
    written = {session_id: sessions.path(session_id).stat().st_mtime for session_id in sessions.ids()}
    for session_id in sorted(written, key=written.__getitem__, reverse=True):
        if written[session_id] < newest - 1:
            break
        if (time := _time_of_latest(sessions, session_id, redo=redo)) > newest:
            newest, chosen = time, session_id
    if not chosen:
        raise TreadleError(f"There is {'no undo to take back' if redo else 'nothing to undo'} in {root}.")
    return chosen


def _time_of_latest(sessions: Sessions, session_id: str, *, redo: bool) -> float:
    timeline, times, run = Timeline(), dict[object, str](), 0
    for record in (entry for entry in sessions.read(session_id) if isinstance(entry, Record)):
        timeline.apply(record.event)
        run += isinstance(record.event, RunStarted)
        if isinstance(record.event, RunStarted | FilesChanged | Rewound):
            times[id(record.event) if isinstance(record.event, Rewound) else run] = record.time
    if redo:
        time = times[id(latest[0])] if (latest := timeline.latest_rewind()) else None
    else:  # a run that was killed may have changed files that its log does not know of
        time = times.get(run if timeline.was_cut_short and _is_unsettled(session_id) else timeline.latest_change())
    return datetime.fromisoformat(time).timestamp() if time else 0


def _is_unsettled(session_id: str) -> bool:
    from treadle.store.versions import Versions

    if not checkpoint_store().exists():
        return False
    with closing(Versions(checkpoint_store())) as versions, versions.explained():
        return versions.is_unsettled(session_id)
