"""A new session that goes on from what the model was sent at one step of another."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.app.agent import Agent, options_of
from treadle.app.callbacks import Callbacks
from treadle.app.safety.moved_rules import moved_rules
from treadle.app.setup import Options
from treadle.app.tracing.copying import Copy
from treadle.app.tracing.sent import sent_at
from treadle.app.tracing.stored import Moment, Stored
from treadle.app.wiring import wire
from treadle.core import events
from treadle.core.errors import TreadleError
from treadle.engine.inside import Inside
from treadle.engine.running import Stream
from treadle.engine.session import Session
from treadle.policy.rules import Anchors, Rule, escaped
from treadle.store.records import FORMAT_VERSION, Record
from treadle.store.sessions import Opened, Sessions


class Fork(NamedTuple):
    session: Session
    event: events.Forked
    remarks: list[str]

    def stream(self, *, exact: bool) -> Stream:
        return Inside(self.session).stream_onward(exact=exact)


def fork_at(stored: Stored, step: int, agent_in: Callable[..., Agent], *, in_place: bool, folder: str | None) -> Fork:
    """`agent_in` takes `cwd` and `output`. Settings and trust are those of the original folder."""
    forks = (one.event for one in stored.own if isinstance(one.event, events.Forked))
    if earlier := next((one for one in forks if step < one.step), None):  # only its log has the files' way back
        return fork_at(Stored(earlier.session_id, stored.root), step, agent_in, in_place=in_place, folder=folder)
    schema = sent_at(stored, step).request.output_schema
    before = [moment for moment in stored.own if moment.step < step]
    runs = (one.event for one in reversed(before) if isinstance(one.event, events.RunStarted))
    original = next((Path(run.cwd) for run in runs), stored.root)
    if not original.is_dir():
        raise TreadleError(f"Step {step} was taken in {original}, which is gone.")
    options = options_of(agent_in(cwd=original, output=schema))
    if in_place:
        event = events.Forked(stored.id, step)
        return Fork(_session(options, before, event), event, [])
    copy = Copy(original, folder)
    event = events.Forked(stored.id, step, str(original), str(copy.root))
    try:
        copy.make(*_either_side(stored, len(before)), stored.own[len(before)].time)
        moved = [moment._replace(event=_moved(moment.event, copy)) for moment in before]
        return Fork(_session(_in_copy(options, copy), moved, event), event, copy.remarks)
    except BaseException:
        copy.remove()
        raise


def _either_side(stored: Stored, place: int) -> tuple[list[Moment], list[Moment]]:
    """A subagent's changes to files are in the main log."""
    main_id, _, agent_id = stored.id.partition("/")
    if not agent_id:
        return stored.own[:place], stored.own[place:]
    time, main = stored.own[place].time, Stored(main_id, stored.root).own
    return [one for one in main if one.time <= time], [one for one in main if one.time > time]


def _moved(event: events.LoggedEvent, copy: Copy) -> events.LoggedEvent:
    """The fork's undo, and its record of what the model has seen, are about the copy. The model is shown neither."""
    match event:
        case events.FilesChanged() | events.Rewound():
            return replace(event, changes=copy.moved(event.changes))
        case events.RewindPlanned(plan):
            return replace(event, plan=replace(plan, changes=copy.moved(plan.changes)))
        case events.ToolFinished(state=dict(state)):
            old, new = f":{copy.original}/", f":{copy.root}/"
            return replace(event, state={key.replace(old, new, 1): value for key, value in state.items()})
    return event


def _in_copy(options: Options, copy: Copy) -> Options:
    original, loaded = str(copy.original), options.loaded
    ban = Rule("deny", "Edit", f"/{escaped(original)}/**", "the fork, which works on a copy", Anchors())
    rules = (*moved_rules(loaded.rules, original, str(copy.root)), ban)
    return replace(options, root=copy.root, loaded=replace(loaded, rules=rules))


def _session(options: Options, before: list[Moment], forked: events.Forked) -> Session:
    times = [datetime.fromtimestamp(moment.time, UTC) for moment in before] + [datetime.now(UTC)]
    past = [*(moment.event for moment in before), forked]
    records = [
        Record(FORMAT_VERSION, time.isoformat(timespec="milliseconds"), "", event, "")
        for time, event in zip(times, past, strict=True)
    ]
    log = Sessions(options.root).heir_of(forked.session_id, records)
    return wire(options, Opened(log, past, []), Callbacks(None, None, attended=False))
