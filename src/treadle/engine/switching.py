"""Hands a run from one model to another, and tells the user."""

from treadle.core.events import ModelSwitched, SwitchCause
from treadle.engine.context import SessionContext
from treadle.engine.lineup import Seat

_TAKE_OVER = (
    "You are taking over from another model, which got stuck. Do not repeat its last steps. "
    "Work out why they did not help, and take a different approach."
)


def follow_the_mode(context: SessionContext) -> None:
    """The large model plans, and the main one does the work."""
    seat = _in_order(context)[0]
    if seat.model.name != context.model_name:
        _switch(seat, "planning" if seat is context.lineup.large else "planned", context)


def invite(seat: Seat, source: str, context: SessionContext) -> None:
    """Hand the rest of the run to a model that `source`, such as a skill, has asked for."""
    context.lineup.guest = seat
    context.lineup.guests.append(seat)
    if seat.model.name == context.model_name:  # at another effort
        context.lineup.at_work = seat
    else:
        _switch(seat, "chosen", context, source)


def has_stand_in(context: SessionContext) -> bool:
    return any(seat.model.name != context.model_name for seat in _in_order(context))


def fall_back(failure: str, context: SessionContext) -> None:
    """A model can have several seats, and is failing in them all."""
    lineup = context.lineup
    seats = filter(None, (lineup.main, lineup.large, lineup.guest, *lineup.fallbacks))
    lineup.failing.update(seat for seat in seats if seat.model.name == context.model_name)
    _switch(_in_order(context)[0], "outage", context, failure)


def escalate(context: SessionContext) -> bool:
    """Whether the large model takes over a run that would have ended as stuck."""
    if not (context.ending and context.ending.status == "stuck" and context.lineup.can_escalate):
        return False
    if context.lineup.large and context.lineup.large.model.name == context.model_name:  # at work as a fallback
        return False
    context.ending, context.lineup.is_escalated = None, True
    _switch(_in_order(context)[0], "stuck", context)
    context.note(_TAKE_OVER)
    return True


def _in_order(context: SessionContext) -> list[Seat]:
    """If every model is failing, the model at work stays."""
    return context.lineup.in_order(is_planning=context.mode == "plan") or [context.lineup.at_work]


def _switch(seat: Seat, cause: SwitchCause, context: SessionContext, detail: str = "") -> None:
    previous, context.lineup.at_work = context.model_name, seat
    context.record(ModelSwitched(seat.model.name, previous, cause, detail))
    context.brief()
    context.make_remarks()
