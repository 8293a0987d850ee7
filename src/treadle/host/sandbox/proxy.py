"""The sandbox's one way to the network: an HTTP proxy that asks the gate about each host."""

import asyncio
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import h11

from treadle.core.addresses import scope_of
from treadle.core.errors import describe
from treadle.core.protocols import Doorkeeper
from treadle.host.connecting import Origin, Streams, connect, is_forwarded, proxy_for
from treadle.host.processes import Processes
from treadle.host.sandbox.relaying import CHUNK, Handler, Servers, copy, splice

_CONNECT_SECONDS = 30
_HOST = re.compile(r"[a-z0-9_.-]{1,253}|[0-9a-f:.]{2,45}")
_ONE_HOP = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"upgrade", b"expect")


class _RefusedError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Proxy:
    def __init__(self, doorkeeper: Doorkeeper, env: Mapping[str, str], remark: Callable[[str], None]) -> None:
        self.port = 0  # kept across a restart, because the shell's variables hold it
        self._doorkeeper, self._env, self._remark = doorkeeper, env, remark
        self._servers = Servers()

    async def start(self, processes: Processes, local_ports: Sequence[int]) -> None:
        """The sockets are made inside the sandbox and served from here, so no helper has to carry the traffic."""
        for port in local_ports:
            await self._serve(processes, port, partial(self._forward, port))
        self.port = await self._serve(processes, self.port, self._relay)

    async def close(self) -> None:
        await self._servers.close()

    async def _serve(self, processes: Processes, port: int, handle: Handler) -> int:
        listener = socket.socket(fileno=await processes.ask({"listen": port}))
        await self._servers.start(listener, handle)
        return int(listener.getsockname()[1])

    async def _forward(self, port: int, client: Streams) -> None:
        await splice(client, await asyncio.open_connection("localhost", port))

    async def _relay(self, client: Streams) -> None:
        with suppress(h11.ProtocolError):
            await self._answer(client)

    async def _answer(self, client: Streams) -> None:
        incoming = h11.Connection(h11.SERVER)
        if not isinstance(request := await _next_event(incoming, client[0]), h11.Request):
            return
        try:
            origin, target = _destination(request)
            upstream = proxy_for(origin._replace(scheme=origin.scheme.replace("tunnel", "https")), self._env)
            server = await self._connect(origin, upstream)
        except _RefusedError as refusal:
            self._remark(str(refusal))
            body = f"{refusal}\n".encode()
            head = f"HTTP/1.1 {refusal.status} Blocked by the sandbox\r\ncontent-length: {len(body)}\r\n"
            client[1].write(f"{head}connection: close\r\n\r\n".encode() + body)
            return
        if origin.scheme == "tunnel":
            client[1].write(b"HTTP/1.1 200 Connected\r\n\r\n")
            server[1].write(incoming.trailing_data[0])
            await splice(client, server)
            return
        # One request a connection, so that a second cannot ride on the first one's permit.
        headers = [(b"host", origin.name.encode()), (b"connection", b"close")]
        headers += [(name, value) for name, value in request.headers if name not in _ONE_HOP]
        if upstream and is_forwarded(origin, upstream):
            target = f"http://{origin.name}{target}"
            headers += [
                (name.encode(), value.encode()) for name, value in upstream.login("proxy-authorization").items()
            ]
        try:
            outgoing = h11.Connection(h11.CLIENT)
            event: h11.Event = h11.Request(method=request.method, target=target, headers=headers)
            if incoming.they_are_waiting_for_100_continue:
                client[1].write(b"HTTP/1.1 100 Continue\r\n\r\n")
            while True:
                server[1].write(outgoing.send(event) or b"")
                await server[1].drain()
                if isinstance(event, h11.EndOfMessage):
                    break
                event = await _next_event(incoming, client[0])
            await copy(server[0], client[1])
        finally:
            server[1].close()

    async def _connect(self, origin: Origin, upstream: Origin | None) -> Streams:
        permit = await self._doorkeeper.permit(origin.host, origin.port)
        if not permit.allowed:
            raise _RefusedError(403, f"The sandbox blocked {origin.host}. {permit.reason}")
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                streams = await connect(origin, upstream, self._env)
        except (OSError, EOFError, UnicodeError) as error:
            raise _RefusedError(502, f"{origin.host} is allowed, but cannot be reached: {describe(error)}") from None
        # Checked on the connection itself, so that a name cannot resolve one way for a check and another for use.
        address = origin.host if upstream else streams[1].get_extra_info("peername")[0]
        if scope_of(address) == "local" and not (permit.by_name and scope_of(origin.host) == "local"):
            streams[1].close()
            raise _RefusedError(403, f"The sandbox blocked {origin.host}, a local address that no rule names.")
        return streams


def _destination(request: h11.Request) -> tuple[Origin, str]:
    text, tunnel = request.target.decode(), request.method == b"CONNECT"
    with suppress(ValueError, KeyError):
        address = urlsplit(f"http://{text}" if tunnel else text)
        origin = Origin.of(address)
        if address.scheme in ("http", "https") and _HOST.fullmatch(origin.host):
            path = (address.path or "/") + (f"?{address.query}" if address.query else "")
            return Origin("tunnel" if tunnel else origin.scheme, origin.host.rstrip("."), origin.port), path
    raise _RefusedError(400, "The sandbox's proxy got a request with no valid host.")


async def _next_event(connection: h11.Connection, reader: asyncio.StreamReader) -> h11.Event:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(CHUNK))
    if not isinstance(event, h11.Event):
        raise EOFError
    return event
