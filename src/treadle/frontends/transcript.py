"""A stored session as Markdown, for people to read."""

import json
from collections.abc import Iterable, Iterator

from treadle.core.display import Diff, Diffs
from treadle.core.events import (
    AgentStarted,
    Compacted,
    Forked,
    JobStarted,
    LoggedEvent,
    Noted,
    Replied,
    Result,
    Rewound,
    SessionStarted,
    ToolFinished,
    UserSaid,
)
from treadle.core.text import count, fenced
from treadle.frontends.checks import check_lines

_LINES_IN_BRIEF = 12


def transcript(events: Iterable[LoggedEvent], *, whole: bool) -> Iterator[str]:
    """Paragraphs. Unless `whole`, notes are left out and long outputs are shortened."""
    for position, event in enumerate(events):
        match event:
            case SessionStarted(session_id, cwd, _, forked_from) if position == 0:
                yield f"# Session {session_id}\n\nIn {cwd}" + (f", forked from {forked_from}." if forked_from else ".")
            case UserSaid(text):
                yield f"## User\n\n{text}"
            case JobStarted(title):
                yield f"## User\n\nRan {title}"
            case Forked():
                yield f"## {event.title}"
            case AgentStarted():
                yield f"The subagent {event.name} starts. `treadle sessions show {event.session_id}` has its work."
            case Noted(text) if whole and text:
                yield f"Note to the model:\n\n{_fenced(text, whole)}"
            case Replied(reply):
                yield f"## {reply.model}\n\n{reply.text}".strip()
                for call in reply.calls:
                    arguments = json.dumps(call.input, ensure_ascii=False, indent=2)
                    yield f"Calls {call.name}:\n\n{_fenced(arguments, whole)}"
            case ToolFinished():
                patch = f"\n{event.display.patch}" if isinstance(event.display, Diff | Diffs) else ""
                outcome = "failed" if event.is_error else "returned"
                yield f"{event.tool} {outcome}:\n\n{_fenced(event.text + patch, whole)}"
            case Compacted():
                told = f" The model was told:\n\n{_fenced(event.note, whole)}" if whole and event.note else ""
                yield event.report + told
            case Rewound(to, _, conversation, is_redo):
                files = count(len(event.paths), "file")
                what = f"the conversation and {files}" if conversation else files
                yield f"The user {'redid' if is_redo else 'undid'} {what}, from prompt {to} on."
            case Result():
                yield from (text for text, _ in check_lines(event.checks))
                if event.status != "done":
                    yield f"The run ended: {event.reason}"


def _fenced(text: str, whole: bool) -> str:
    lines = text.split("\n")
    if not whole:
        more = [f"[{len(lines) - _LINES_IN_BRIEF} more lines]"] if lines[_LINES_IN_BRIEF:] else []
        lines = [line[:200] for line in lines[:_LINES_IN_BRIEF]] + more
    return fenced("\n".join(lines))
