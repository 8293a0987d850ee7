"""Sends a session's updates in their order, however slowly the editor reads them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path

from acp import schema

from treadle.core import events
from treadle.engine.session import Session
from treadle.frontends.acp.calls import Card, Cards
from treadle.frontends.acp.choices import Choices
from treadle.frontends.acp.editor import Editor, EditorBuffers
from treadle.frontends.acp.updates import Update, Updates

_TIME_TO_OPEN = 0.05  # seconds. An editor drops what comes for a session that it has yet to set up.
_CHANGES_STATE = events.UserSaid | events.Replied | events.Compacted | events.ModeChanged | events.Titled


class Feed:
    def __init__(self, editor: Editor, session: Session, root: Path, choices: Choices, buffers: EditorBuffers) -> None:
        self.updates = Updates(Cards(session, root, buffers), root, session.past, has_notices=editor.has_notices)
        self._editor, self._session, self._choices = editor, session, choices
        self._steps: asyncio.Queue[Callable[[], Awaitable[None]]] = asyncio.Queue()
        self._told: dict[type, Update] = {type(one): one for one in self._choices_now()}  # the latest of each kind

    def begin(self, after: Callable[[events.Event], None], menu: Callable[[], list[schema.AvailableCommand]]) -> None:
        """Call it in the request that opens the session. `after` gets each event once the editor has been sent it."""
        self._after, self._menu = after, menu
        self._session.watch(self._add)
        self._tasks = [asyncio.create_task(self._work()), asyncio.create_task(self._greet(asyncio.current_task()))]

    def say(self, text: str) -> None:
        self._queue(lambda: [self.updates.say(text)])

    def warn(self, text: str) -> None:
        self._queue(lambda: [self.updates.remark(text)])

    def card(self, card_id: str, card: Card) -> None:
        """One that has no title is only a change, which comes too late once the card has ended."""
        updates = self.updates
        self._queue(lambda: [updates.card(card_id, card)] if "title" in card or updates.open_card(card_id) else [])

    async def sent(self, *, with_state: bool = True) -> None:
        """Wait until the editor has been sent all that has happened so far."""
        if with_state:
            self._queue(lambda: self._news([*self._state(), self._commands()]))
        reached = asyncio.Event()

        async def arrive() -> None:
            reached.set()

        self._steps.put_nowait(arrive)
        waiting = asyncio.create_task(reached.wait())
        try:
            await asyncio.wait([waiting, self._tasks[0]], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()

    async def replay(self) -> None:
        self._steps.put_nowait(partial(self._replay, list(self._session.past)))
        await self.sent(with_state=False)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    def _add(self, event: events.Event) -> None:
        inner = event.event if isinstance(event, events.Relayed) else None
        if not isinstance(inner, events.TextDelta | events.ThinkingDelta | events.CallDelta):
            self._steps.put_nowait(partial(self._take, event))

    def _queue(self, make: Callable[[], Iterable[Update]]) -> None:
        """They are made in their turn, since each depends on those before."""
        self._steps.put_nowait(lambda: self._send(make()))

    async def _work(self) -> None:
        while True:
            try:
                await (await self._steps.get())()
            except ConnectionError:
                pass  # the editor has gone, and the session is about to be closed
            except Exception:
                logging.getLogger("treadle").exception("An update could not be sent")

    async def _greet(self, opening: asyncio.Task[object] | None) -> None:
        if opening:
            await asyncio.wait([opening])
        await asyncio.sleep(_TIME_TO_OPEN)
        await self.sent()

    async def _take(self, event: events.Event) -> None:
        try:
            await self._send(await self.updates.of(event))
            if isinstance(event, _CHANGES_STATE):
                await self._send(self._news(self._state()))
        finally:
            self._after(event)

    async def _replay(self, past: Iterable[events.LoggedEvent]) -> None:
        self.updates.is_replay = True
        try:
            for event in past:
                await self._send(await self.updates.of(event))
            await self._send(self.updates.end_cards())
        finally:
            self.updates.is_replay = False

    async def _send(self, updates: Iterable[Update]) -> None:
        for update in updates:
            await self._editor.connection.session_update(session_id=self._session.id, update=update)

    def _news(self, state: Iterable[Update]) -> list[Update]:
        news = [update for update in state if self._told.get(type(update)) != update]
        self._told |= {type(update): update for update in news}
        return news

    def _state(self) -> list[Update]:
        overview = self._session.overview
        cost = None if overview.usage.cost_usd is None else schema.Cost(amount=overview.usage.cost_usd, currency="USD")
        usage = schema.UsageUpdate(used=overview.context_tokens, size=overview.window, cost=cost)
        title = [schema.SessionInfoUpdate(title=self.updates.title)] if self.updates.title else []
        return [*self._choices_now(), usage, *title]

    def _choices_now(self) -> list[Update]:
        mode = schema.CurrentModeUpdate(current_mode_id=self._choices.current[0])
        return [mode, schema.ConfigOptionUpdate(config_options=[*self._choices.options()])]

    def _commands(self) -> Update:
        return schema.AvailableCommandsUpdate(available_commands=self._menu())
