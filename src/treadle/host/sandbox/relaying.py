"""Accepts connections, and carries bytes between two of them."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from treadle.core.errors import TreadleError
from treadle.host.connecting import Streams

MOST_CONNECTIONS = 256
CHUNK = 1 << 16

Handler = Callable[[Streams], Awaitable[None]]


class Servers:
    def __init__(self) -> None:
        self._servers: set[asyncio.Server] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(MOST_CONNECTIONS)

    async def start(self, listener: socket.socket, handle: Handler) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(self._serve((reader, writer), handle))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        server = await asyncio.start_server(accept, sock=listener)
        self._servers.add(server)
        return server

    def stop(self, server: asyncio.Server) -> None:
        self._servers.discard(server)
        server.close()

    async def close(self) -> None:
        for server in list(self._servers):
            self.stop(server)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, client: Streams, handle: Handler) -> None:
        try:
            with suppress(OSError, EOFError, TreadleError):
                async with self._room:
                    await handle(client)
        finally:
            client[1].close()


async def splice(client: Streams, server: Streams) -> None:
    sending = asyncio.create_task(copy(client[0], server[1]))
    try:
        await copy(server[0], client[1])
    finally:
        sending.cancel()
        server[1].close()


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(CHUNK):
            writer.write(data)
            await writer.drain()
    with suppress(OSError):
        if writer.can_write_eof():
            writer.write_eof()
        else:
            writer.close()
