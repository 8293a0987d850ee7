"""What the model was sent at each step, rebuilt by the same fold that built it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from treadle.app.tracing.stored import Moment, Stored
from treadle.core import events
from treadle.core.diffs import shared_ends
from treadle.core.errors import TreadleError
from treadle.core.messages import Json, Message, Request, Turn
from treadle.core.text import count
from treadle.engine.history import History
from treadle.engine.shaping import schema_asked_for

_REWRITING = (
    events.Compacted,
    events.Rewound,
    events.Stripped,
    events.Withdrawn,
    events.Described,
    events.Overflowed,
    events.ModelSwitched,
)


class Sent(NamedTuple):
    model: str
    request: Request
    options: Json | None  # None for a request apart from the conversation
    kept: int = 0  # how many of its first messages the request before it had too


class Try(NamedTuple):
    """Its `head` has no messages: they are the first `kept` of the try before, and then those that are `added`."""

    step: int
    model: str
    head: Request
    options: Json
    kept: int
    added: Sequence[Message]


class _Aside(msgspec.Struct):
    system: str
    messages: tuple[Turn, ...]


def tries_in(moments: Iterable[Moment]) -> Iterator[Try]:
    """One a step, and one more each time that the provider refused a part."""
    history = History()
    before: list[Message] = []
    was_rewritten = False
    asking = events.RequestSent("")
    options: Json = {}
    briefed = ""
    starts: list[tuple[float, str]] = []  # a fork's own comes first, and then those of the sessions that it came from
    styles: dict[str, str] = {}  # for logs whose requests do not name theirs
    for moment in moments:
        history.apply(event := moment.event)
        was_rewritten |= isinstance(event, _REWRITING)
        match event:
            case events.SessionStarted():
                starts.append((moment.time, event.session_id))
            case events.RunStarted():
                options = event.request
            case events.Briefed():
                briefed = event.style
            case events.RequestSent(model):
                styles[model] = briefed or styles.get(model, "")
                asking, briefed = event, ""
        if isinstance(event, events.RequestSent | events.Stripped):
            kept = shared_ends(before, history.messages)[0] if was_rewritten else len(before)
            before[kept:] = added = history.messages[kept:]
            session_id = next((name for time, name in starts if time <= moment.time), moment.log)
            head = _head(history, asking.model, asking.style or styles.get(asking.model, ""), session_id)
            asked = options if asking.request is None else asking.request
            yield Try(moment.step, asking.model, head, asked, kept, added)
            was_rewritten = False


def sent_at(stored: Stored, step: int) -> Sent:
    """The step's last try."""
    check_step(stored, step)
    messages, kept = list[Message](), -1
    for one in tries_in(moment for moment in stored.own if moment.step <= step):
        messages[one.kept :] = one.added
        if one.step == step:
            kept = one.kept if kept < 0 else min(kept, one.kept)
    return Sent(one.model, msgspec.structs.replace(one.head, messages=tuple(messages)), one.options, kept)


def check_step(stored: Stored, step: int) -> None:
    if step > (last := stored.own[-1].step if stored.own else 0):
        raise TreadleError(f"There is no step {step}. This session has {count(last, 'step')}.")


def sent_aside(stored: Stored, number: int) -> Sent:
    asides = [one.event for one in stored.own if isinstance(one.event, events.Consulted)]
    if number > len(asides):
        raise TreadleError(f"There is no aside {number}. This session has {len(asides)}.")
    return aside_in(stored, stored.id, asides[number - 1])


def aside_in(stored: Stored, log: str, consulted: events.Consulted) -> Sent:
    """A fork's earlier ones are with the sessions that it came from."""
    starts = (one.event for one in stored.logs[log] if isinstance(one.event, events.SessionStarted))
    for session_id in (log, *(start.session_id for start in starts)):
        path = stored.sessions.path(session_id).with_suffix("") / Path(consulted.blob).name
        try:
            aside = msgspec.json.decode(path.read_bytes(), type=_Aside)
        except (OSError, ValueError):
            continue
        return Sent(consulted.model, Request(aside.system, (), aside.messages, is_aside=True), None)
    raise TreadleError(f"The file that held this request, {consulted.blob}, is gone or damaged.")


def body_of(sent: Sent, root: Path, settings: str | None) -> Json:
    """As the model's wire spells it. The log has the options, and the settings give the rest of the profile."""
    from treadle.app.settings import load
    from treadle.app.settings.credentials import catalogue_for
    from treadle.providers.catalogue import LOCAL, wire_class
    from treadle.providers.local.wire import ConstrainedWire
    from treadle.providers.wires.wire import Wire

    catalogue = catalogue_for(load(root, settings, {}, trust=False))
    try:
        provider, model_id = catalogue.split(sent.model)
    except TreadleError:
        raise TreadleError(
            f"No provider in the settings has {sent.model}, so its wire is not known. --json gives the request."
        ) from None
    profile = catalogue.profile(provider, model_id)
    wire: Wire
    if provider == LOCAL:
        wire = ConstrainedWire(LOCAL, sent.model, profile)
    else:
        wire = wire_class(catalogue.providers[provider].wire)(model_id, sent.model, profile)
    if sent.options is not None:
        wire.options.values = sent.options
    return msgspec.json.decode(msgspec.json.encode(wire.body(sent.request)), type=Json)


def _head(history: History, model: str, style: str, session_id: str) -> Request:
    briefing = history.briefings.get(style) or next(iter(history.briefings.values()), events.Briefed("", "", ()))
    tools = briefing.tools
    if refused := history.refused_tools.get(model):
        tools = tuple(tool for tool in tools if tool.name not in refused)
    schema = None if model in history.refusing_formats else schema_asked_for(history.topics)
    return Request(briefing.system, tools, (), history.carried, output_schema=schema, session_id=session_id)
