"""A remote server's address: its headers, its login, its redirects, and why it cannot be reached."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import partial

import httpx2
import msgspec

from treadle.core.encoding import decode
from treadle.core.errors import ToolError, TreadleError
from treadle.core.text import one_line
from treadle.features.mcp import logins
from treadle.features.mcp.config import secrets_among
from treadle.features.mcp.process import environment
from treadle.features.mcp.server import LoginNeededError, LostError, Server

Send = Callable[[httpx2.Request], Awaitable[httpx2.Response]]

_SECONDS_FOR_HEADERS = 10
_LARGEST_HEADERS = 1_000_000  # bytes that a helper may print
_MOST_REDIRECTS = 5


class Endpoint:
    def __init__(self, server: Server, headers: Mapping[str, str]) -> None:
        self._server = server
        for name, value in headers.items():
            if not value.strip().replace("\t", " ").isprintable():  # the value may be a key, so it is not shown
                raise ToolError(f"Its {name} header holds a line break or a control character.")
        try:
            self.url = httpx2.URL(server.config.url)
        except httpx2.InvalidURL as error:
            raise ToolError(f"Its url is wrong: {error}.") from None
        self._http = server.services.http_client(
            headers={name: value.strip().encode() for name, value in headers.items()},
            timeout=httpx2.Timeout(server.start_seconds, read=None),  # each request has a deadline of its own
        )
        self._may_log_in = "authorization" not in self._http.headers and not self.url.userinfo
        self._send_logged_in: Send | None = None
        self._loading = asyncio.Lock()

    @classmethod
    async def of(cls, server: Server) -> "Endpoint":
        config = server.config
        return cls(server, config.headers | (await _helpers_headers(server) if config.headers_helper else {}))

    async def open(self) -> None:
        if self._may_log_in and logins.is_expected(self._server):
            await self._use_the_login()

    async def close(self) -> None:
        await self._http.aclose()

    @asynccontextmanager
    async def request(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None, url: httpx2.URL | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """Raises LostError if the network fails, also while the response is read."""
        request = self._http.build_request(method, url or self.url, headers=headers, content=body)
        try:
            response = await self._send(request)
            for _ in range(_MOST_REDIRECTS):
                onward = response.next_request
                if not (onward and onward.method == method and self.is_own(onward.url)):
                    break
                await response.aclose()
                response = await self._send(onward)
            async with aclosing(response):
                yield response
        except httpx2.RequestError as error:
            raise unreachable(error, self.url) from None

    def is_own(self, url: httpx2.URL) -> bool:
        """Headers and tokens go to no other origin, but for a step up from http to https."""
        own = self.url
        is_same = (url.scheme, url.port) == (own.scheme, own.port)
        is_safer = (url.scheme, url.port, own.port) == ("https", None, None)
        return url.host == own.host and url.userinfo in (b"", own.userinfo) and (is_same or is_safer)

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        """The SDK is loaded only once it is known that this server has a login."""
        if self._send_logged_in:
            return await self._send_logged_in(request)
        response = await self._http.send(request, stream=True)
        if not (self._may_log_in and _asks_for_a_login(response)):
            return response
        await response.aclose()
        try:
            await self._use_the_login()
        except LoginNeededError:
            raise
        except TreadleError as error:  # the true cause may be a wrong key in the headers or the address
            raise ToolError(f"It answered {status_of(response)}. {error}") from None
        return await self._send(request)

    async def _use_the_login(self) -> None:
        async with self._loading:
            if not self._send_logged_in:
                await logins.load_sdk(self._server)
                from treadle.features.mcp.oauth import sender_for

                self._send_logged_in = await sender_for(self._server, self._http)


def status_of(response: httpx2.Response) -> str:
    return f"HTTP {response.status_code} {response.reason_phrase}".strip()


def unreachable(error: BaseException, url: httpx2.URL) -> LostError:
    return LostError(f"The connection to {url.netloc.decode()} failed: {_root_of(error)}.")


def _root_of(error: BaseException) -> str:
    """The system's own words are often several exceptions deep."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno:
            has_own_numbers = isinstance(cause, ssl.SSLError) or cause.errno < 0
            return str(cause.strerror) if has_own_numbers else os.strerror(cause.errno)
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return (str(error) or type(error).__name__).rstrip(".")


def _asks_for_a_login(response: httpx2.Response) -> bool:
    lacks_scopes = "insufficient_scope" in response.headers.get("www-authenticate", "")
    return response.status_code == 401 or (response.status_code == 403 and lacks_scopes)


async def _helpers_headers(server: Server) -> dict[str, str]:
    def keep(kept: bytearray, chunk: bytes) -> None:
        if len(kept) <= _LARGEST_HEADERS:
            kept += chunk

    host = server.services.host
    output, errors = bytearray(), bytearray()
    names = {"CLAUDE_CODE_MCP_SERVER_NAME": server.name, "CLAUDE_CODE_MCP_SERVER_URL": server.config.url}
    helper = await host.serve(
        ["/bin/sh", "-c", server.config.headers_helper],
        cwd=host.root,
        env=environment(server.config, host) | names,
        outputs={1: partial(keep, output), 2: partial(keep, errors)},
    )
    helper.end_input()
    try:
        if code := await asyncio.wait_for(helper.wait(), _SECONDS_FOR_HEADERS):
            raise ToolError(f"Its headersHelper exited with code {code}. {one_line(decode(bytes(errors)), 300)}")
        if len(output) > _LARGEST_HEADERS:
            raise ToolError(f"Its headersHelper printed over {_LARGEST_HEADERS // 10**6} MB.")
        headers = msgspec.json.decode(output, type=dict[str, str])
    except TimeoutError:
        raise ToolError(f"Its headersHelper took over {_SECONDS_FOR_HEADERS} s.") from None
    except msgspec.DecodeError:
        raise ToolError("Its headersHelper must print a JSON object of strings.") from None
    finally:
        helper.stop()
    server.services.hide(secrets_among(headers))
    return headers
