"""Works through a list, a few items at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


async def in_lanes(work: Callable[[Item], Awaitable[Result]], items: Sequence[Item], lanes: int) -> list[Result]:
    """The results, in order. After a failure or an interrupt, no more is begun."""
    waiting, results = enumerate(items), dict[int, Result]()

    async def lane() -> None:
        for place, item in waiting:
            results[place] = await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in items[:lanes]:
                group.create_task(lane())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[place] for place in range(len(items))]
