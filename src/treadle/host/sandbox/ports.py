"""Lets the user's browser reach the servers in a sandbox that has a network of its own."""

import asyncio
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from treadle.core import threads
from treadle.host.connecting import Streams
from treadle.host.listeners import listeners
from treadle.host.processes import Processes
from treadle.host.sandbox.relaying import Servers, splice

SHOWN_PORTS = range(1024, 32768)  # those above are handed out at random, to tests and to the proxy
MOST_SHOWN = 32

_LOOK_SECONDS = 0.3


class ShownPorts:
    """Each port that a command listens on is served on this machine's loopback too, for as long as it does."""

    def __init__(self, processes: Processes, ours: Collection[int], remark: Callable[[str], None]) -> None:
        """`ours` are the ports that Treadle itself listens on in there."""
        self._processes, self._ours, self._remark = processes, ours, remark
        self._servers = Servers()
        self._shown: dict[int, asyncio.Server] = {}
        self._reported: set[int] = set()
        self._watching: asyncio.Task[None] | None = None

    def watch(self) -> None:
        """Until no command is left."""
        if not self._watching or self._watching.done():
            self._watching = asyncio.create_task(self._watch())

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        await self._servers.close()

    async def _watch(self) -> None:
        while self._shown or self._processes.is_busy:
            await asyncio.sleep(_LOOK_SECONDS)
            # The kernel takes milliseconds over its table of sockets, which would hold up the session.
            listening = await threads.call(self.listening) if self._processes.is_busy else ()
            ports = {port for port in listening if port in SHOWN_PORTS}
            for port in self._shown.keys() - ports:
                self._servers.stop(self._shown.pop(port))
            for port in sorted(ports - self._shown.keys())[: MOST_SHOWN - len(self._shown)]:
                await self._show(port)

    def listening(self) -> set[int]:
        return {port for port in listeners(self._processes.keeper_pid) if port not in self._ours}

    async def connect(self, port: int) -> Streams:
        with suppress(ConnectionRefusedError):
            return await self._connect(socket.AF_INET, "127.0.0.1", port)
        return await self._connect(socket.AF_INET6, "::1", port)

    async def _connect(self, family: int, address: str, port: int) -> Streams:
        """A socket belongs to the network in which it was made."""
        with socket.socket(fileno=await self._processes.ask({"socket": family})) as inside:
            inside.setblocking(False)
            await asyncio.get_running_loop().sock_connect(inside, (address, port))
            return await asyncio.open_connection(sock=inside.dup())

    async def _show(self, port: int) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
            self._shown[port] = await self._servers.start(listener, partial(self._carry, port))
        except OSError:
            if port not in self._reported:
                self._remark(f"Port {port} is taken outside the sandbox, so the user cannot open your server on it.")
            self._reported.add(port)

    async def _carry(self, port: int, client: Streams) -> None:
        await splice(client, await self.connect(port))
