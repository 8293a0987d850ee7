"""What a run that was suspended or killed can go on with."""

from collections.abc import Sequence

from treadle.core.effects import Effect, Invoke, ReadPath
from treadle.core.events import AgentStarted, LoggedEvent, QuestionAsked, Replied, ToolDecided
from treadle.core.messages import ToolCall
from treadle.engine.context import SessionContext

NOTE = "Treadle was restarted here, which ended your shell and all work in the background. Go on with the task."


def calls_to_repeat(context: SessionContext) -> list[ToolCall]:
    """All that have no result, or none if one may have done a part of its work: the rest could depend on it.

    A call that had started is harmless if it only reads, if it has no effect and was waiting for the user's answer, or
    if all that it did was to start a subagent, which goes on from its own log.
    """
    since = _since_the_reply(context.history.events)
    has_asked = any(isinstance(event, QuestionAsked) and not event.agent for event in since)

    def is_harmless(call: ToolCall, effects: Sequence[Effect]) -> bool:
        if child := child_to_take_up(context, call.id):
            return effects == (Invoke(child.expert),)
        return all(isinstance(effect, ReadPath) for effect in effects) if effects else has_asked

    started = {event.call.id: event.effects for event in since if isinstance(event, ToolDecided) and event.allowed}
    calls = context.history.open_calls
    return calls if all(is_harmless(call, started[call.id]) for call in calls if call.id in started) else []


def child_to_take_up(parent: SessionContext, call_id: str) -> AgentStarted | None:
    """The subagent that this call had started before. A worktree does not outlast its run."""
    own = (one for one in parent.main.history.agents.values() if one.parent_id == parent.agent_id)
    return next((one for one in own if one.call_id == call_id and not one.isolated), None)


def _since_the_reply(events: list[LoggedEvent]) -> list[LoggedEvent]:
    return events[next((at for at in reversed(range(len(events))) if isinstance(events[at], Replied)), 0) :]
