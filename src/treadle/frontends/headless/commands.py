"""A slash command as the prompt of a headless run."""

import re
import time

from treadle.core.commands import Job
from treadle.core.display import Checklist, Diff, Diffs, Display, Printed, Shares, Summary, Table
from treadle.core.errors import TreadleError
from treadle.core.events import Result, Spent
from treadle.core.messages import ToolCall, Usage
from treadle.engine.inside import Inside
from treadle.engine.session import Session


def command_in(prompt: str, session: Session) -> tuple[str, str] | None:
    """The name and the arguments. Any other text that starts with a slash is a prompt."""
    match = re.match(r"(?s)/([\w:.-]+)(?:\s|$)(.*)", prompt)
    return (match[1], match[2].strip()) if match and Inside(session).command_named(match[1]) else None


async def carry_out(name: str, arguments: str, session: Session) -> str | Job | Result:
    """A prompt or a job to work on, or all that there is to say."""
    began, before = time.monotonic(), len(session.past)
    outcome = await session.command(name, arguments)
    if isinstance(outcome, ToolCall):
        raise TreadleError(f"/{name} works only in the terminal app.")
    if isinstance(outcome, str | Job):
        return outcome
    spent = sum((event.usage for event in session.past[before:] if isinstance(event, Spent)), Usage())
    duration_ms = round((time.monotonic() - began) * 1000)
    return Result("done", _text(outcome) if outcome else "", session.id, spent, 0, duration_ms)


def _text(display: Display) -> str:
    match display:
        case Summary(text) | Printed(text) | Diff(patch=text) | Diffs(patch=text):
            return text
        case Checklist(items):
            return "\n".join(f"{item.status}\t{item.text}" for item in items)
        case Table(rows, heading):
            return "\n".join("\t".join(row).rstrip() for row in (heading, *rows) if row)
        case Shares():
            return f"{_text(display.as_table())}\n{display.remark}"
