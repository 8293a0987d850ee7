"""Waiting for work that an interrupt must not stop."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def shielded(task: asyncio.Future[T]) -> T:
    """Like `asyncio.shield`, which would print a traceback if the task failed after its waiter was cancelled."""
    if not task.done():
        task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        await asyncio.wait([task])
    return task.result()


async def to_the_end(work: Awaitable[T]) -> T:
    """An interrupt takes effect only once the work is over."""
    task = asyncio.ensure_future(work)
    try:
        return await shielded(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
