"""A session's calls and connections, as a view of its log."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from heapq import merge
from operator import attrgetter
from typing import Any

from msgspec import Struct

from treadle.core.effects import Risk
from treadle.core.events import HostDecided, Identified, SessionStarted, ToolDecided, ToolFinished
from treadle.core.messages import Json
from treadle.core.secrets import Redactor
from treadle.core.text import harmless, one_line
from treadle.store.records import Damage, Record
from treadle.store.sessions import Sessions

CONNECTION = "(network)"
"""Stands in the place of a tool, for a connection from the sandbox."""

_WIDTHS = {"TIME": 19, "SESSION": 12, "USER": 20, "TOOL": 10, "DECISION": 8, "BY": 10, "RISK": 6, "OK": 3, "MS": 6}
_WIDTHS |= {"ARGUMENTS": 44, "RESULT": 60}


class Row(Struct):
    time: str
    session_id: str
    tool: str
    input: Json
    decision: str
    decided_by: str
    reason: str
    risk: Risk
    sandboxed: bool
    result: str = "(the run ended during this call)"
    ok: bool = False
    duration_ms: int = 0
    agent_id: str = ""  # of the subagent that made the call
    user: str = ""  # for whom the session worked


def rows_of(
    sessions: Sessions,
    session_id: str,
    children: Iterable[str],
    *,
    inherited: bool,
    damaged: Callable[[str, Damage], object] = lambda *_: None,
) -> Iterator[Row]:
    """The session's and its subagents' rows, oldest first. A fork lists its original's only if `inherited`."""

    def records(log: str) -> Iterator[Record]:
        for entry in sessions.read(log) if sessions.path(log).exists() else ():
            if isinstance(entry, Record):
                yield entry
            else:
                damaged(log, entry)

    def rows_in(log: str) -> list[Row]:
        rows = _rows_in(log, records(log), inherited=inherited)
        if log.startswith(session_id):
            return rows
        forked = next((one.time for one in sessions.read(session_id) if isinstance(one, Record)), "")
        return [row for row in rows if row.time <= forked]  # the original's subagent may have gone on since

    redactor = Redactor()  # the log holds the model's own words as they were
    for row in merge(*map(rows_in, [session_id, *children]), key=attrgetter("time")):
        row.input = {name: _redacted(value, redactor) for name, value in row.input.items()}
        yield row


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _redacted(value: Any, redactor: Redactor) -> Any:
    """A list or an object that holds a secret becomes text."""
    text = as_text(value)
    return value if (redacted := redactor.redact(text)) == text else redacted


def _rows_in(log: str, records: Iterable[Record], *, inherited: bool) -> list[Row]:
    session_id, _, agent_id = log.partition("/")
    rows: list[Row] = []
    waiting: dict[str, Row] = {}
    began = user = ""
    for record in records:
        match record.event:
            case SessionStarted() if not began:
                began = record.time
            case Identified() as event:
                user = event.user
            case _ if record.time < began and not inherited:
                continue
            case ToolDecided(call) as event:
                waiting[call.id] = Row(
                    record.time,
                    session_id,
                    call.name,
                    call.input,
                    decision="allow" if event.allowed else "deny",
                    decided_by=event.decided_by,
                    reason=event.reason,
                    risk=event.risk,
                    sandboxed=event.sandboxed and event.allowed,
                    user=user,
                )
                rows.append(waiting[call.id])
            case HostDecided() as event:
                maker = waiting.get(event.call_id)  # a command's job may connect after its call has ended
                sandboxed = not maker or maker.sandboxed
                rows.append(_connection(record.time, session_id, user, event, sandboxed=sandboxed))
            case ToolFinished() as event if row := waiting.pop(event.call_id, None):
                row.result = event.text
                row.ok = not event.is_error
                row.duration_ms = event.duration_ms
    for row in rows:
        row.agent_id = agent_id
    return rows


def _connection(time: str, session_id: str, user: str, event: HostDecided, *, sandboxed: bool) -> Row:
    return Row(
        time,
        session_id,
        CONNECTION,
        {"host": event.host, "port": event.port},
        decision="allow" if event.allowed else "deny",
        decided_by=event.decided_by,
        reason=event.reason,
        risk="medium",
        sandboxed=sandboxed,
        result=event.reason,
        ok=event.allowed,
        user=user,
    )


def table(rows: Iterable[Row], *, with_users: bool = False) -> Iterator[str]:
    widths = {name: width for name, width in _WIDTHS.items() if with_users or name != "USER"}
    for position, row in enumerate(rows):
        if not position:
            yield _line(list(widths), widths)
        when = datetime.fromisoformat(row.time).astimezone().strftime("%Y-%m-%d %H:%M:%S")
        values = (value if isinstance(value, str) else f"{name}={as_text(value)}" for name, value in row.input.items())
        verdict = (row.decision, row.decided_by, row.risk, "yes" if row.ok else "no", str(row.duration_ms))
        result = row.result if row.decision == "allow" else row.reason
        whose = [f"{row.session_id[:8]}/{row.agent_id}".rstrip("/")]
        if with_users:
            whose.append(row.user)
        yield _line([when, *whose, row.tool, *verdict, " ".join(values), result], widths)


def _line(cells: list[str], widths: dict[str, int]) -> str:
    fitted = (_fitted(cell, width) for cell, width in zip(cells, widths.values(), strict=True))
    return "  ".join(fitted).rstrip()


def _fitted(text: str, width: int) -> str:
    """Cut or padded to `width` cells of a terminal, of which a Chinese character takes two."""

    def cells(text: str) -> int:
        return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)

    text = harmless(one_line(text, width))
    while cells(text) > width:
        text = text[:-2] + "…"
    return text + " " * (width - cells(text))
