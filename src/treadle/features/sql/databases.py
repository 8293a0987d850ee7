"""A database that the settings name, and work on it that can be stopped."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from msgspec import Struct

from treadle.core import threads
from treadle.core.databases import Connection, Dialect, StoppedError
from treadle.core.effects import Access
from treadle.core.errors import ToolError
from treadle.features.sql import DatabaseSettings

T = TypeVar("T")

_SECONDS_TO_STOP = 5


class Database(Struct, frozen=True):
    name: str
    dialect: Dialect
    settings: DatabaseSettings  # without the url
    connection: Callable[[], Connection]
    fault: str = ""  # why it cannot be used

    async def perform(self, access: Access, work: Callable[[Connection], T]) -> T:
        """Do blocking work in a transaction of its own. The time limit and an interrupt stop it on the server."""
        connection, seconds = self.connection(), self.settings.timeout_seconds

        def in_a_transaction() -> T:
            with closing(connection):
                connection.begin(access)
                return work(connection)

        task: asyncio.Future[T] = asyncio.ensure_future(threads.call(in_a_transaction))
        try:
            await asyncio.wait([task], timeout=seconds)
        finally:
            await _stop(connection, task)
        limit = f"The limit is {seconds:g} s (databases.{self.name}.timeoutSeconds)."
        if task.cancelled():
            doubt = "" if access == "read" else " Check whether the change was made."
            raise ToolError(f"The database did not answer. {limit}{doubt}")
        try:
            return task.result()
        except StoppedError as error:
            raise ToolError(f"{error} {limit}") from None


async def _stop(connection: Connection, task: asyncio.Future[T]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS_TO_STOP):
            while not task.done():  # a cancel that overtakes its statement is lost
                await threads.call(connection.cancel)
                await asyncio.wait([task], timeout=0.2)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
