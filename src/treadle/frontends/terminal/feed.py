"""Draws a session's events in their order, a little at a time, so that a key never waits long."""

import asyncio
from collections.abc import Callable, Sequence

from treadle.app.language import tr
from treadle.core import events
from treadle.engine.context import Prompt
from treadle.frontends.terminal.screen import Screen
from treadle.frontends.terminal.view import View

_DRAWN_AT_ONCE = 1_000  # characters
_DRAWN_IN_A_HURRY = 3_000
_EVENTS_REPLAYED = 150


class Feed:
    def __init__(
        self, screen: Screen, view: View, ask: Callable[[Prompt], None], withdraw: Callable[[str], None]
    ) -> None:
        """`withdraw` takes back any question of the subagent with that id."""
        self._screen = screen
        self._view = view
        self._ask = ask
        self._withdraw = withdraw
        self._events: asyncio.Queue[events.Event] = asyncio.Queue()
        self._allowance: int | None = None

    def add(self, event: events.Event) -> None:
        if isinstance(event, events.Relayed) and isinstance(event.event, events.LiveEvent):
            return  # no subagent's words are drawn
        if not isinstance(event, events.Result):  # that comes by the run's stream, even if the log has failed
            self._events.put_nowait(event)

    async def work(self) -> None:
        while True:
            if isinstance(event := await self._events.get(), events.RunStarted):
                self._allowance = None
            try:
                await self._draw(event)
                if isinstance(event, Prompt):
                    self._view.settle()
                    self._ask(event)
                elif isinstance(event, events.AgentEnded):
                    self._withdraw(event.agent_id)
            except Exception as error:
                self._view.report(error)
            self._events.task_done()

    async def drawn(self) -> None:
        """Wait until the view has caught up."""
        await self._events.join()

    def hurry(self) -> None:
        """After an interrupt, nobody wants to watch the rest of a long reply go by."""
        self._allowance = _DRAWN_IN_A_HURRY

    async def replay(self, past: Sequence[events.LoggedEvent]) -> None:
        self._view.forget()
        if len(past) > _EVENTS_REPLAYED:
            self._view.say(tr("This is the end of a longer conversation. /export saves all of it."), "dim")
        for event in past[-_EVENTS_REPLAYED:]:
            if not isinstance(event, events.Warned | events.Retrying):
                await self._draw(event)
        self._view.end_turn()

    async def _draw(self, event: events.Event) -> None:
        if not isinstance(event, events.TextDelta):
            return await self._take(event)
        for start in range(0, len(event.text), _DRAWN_AT_ONCE):
            if self._has_time_for(piece := event.text[start : start + _DRAWN_AT_ONCE]):
                await self._take(events.TextDelta(piece))
        return None

    async def _take(self, event: events.Event) -> None:
        self._view.take(event)
        self._screen.refresh()
        await asyncio.sleep(0)

    def _has_time_for(self, text: str) -> bool:
        if self._allowance is None:
            return True
        had_time, self._allowance = self._allowance >= 0, self._allowance - len(text)
        if had_time and self._allowance < 0:
            self._view.settle()
            self._view.say(tr("The rest of the reply is not drawn. /export saves all of it."), "dim")
        return self._allowance >= 0
