"""What a rule has seen, and the events that show it."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import Literal

from msgspec import Struct

from treadle.core import events
from treadle.core.secrets import Redactor
from treadle.core.text import one_line
from treadle.frontends.why.runs import Call, Log

Layer = Literal["model", "middle", "application"]

# Remedies that several rules share.
STRONGER = "Try a stronger model with `--model`, or let one take over with the setting `largeModel`."
CHECKED = "Have the work checked before the agent may finish, with `--until COMMAND` or the setting `verify.command`."
MEND_HOOK = "Mend the hook or its matcher in the setting `hooks`, or try without hooks by `disableAllHooks`."

_MOST_CITED = 3
_WIDTH = 200
_TELLING = r"(?i)error|fail|not found|no such|no module|denied|blocked|read-only|cannot"
_BESIDE_THE_POINT = r"^\[|^npm (error|ERR!)( *$|  | A complete log| To see)"


class Weight(IntEnum):
    """How sure a rule is of its finding."""

    NONE = 0  # the finding is dropped
    LOW = 1
    MEDIUM = 2
    HIGH = 3


class Role(IntEnum):
    """How a finding bears on the outcome. A higher one is named first."""

    ASIDE = 0  # a fault, though not one that stops the work
    LIMIT = 1  # it ended the run, but only matters if the run was getting somewhere
    CONDUCT = 2  # the model's, which an earlier cause may have brought about
    CAUSE = 3
    ENDING = 4  # it ended the run, whatever else went on


class Evidence(Struct, frozen=True):
    session_id: str
    step: int  # as `treadle trace` counts them; 0 is before the first request
    event: str
    text: str


class Finding(Struct, frozen=True):
    """`onset` is the place in the log from which it had its effect."""

    layer: Layer
    role: Role
    rule: str
    weight: Weight
    onset: int
    summary: str
    remedy: str
    evidence: Sequence[Evidence]


# The usual kind of finding in each layer.
fault = partial(Finding, "application", Role.CAUSE)
hindrance = partial(Finding, "middle", Role.CAUSE)
mistake = partial(Finding, "model", Role.CONDUCT)


def cite(log: Log, at: int, text: str = "") -> Evidence:
    event = log.events[at]
    said = Redactor().redact((text or gist(event))[: _WIDTH * 10])  # the log holds the model's words as they were
    return Evidence(log.session_id, log.steps[at], type(event).__name__, one_line(said, _WIDTH))


def cite_calls(log: Log, calls: Sequence[Call]) -> list[Evidence]:
    """Of many calls, only the first few and the last are cited."""
    chosen = calls if len(calls) <= _MOST_CITED else [*calls[: _MOST_CITED - 1], calls[-1]]
    return [cite(log, call.at, f"{title(call)} → {_outcome(call)}") for call in chosen]


def title(call: Call) -> str:
    return f"{call.tool} {one_line(Redactor().redact(call.decided.subject), 70)}".strip()


def code(text: str) -> str:
    """A name from the log, for the middle of a sentence."""
    name = one_line(Redactor().redact(text[: _WIDTH * 10]), 80).replace("`", "'")
    return f"`{name}`"


def gist(event: events.LoggedEvent) -> str:
    match event:
        case events.UserSaid(text) | events.Warned(text) | events.Noted(text) | events.ToolFinished(text=text):
            return text
        case events.Result():
            return event.reason or event.text
        case events.Replied(reply):
            return reply.text or ", ".join(call.name for call in reply.calls) or "(empty)"
        case events.ToolDecided(call):
            return f"{call.name} {event.subject}"
        case events.HostDecided():
            return f"{event.host}: {event.reason}"
        case events.HookRan():
            return f"{event.event} hook {event.hook}, from {event.source}: {event.outcome}"
        case events.Checked():
            names = ", ".join(event.new_failures or event.old_failures) or event.reason
            return f"{event.command} → {event.verdict.replace('_', ' ')}" + (f": {names}" if names else "")
        case events.Retrying(reason):
            return reason
        case events.Overflowed():
            return f"{event.model} refused {event.tokens:,} tokens"
        case events.Compacted() | events.ModelSwitched() | events.Stripped():
            return event.report
        case events.AgentEnded():
            return f"{event.agent_id}: {event.status} {event.reason}"
    return type(event).__name__


def _outcome(call: Call) -> str:
    if not call.decided.allowed:
        return call.decided.reason
    lines = [line for line in call.text[-4_000:].split("\n") if line.strip() and "outside-data" not in line]
    if not (call.command and call.failed):
        return " ".join(lines[:2] if len(call.text) <= 4_000 else call.text[:_WIDTH].split("\n")[:2])
    printed = [line for line in lines if not re.search(_BESIDE_THE_POINT, line)]
    telling = [line for line in printed if re.search(_TELLING, line)] or printed
    return ": ".join([call.ending, *telling[-1:]] if call.ending else telling[-1:])
