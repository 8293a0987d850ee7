"""The HTTP that a proxy speaks. One request a connection, so that a second cannot ride on the first one's permit."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

import h11

from treadle.host.connecting import Origin, Streams, is_forwarded, proxy_for
from treadle.host.sandbox.relaying import CHUNK, Handler, copy, splice

_HOST = re.compile(r"[a-z0-9_.-]{1,253}|[0-9a-f:.]{2,45}")
_ONE_HOP = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"upgrade", b"expect")


class Exchange:
    """A request whose head has been read. The scheme of a CONNECT's origin is `tunnel`."""

    def __init__(self, client: Streams, incoming: h11.Connection, request: h11.Request) -> None:
        """Raises ValueError or KeyError if it names no valid host."""
        self._client, self._incoming, self._request = client, incoming, request
        text, is_tunnel = request.target.decode(), request.method == b"CONNECT"
        address = urlsplit(f"http://{text}" if is_tunnel else text)
        origin = Origin.of(address)
        if address.scheme not in ("http", "https") or not _HOST.fullmatch(origin.host):
            raise ValueError(text)
        self.origin = Origin("tunnel" if is_tunnel else origin.scheme, origin.host.rstrip("."), origin.port)
        self.target = (address.path or "/") + (f"?{address.query}" if address.query else "")

    def header(self, name: str) -> str:
        return dict(self._request.headers).get(name.encode(), b"").decode("latin-1")

    def upstream(self, env: Mapping[str, str]) -> Origin | None:
        """The user's own proxy, if it is to be used."""
        return proxy_for(untunnelled(self.origin), env)

    def answer(self, status: str, body: bytes, headers: Mapping[str, str] = {}) -> None:
        self._client[1].write(_response(status, body, headers))

    async def carry(self, server: Streams, upstream: Origin | None, *, until_client_stirs: bool = False) -> None:
        """A browser that hangs up wants no more of the answer. Other clients may close their half, and listen on."""
        if self.origin.scheme == "tunnel":
            self._client[1].write(b"HTTP/1.1 200 Connected\r\n\r\n")
            server[1].write(self._incoming.trailing_data[0])
            await splice(self._client, server)
            return
        watching = None
        try:
            await self._send(server[1], upstream)
            if until_client_stirs:
                watching = asyncio.create_task(self._hang_up_with_client(server[1]))
            await copy(server[0], self._client[1])
        finally:
            server[1].close()
            if watching:
                watching.cancel()

    async def _hang_up_with_client(self, server: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            await self._client[0].read(1)
        server.close()

    async def _send(self, server: asyncio.StreamWriter, upstream: Origin | None) -> None:
        origin, target = self.origin, self.target
        headers = [(b"host", origin.name.encode()), (b"connection", b"close")]
        headers += [(name, value) for name, value in self._request.headers if name not in _ONE_HOP]
        if upstream and is_forwarded(origin, upstream):
            target = f"http://{origin.name}{target}"
            login = upstream.login("proxy-authorization")
            headers += [(name.encode(), value.encode()) for name, value in login.items()]
        outgoing = h11.Connection(h11.CLIENT)
        event: h11.Event = h11.Request(method=self._request.method, target=target, headers=headers)
        if self._incoming.they_are_waiting_for_100_continue:
            self._client[1].write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while True:
            server.write(outgoing.send(event) or b"")
            await server.drain()
            if isinstance(event, h11.EndOfMessage):
                return
            event = await _next_event(self._incoming, self._client[0])


def proxying(handle: Callable[[Exchange], Awaitable[None]]) -> Handler:
    async def serve(client: Streams) -> None:
        incoming = h11.Connection(h11.SERVER)
        with suppress(h11.ProtocolError):
            if not isinstance(request := await _next_event(incoming, client[0]), h11.Request):
                return
            try:
                exchange = Exchange(client, incoming, request)
            except (ValueError, KeyError):
                client[1].write(_response("400 Bad Request", b"The request to the proxy has no valid host.\n", {}))
            else:
                await handle(exchange)

    return serve


def untunnelled(origin: Origin) -> Origin:
    """A tunnel goes the way that HTTPS would."""
    return origin._replace(scheme="https") if origin.scheme == "tunnel" else origin


def _response(status: str, body: bytes, headers: Mapping[str, str]) -> bytes:
    fields = {"content-length": len(body), "connection": "close", **headers}
    lines = [f"HTTP/1.1 {status}", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


async def _next_event(connection: h11.Connection, reader: asyncio.StreamReader) -> h11.Event:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(CHUNK))
    if not isinstance(event, h11.Event):
        raise EOFError
    return event
