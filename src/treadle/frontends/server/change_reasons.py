"""Why each file was changed, as a view of the logs."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from treadle.core.events import Accepted, FilesChanged, LoggedEvent, Replied, Rewound, ToolDecided
from treadle.core.text import one_line
from treadle.store.sessions import Sessions

_MOST_FOR_A_FILE = 20  # the latest


class Reason(Struct, frozen=True):
    """`text` is the model's own word for the call, or else what it said along with it. It may have said nothing."""

    call_id: str
    tool: str
    subject: str
    text: str
    agent_id: str


def reasons_by_file(session_id: str) -> dict[str, list[Reason]]:
    sessions = Sessions(Path())
    if not sessions.path(session_id).exists():
        return {}
    events = sessions.skim(session_id, Replied, ToolDecided, FilesChanged, Accepted, Rewound, size=-1)
    calls = {reason.call_id: reason for reason in _reasons_in(events, "")}
    for child in (one for one in sessions.agent_logs(session_id).values() if sessions.path(one).exists()):
        own = _reasons_in(sessions.skim(child, Replied, ToolDecided, size=-1), child.partition("/")[2])
        calls = {reason.call_id: reason for reason in own} | calls
    found: dict[str, list[Reason]] = {}
    settled: set[str] = set()  # files whose next change starts a new list
    for event in events:
        if isinstance(event, Accepted):
            settled.add(event.path)
        elif isinstance(event, Rewound) and event.only:
            settled.add(event.only)
        elif isinstance(event, FilesChanged) and (reason := calls.get(event.call_id)):
            for path in (change.path for change in event.changes):
                earlier = [] if path in settled else [one for one in found.get(path, ()) if one is not reason]
                found[path] = [*earlier, reason][-_MOST_FOR_A_FILE:]
                settled.discard(path)
    return found


def _reasons_in(events: list[LoggedEvent], agent_id: str) -> Iterator[Reason]:
    said: dict[str, str] = {}
    for event in events:
        if isinstance(event, Replied):
            said = dict.fromkeys((call.id for call in event.reply.calls), one_line(event.reply.text, 300))
        elif isinstance(event, ToolDecided) and event.allowed:
            call = event.call
            yield Reason(call.id, call.name, event.subject, event.purpose or said.get(call.id, ""), agent_id)
