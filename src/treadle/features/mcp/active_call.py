"""A request that is under way, for the sake of which a server may report progress or ask the user something."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from treadle.core.context import Context

T = TypeVar("T")


class ActiveCall:
    """What a server sends arrives in another task. This takes it back to the call that it belongs to."""

    def __init__(self, context: Context, deadline: asyncio.Timeout, seconds: float) -> None:
        self._context, self._deadline, self._seconds = context, deadline, seconds
        self._variables = contextvars.copy_context()
        self._waits: set[asyncio.Task[Any]] = set()
        self.ended = asyncio.Event()

    def progress(self, progress: float, total: float | None, message: str) -> None:
        self._set_clock()
        share = f"{progress:g}/{total:g}" if total else f"{progress:g}"
        self._variables.copy().run(self._context.show_progress, f"{share} {message}".strip())

    async def wait_for(self, work: Callable[[Context], Coroutine[Any, Any, T]]) -> T | None:
        """Work that involves the user, during which the clock stands. None if the request ends first."""
        task = asyncio.create_task(work(self._context), context=self._variables.copy())
        self._waits.add(task)
        self._set_clock()
        try:
            await asyncio.wait([task])
            return None if task.cancelled() else task.result()
        finally:
            task.cancel()
            self._waits.discard(task)
            self._set_clock()

    def end(self) -> None:
        self.ended.set()
        for task in self._waits:
            task.cancel()

    def _set_clock(self) -> None:
        if not (self.ended.is_set() or self._deadline.expired()):
            self._deadline.reschedule(None if self._waits else asyncio.get_running_loop().time() + self._seconds)
