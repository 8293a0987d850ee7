"""The messages that wait their turn."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from treadle.frontends.terminal.screen import Message, Screen


class Outbox:
    def __init__(self, screen: Screen) -> None:
        self.waiting: deque[Message] = deque()
        self._screen = screen
        self._has_more = asyncio.Event()
        self._current: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._current is not None or bool(self.waiting)

    def add(self, message: Message) -> None:
        self.waiting.append(message)
        self._has_more.set()

    async def work(self, carry_out: Callable[[Message], Awaitable[None]]) -> None:
        """One message at a time, until cancelled."""
        while await self._has_more.wait():
            self._has_more.clear()
            while self.waiting:
                self._current = asyncio.ensure_future(carry_out(self.waiting.popleft()))
                try:
                    await asyncio.gather(self._current, return_exceptions=True)
                finally:
                    self._current = None
                    self._screen.refresh()

    def cancel_current(self) -> None:
        if self._current:
            self._current.cancel()

    def give_back(self) -> None:
        """Return the waiting messages to the user, who meant them to follow work that went well."""
        while self.waiting:
            self._screen.offer(self.waiting.pop().draft)
