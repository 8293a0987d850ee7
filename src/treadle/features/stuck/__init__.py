"""Notices a run that goes in circles. The model is told once; if the same thing goes on, the run stops."""

from treadle.core.context import Context
from treadle.core.events import LoggedEvent, ModelSwitched, Replied, ToolDecided, ToolFinished, UserSaid
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall, is_users
from treadle.core.prompts import sections
from treadle.features.stuck.patterns import WINDOW, Outcome, Step, find_pattern


class StuckWatch(Extension):
    def __init__(self) -> None:
        self._calls: dict[str, ToolCall] = {}
        self._outcomes: list[Outcome] = []
        self._steps: list[Step] = []
        self._taken = 0
        self._warned_at: dict[object, int] = {}

    def on_event(self, event: LoggedEvent) -> None:
        match event:
            case UserSaid() | ModelSwitched(cause="stuck"):  # the user may well ask for the same thing again
                self._steps, self._outcomes, self._warned_at = [], [], {}
            case Replied():
                self._calls = {}
            case ToolDecided(call) if not is_users(call.id):
                self._calls[call.id] = call
            case ToolFinished() if event.call_id in self._calls:
                self._outcomes.append(Outcome.of(self._calls[event.call_id], event))

    async def before_request(self, context: Context) -> None:
        if not self._outcomes:
            return
        self._steps = [*self._steps[1 - WINDOW :], frozenset(self._outcomes)]
        self._outcomes = []
        self._taken += 1
        if pattern := find_pattern(self._steps):
            if self._taken - self._warned_at.get(pattern.key, -WINDOW) <= WINDOW:
                context.stop("stuck", f"Stopped because the model is stuck, even after a warning: {pattern.what}.")
            else:
                context.note(sections(__file__)["Warning"].format(what=pattern.what))
                self._warned_at[pattern.key] = self._taken
                self._steps = []
