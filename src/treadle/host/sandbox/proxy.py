"""The sandbox's one way to the network: an HTTP proxy that asks the gate about each host."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import h11

from treadle.core.errors import TreadleError, describe
from treadle.core.protocols import Doorkeeper
from treadle.host.connecting import Origin, Streams, connect, is_forwarded, proxy_for
from treadle.host.processes import Processes

MOST_CONNECTIONS = 256

_CHUNK = 1 << 16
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
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(MOST_CONNECTIONS)

    async def start(self, processes: Processes, local_ports: Sequence[int]) -> None:
        """The sockets are made inside the sandbox and served from here, so no helper has to carry the traffic."""
        for port in local_ports:
            await self._serve(processes, port, partial(self._forward, port))
        self.port = await self._serve(processes, self.port, self._relay)

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        self._servers = []
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, processes: Processes, port: int, handle: Callable[[Streams], Awaitable[None]]) -> int:
        async def work(client: Streams) -> None:
            try:
                with suppress(OSError, EOFError, h11.ProtocolError, TreadleError):
                    async with self._room:
                        await handle(client)
            finally:
                client[1].close()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._tasks.add(task := asyncio.create_task(work((reader, writer))))
            task.add_done_callback(self._tasks.discard)

        listener = socket.socket(fileno=await processes.ask({"listen": port}))
        self._servers.append(await asyncio.start_server(accept, sock=listener))
        return int(listener.getsockname()[1])

    async def _forward(self, port: int, client: Streams) -> None:
        await _splice(client, await asyncio.open_connection("localhost", port))

    async def _relay(self, client: Streams) -> None:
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
            await _splice(client, server)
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
            await _copy(server[0], client[1])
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
        if is_local(address) and not (permit.by_name and (origin.host == "localhost" or is_local(origin.host))):
            streams[1].close()
            raise _RefusedError(403, f"The sandbox blocked {origin.host}, a local address that no rule names.")
        return streams


def is_local(address: str) -> bool:
    """Whether it is this machine, or on the link, where a cloud's metadata service answers."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return parsed.is_loopback or parsed.is_link_local or parsed.is_unspecified or str(parsed) in _METADATA


_METADATA = ("100.100.100.200", "fd00:ec2::254")  # Alibaba's and Amazon's, which are not link-local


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
        connection.receive_data(await reader.read(_CHUNK))
    if not isinstance(event, h11.Event):
        raise EOFError
    return event


async def _splice(client: Streams, server: Streams) -> None:
    sending = asyncio.create_task(_copy(client[0], server[1]))
    try:
        await _copy(server[0], client[1])
    finally:
        sending.cancel()
        server[1].close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(_CHUNK):
            writer.write(data)
            await writer.drain()
    with suppress(OSError):
        if writer.can_write_eof():
            writer.write_eof()
        else:
            writer.close()
