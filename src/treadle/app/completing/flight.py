"""A request that is on its way, which lives for as long as the user may want its answer."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from treadle.core.text import with_lf

Outcome = TypeVar("Outcome")
_Ask = Callable[[Callable[[str], None]], Awaitable[Outcome]]

_GRACE = 0.3  # seconds for which a request outlives its keystroke, in case the next one types its start


class Flight(Generic[Outcome]):
    def __init__(self, ask: _Ask[Outcome]) -> None:
        """`ask` is given a function to call with the answer so far."""
        self._ended = asyncio.Event()
        self.task = asyncio.create_task(self._fly(ask))
        self.task.add_done_callback(lambda _: self._ended.set())  # also if it is cancelled before it starts
        self._so_far = ""
        self._typed: str | None = None  # since it was sent, while someone waits
        self._deadline: asyncio.TimerHandle | None = None

    async def wait(self, typed: str = "") -> None:
        """Until it ends. It is cancelled if the answer departs from `typed`, or is slow to show that it does not."""
        self._typed = typed
        self._end_in(_GRACE if typed else None)
        self._compare()
        try:
            await self._ended.wait()
        finally:
            self._typed = None
            self._end_in(None if self.task.done() else _GRACE)

    async def _fly(self, ask: _Ask[Outcome]) -> Outcome:
        outcome = await ask(self._hear)
        self._ended.set()  # a turn of the loop sooner than the callback
        return outcome

    def _hear(self, so_far: str) -> None:
        self._so_far = with_lf(so_far)
        self._compare()

    def _compare(self) -> None:
        if not self._typed:
            return
        if self._so_far.startswith(self._typed):
            self._end_in(None)
        elif not self._typed.startswith(self._so_far):
            self._end_in(0)  # not from inside the task, which may be about to end with an answer worth keeping

    def _end_in(self, seconds: float | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.task.cancel)
