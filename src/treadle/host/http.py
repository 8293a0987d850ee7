"""An HTTP/1.1 client: h11 on asyncio's streams. Importing httpcore instead would add half to the start-up time."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from urllib.parse import quote, urlsplit

import h11

from treadle.core.errors import TreadleError
from treadle.core.version import __version__
from treadle.host.connecting import Origin, Streams, connect, is_forwarded, proxy_for

_CONNECT_SECONDS = 20
_KEEP_SECONDS = 60
_END = h11.EndOfMessage()
_MOST_AT_ONCE = 1 << 16  # for asyncio's own 256 kB, each read would map and unmap memory


class NetworkError(TreadleError):
    """A connection failed, broke or fell silent. Another try may work."""


class SilenceError(NetworkError):
    pass


class _Connection:
    def __init__(self, host: str, streams: Streams) -> None:
        self._host = host
        self._reader, self._writer = streams
        self._state = h11.Connection(h11.CLIENT)
        self._idle_since = 0.0
        if hasattr(transport := self._writer.transport, "max_size"):
            transport.max_size = _MOST_AT_ONCE

    async def exchange(self, request: h11.Request, body: bytes, patience: float) -> "Response":
        # Not drained: a server may answer, and stop reading, before it has the whole body.
        events = (request, h11.Data(body), _END)
        parts = [part for event in events for part in self._state.send_with_data_passthrough(event) or ()]
        try:
            for part in parts if len(body) > _MOST_AT_ONCE else [b"".join(parts)]:  # a large one is not copied
                self._writer.write(part)
            while not isinstance(head := await self.next_event(patience), h11.Response):
                pass  # a 1xx
        except BaseException:
            self.close()
            raise
        return Response(self, head, patience)

    async def next_event(self, patience: float) -> object:
        try:
            while (event := self._state.next_event()) is h11.NEED_DATA:
                async with asyncio.timeout(patience):
                    self._state.receive_data(await self._reader.read(1 << 20))
        except TimeoutError:
            raise SilenceError(f"{self._host} sent nothing for {patience:g} s.") from None
        except (OSError, h11.ProtocolError) as error:
            cause = "it was closed early, or does not speak HTTP" if isinstance(error, h11.ProtocolError) else error
            raise NetworkError(f"The connection to {self._host} broke: {cause}.") from None
        return event

    def recycle(self) -> bool:
        """Get ready for another request, if this one was read to its end."""
        if self._state.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            return False
        self._state.start_next_cycle()
        self._idle_since = time.monotonic()
        return True

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self._idle_since < _KEEP_SECONDS and not self._reader.at_eof()

    def close(self) -> None:
        self._writer.transport.abort()


class Response:
    def __init__(self, connection: _Connection, head: h11.Response, patience: float) -> None:
        self.status = head.status_code
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in head.headers}
        self.patience = patience
        """Seconds of silence to bear. It can be changed while reading."""
        self.connection = connection
        self._head = head
        self._ended = False

    def all_of(self, header: str) -> list[str]:
        return [value.decode("latin-1") for name, value in self._head.headers if name == header.encode()]

    async def next_chunk(self) -> bytes | None:
        if not self._ended and isinstance(event := await self.connection.next_event(self.patience), h11.Data):
            return bytes(event.data)
        self._ended = True
        return None

    async def read(self, limit: int) -> bytes:
        """The body, or its first `limit` bytes."""
        body = bytearray()
        while len(body) < limit and (chunk := await self.next_chunk()) is not None:
            body += chunk
        return bytes(body[:limit])


class Http:
    """Keeps one idle connection to each server. Given `ips`, it connects to those and looks up no name."""

    def __init__(self, env: Mapping[str, str], ips: Sequence[str] = ()) -> None:
        self._env, self._ips = env, ips
        self._idle: dict[Origin, _Connection] = {}
        self._proxy_for = lru_cache(maxsize=16)(partial(proxy_for, env=env))

    @asynccontextmanager
    async def request(
        self, method: str, url: str, *, patience: float, headers: Mapping[str, str] = {}, body: bytes = b""
    ) -> AsyncIterator[Response]:
        origin, target = _parse(url)
        proxy = self._proxy_for(origin)
        fields = {"host": origin.name, "user-agent": f"treadle/{__version__}", "accept-encoding": "identity"}
        fields |= {**origin.login("authorization"), **headers, **({"content-length": str(len(body))} if body else {})}
        if proxy and is_forwarded(origin, proxy):
            target, fields = f"http://{origin.name}{target}", fields | proxy.login("proxy-authorization")
        for name, value in fields.items():
            if not (value.isascii() and value.isprintable()):  # the value may be a key, so it is not shown
                raise TreadleError(f"The {name} header holds a line break or non-ASCII text. Was a key pasted wrongly?")
        request = h11.Request(method=method, target=target, headers=list(fields.items()))
        response = await self._send(origin, proxy, request, body, patience)
        try:
            yield response
        finally:
            if origin not in self._idle and response.connection.recycle():
                self._idle[origin] = response.connection
            else:
                response.connection.close()

    async def close(self) -> None:
        while self._idle:
            self._idle.popitem()[1].close()
        await asyncio.sleep(0)  # asyncio closes the sockets on its next turn

    async def _send(
        self, origin: Origin, proxy: Origin | None, request: h11.Request, body: bytes, patience: float
    ) -> Response:
        if kept := self._idle.pop(origin, None):
            try:
                if kept.is_fresh:
                    return await kept.exchange(request, body, patience)
            except NetworkError as error:  # the server may have closed it just as we wrote
                if isinstance(error, SilenceError):
                    raise
            kept.close()
        return await (await self._open(origin, proxy)).exchange(request, body, patience)

    async def _open(self, origin: Origin, proxy: Origin | None) -> _Connection:
        route = f"{origin.name} through the proxy {proxy.authority}" if proxy else origin.name
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return _Connection(origin.name, await connect(origin, proxy, self._env, self._ips))
        except ssl.SSLCertVerificationError as error:
            advice = "For a private authority, set SSL_CERT_FILE."
            raise TreadleError(f"Cannot trust {route}: {error.verify_message or error}. {advice}") from None
        except (OSError, EOFError, UnicodeError, asyncio.LimitOverrunError) as error:
            raise NetworkError(f"Cannot reach {route}: {str(error) or 'no answer'}.") from None


@lru_cache(maxsize=16)
def _parse(url: str) -> tuple[Origin, str]:
    with suppress(ValueError):
        address = urlsplit(url.strip())
        if address.scheme in ("http", "https"):
            target = (address.path or "/") + (f"?{address.query}" if address.query else "")
            return Origin.of(address), quote(target, safe="/?%:@!$&'()*+,;=")
    raise TreadleError(f"{url!r} is not a web address. It should look like https://host/path.")
