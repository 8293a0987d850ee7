"""The browser's proxy. It leads localhost into the sandbox, serves files, and asks the gate about every host."""

import asyncio
import socket
import sys
import time
from collections.abc import Collection
from contextlib import suppress

from treadle.core.addresses import Address, canonical_host
from treadle.core.browsers import FILES_HOST
from treadle.core.context import Context
from treadle.core.effects import ReadPath
from treadle.core.errors import ToolError, TreadleError, describe
from treadle.core.protocols import Permit
from treadle.host.browser.files import serve_file
from treadle.host.connecting import Origin, Streams, connect
from treadle.host.fetching import resolved, vetted
from treadle.host.listeners import Way, is_other_users, listeners, on_loopback
from treadle.host.machine import Machine
from treadle.host.sandbox.exchanges import Exchange, proxying, untunnelled
from treadle.host.sandbox.relaying import Servers

SERVER_START_SECONDS = 10

_CONNECT_SECONDS = 20
_WAY_SECONDS = 0.5  # a look for a server takes milliseconds, and a page may ask it for hundreds of modules
_MOST_REMARKS = 100


class BrowserProxy:
    """Implements `core.browsers.Traffic`."""

    def __init__(self, machine: Machine, local_ports: Collection[int]) -> None:
        """`local_ports` are the user's, and open to commands."""
        self.is_foreign = False
        self._machine, self._local_ports = machine, local_ports
        self._servers = Servers()
        self._remarks: dict[str, None] = {}
        self._opened: set[str] = set()  # files that the gate has allowed a call to read
        self._ways: dict[int, tuple[Way | None, float]] = {}
        self._questions = 0

    @property
    def is_asking(self) -> bool:
        return self._questions > 0

    async def start(self) -> int:
        """Returns the proxy's port."""
        listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        await self._servers.start(listener, self._admit)
        return int(listener.getsockname()[1])

    async def close(self) -> None:
        await self._servers.close()

    def begin_call(self, context: Context) -> None:
        self._context, self._rules = context, context.page_rules()
        self._ways.clear()
        self._opened.update(effect.path for effect in context.grant.effects if isinstance(effect, ReadPath))

    async def clear(self, address: Address) -> None:
        """The browser itself would not wait for the user's answer, or for a server that has just been started."""
        if address.host == FILES_HOST:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(SERVER_START_SECONDS):
                while self._machine.is_busy and self._is_deserted(address.host, address.port):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
        await self._permitted_way(address.host, address.port)

    def take_remarks(self) -> list[str]:
        remarks, self._remarks = list(self._remarks), {}
        return remarks

    async def _admit(self, client: Streams) -> None:
        """Other users of the machine can reach the port, and must get no file through it."""
        if not is_other_users(*(client[1].get_extra_info(end)[1] for end in ("peername", "sockname"))):
            await proxying(self._relay)(client)

    async def _relay(self, exchange: Exchange) -> None:
        """A connection that is refused is just closed, so that the page cannot take our answer for its server's."""
        try:
            if exchange.origin.host == FILES_HOST:
                await serve_file(exchange, self._machine, self._may_load)
            elif not _is_check_for_a_portal(exchange):
                await self._carry(exchange)
        except TreadleError as refusal:
            if len(self._remarks) < _MOST_REMARKS:
                self._remarks[str(refusal)] = None

    async def _carry(self, exchange: Exchange) -> None:
        env, upstream = self._machine.env, None
        try:
            origin = exchange.origin._replace(host=canonical_host(exchange.origin.host))
            if not (way := await self._permitted_way(origin.host, origin.port)):
                ips = await vetted(untunnelled(origin), env, self._permit, resolved)
                upstream = exchange.upstream(env)
                self.is_foreign = True
            async with asyncio.timeout(_CONNECT_SECONDS):
                server = await (way() if way else connect(origin, upstream, env, ips))
        except (OSError, EOFError, ValueError) as error:
            raise ToolError(f"Cannot reach {exchange.origin.authority}: {describe(error)}.") from None
        await exchange.carry(server, upstream, until_client_stirs=True)

    async def _permitted_way(self, host: str, port: int) -> Way | None:
        """None if an ordinary connection will do. Raises ToolError if the host is blocked, or nothing listens."""
        way = self._own_way(port) if _is_loopback(host) else None
        if not way and self._is_deserted(host, port):
            raise ToolError(f"Nothing listens on port {port}. Start the server in the background, or see its output.")
        is_opened_to_commands = not way and _is_loopback(host) and port in self._local_ports
        permit = await self._permit(host, port, own=bool(way) or is_opened_to_commands)
        if not permit.allowed:
            whose = ", which no command in the sandbox serves" if _is_loopback(host) and not way else ""
            raise ToolError(f"Blocked {Origin('http', host, port).authority}{whose}. {permit.reason}")
        self.is_foreign |= is_opened_to_commands
        return on_loopback(port) if is_opened_to_commands else way

    def _own_way(self, port: int) -> Way | None:
        """A server outside the sandbox has the user's rights, so it is like any other of theirs."""
        way, found_at = self._ways.get(port, (None, 0))
        if not way or time.monotonic() - found_at > _WAY_SECONDS:
            way = self._machine.way_to(port, sandboxed=True)
            if not way and self._context.mode == "bypassPermissions":
                way = self._machine.way_to(port, sandboxed=False)
            self._ways[port] = way, time.monotonic()
        return way

    def _is_deserted(self, host: str, port: int) -> bool:
        return sys.platform == "linux" and _is_loopback(host) and not self._own_way(port) and port not in listeners()

    async def _permit(self, host: str, port: int, *, own: bool = False) -> Permit:
        self._questions += 1
        try:
            return await self._rules.permit(host, port, own=own)
        finally:
            self._questions -= 1

    def _may_load(self, file: ReadPath) -> bool:
        return file.path in self._opened or self._rules.may_load(file)


def _is_check_for_a_portal(exchange: Exchange) -> bool:
    """After a TLS error, the browser asks its maker whether a Wi-Fi's login page is in the way. No flag stops that."""
    is_from_a_page = exchange.header("accept")
    return exchange.target.endswith("/generate_204") and not is_from_a_page


def _is_loopback(host: str) -> bool:
    """In the spellings that servers print."""
    return host in ("127.0.0.1", "::1", "0.0.0.0", "::") or f".{host}".endswith(".localhost")
