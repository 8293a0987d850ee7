"""The transports to a remote server."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress

import httpx2

from treadle.core.encoding import decode
from treadle.core.errors import ToolError, TreadleError
from treadle.core.text import one_line
from treadle.features.mcp import process
from treadle.features.mcp.client.channel import CLOSED, STATELESS, Channel, Listener
from treadle.features.mcp.client.endpoint import Endpoint, status_of
from treadle.features.mcp.client.messages import (
    INTERNAL_ERROR,
    NO_SUCH_METHOD,
    Answer,
    Call,
    Message,
    RpcError,
    encoded,
    messages_in,
)
from treadle.features.mcp.client.routing_headers import headers_for
from treadle.features.mcp.server import LostError, Server, SessionExpiredError

_EVENTS = "text/event-stream"
_POSTING = {"accept": f"application/json, {_EVENTS}", "content-type": "application/json"}
_LISTENING = {"accept": _EVENTS, "cache-control": "no-store"}
_MOST_FAILURES = 2  # in a row, to take up a stream again
_SHORTEST_PAUSE, _LONGEST_PAUSE = 100, 600_000  # milliseconds before that


class _Place:
    """Where a stream has got to, and how long the server wants a client to wait before it comes back."""

    last_id = ""
    pause = 1.0


class _Remote(Channel):
    _endpoint: Endpoint

    async def open(self) -> None:
        self._endpoint = await Endpoint.of(self.server)
        await self._endpoint.open()

    async def aclose(self) -> None:
        try:
            await super().aclose()
        finally:
            if hasattr(self, "_endpoint"):
                await self._endpoint.close()


class StreamableHttp(_Remote):
    """Each message is a POST. A request's response is its answer, or a stream of events that leads up to it."""

    _session = ""

    async def send(self, message: Message) -> None:
        match message:
            case Call(id=int()):
                await self._exchange(message)
            case Call(method="notifications/cancelled") if self.version == STATELESS:
                pass  # hanging up has said so
            case _:
                await self._post(message)

    async def aclose(self) -> None:
        try:
            if self._session and not self._loss:
                self.lose(LostError(CLOSED))
                with suppress(TreadleError, TimeoutError):
                    async with asyncio.timeout(1), self._endpoint.request("DELETE", self._headers()):
                        pass
        finally:
            await super().aclose()

    def _headers(self) -> dict[str, str]:
        headers = {"mcp-session-id": self._session, "mcp-protocol-version": self.version}
        return {name: value for name, value in headers.items() if value}

    async def _post(self, message: Message) -> None:
        async with self._endpoint.request("POST", _POSTING | self._headers(), encoded(message)) as response:
            if not response.is_success:
                self.server.write_log(str(await _refusal(response, has_a_session=False)))
            elif _kind_of(response) != _EVENTS:
                await _body(response)  # so that the connection can be used again
        if isinstance(message, Call) and message.method == "notifications/initialized" and self._session:
            self.spawn(self._listen())

    async def _exchange(self, request: Call) -> None:
        headers = _POSTING | self._headers()
        place = _Place()
        is_streaming = False
        if self.version == STATELESS:
            headers |= headers_for(request, self.server.offer.tools)
        try:
            async with self._endpoint.request("POST", headers, encoded(request)) as response:
                if not response.is_success:
                    raise await _refusal(response, has_a_session=bool(self._session))
                if request.method == "initialize":
                    self._session = response.headers.get("mcp-session-id", "")
                if not (is_streaming := _kind_of(response) == _EVENTS):
                    self.receive(body := await _body(response), request)
                    if self.awaits(request):
                        words = one_line(decode(body[:2_000]), 200) or "nothing"
                        raise RpcError(f"It answered {status_of(response)}, but not in the protocol: {words}")
                    return
                await self._read(response, place, request)
        except LostError as loss:
            if not is_streaming:
                self.lose(loss)
            if not place.last_id:
                raise
        if self.awaits(request):
            if not place.last_id:
                raise LostError(CLOSED)
            await asyncio.sleep(place.pause)
            await self._follow(place, request)

    async def _listen(self) -> None:
        """For what the server says apart from any request. It need not offer that."""
        with suppress(TreadleError):
            await self._follow(_Place())

    async def _follow(self, place: _Place, request: Call | None = None) -> None:
        """Takes up a stream as often as it ends, until `request` has its answer. That sends nothing again."""
        failures = 0
        while True:
            headers = _LISTENING | self._headers() | ({"last-event-id": place.last_id} if place.last_id else {})
            try:
                async with self._endpoint.request("GET", headers) as response:
                    if not (response.is_success and _kind_of(response) == _EVENTS):
                        if response.status_code == 405:  # it offers no such stream, so another try is no use
                            failures = _MOST_FAILURES
                        raise LostError(f"It answered {status_of(response)}.")
                    failures = 0
                    await self._read(response, place, request)
            except RpcError:
                raise
            except TreadleError as error:  # made a LostError, or a new login would send the request again
                if (failures := failures + 1) >= _MOST_FAILURES:
                    raise LostError(str(error)) from None
            if request and not self.awaits(request):
                return
            await asyncio.sleep(place.pause)

    async def _read(self, response: httpx2.Response, place: _Place, request: Call | None) -> None:
        async for event in _events(response):
            if event.id and event.id.isascii() and event.id.isprintable():
                place.last_id = event.id.strip()
            if event.retry is not None:
                place.pause = min(max(event.retry, _SHORTEST_PAUSE), _LONGEST_PAUSE) / 1000
            if event.event == "message" and event.data:
                self.receive(event.data.encode(), request)


class EventStream(_Remote):
    """The transport of 2024: all that the server says is one stream, whose first event tells where to POST."""

    def __init__(self, server: Server, listener: Listener) -> None:
        super().__init__(server, listener)
        self._inbox: httpx2.URL | None = None
        self._has_an_inbox = asyncio.Event()

    async def open(self) -> None:
        await super().open()
        self.spawn(self._listen())

    async def send(self, message: Message) -> None:
        await self._has_an_inbox.wait()
        async with self._endpoint.request("POST", _POSTING, encoded(message), self._inbox) as response:
            if not response.is_success:
                raise await _refusal(response, has_a_session=True)
            await _body(response)

    async def _listen(self) -> None:
        async with self._endpoint.request("GET", _LISTENING) as response:
            if not response.is_success:
                raise await _refusal(response, has_a_session=False)
            if _kind_of(response) != _EVENTS:
                raise ToolError(f'It sends {_kind_of(response) or "nothing"} in place of events. Try "type": "http".')
            async for event in _events(response):
                if event.event == "endpoint":
                    self._take_inbox(response.url.join(event.data.strip()))
                elif event.event == "message" and event.data:
                    self.receive(event.data.encode())
        raise LostError(CLOSED)

    def _take_inbox(self, url: httpx2.URL) -> None:
        if not self._endpoint.is_own(url):
            raise ToolError(f"It wants its messages at {_bare(url)}, which is another server.")
        self._inbox = url.copy_with(userinfo=self._endpoint.url.userinfo)
        self._has_an_inbox.set()


async def _events(response: httpx2.Response) -> AsyncIterator[httpx2.ServerSentEvent]:
    try:
        async for event in httpx2.EventSource(response, max_event_size=process.LARGEST_MESSAGE):
            yield event
    except httpx2.SSEError:
        raise RpcError(process.too_large()) from None


async def _body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > process.LARGEST_MESSAGE:
            raise RpcError(process.too_large())
    return bytes(body)


async def _refusal(response: httpx2.Response, *, has_a_session: bool) -> ToolError:
    status = status_of(response)
    if onward := response.next_request:
        return RpcError(f"It answered {status}, which leads to {_bare(onward.url)}. If that is right, use it as url.")
    answers = (one for one in messages_in(await _body(response)) if isinstance(one, Answer))
    reason = next((one for answer in answers if isinstance(one := answer.outcome(status), RpcError)), None)
    # Many servers answer an old session with 400 in place of 404.
    is_about_the_session = response.status_code == 400 and (not reason or re.search("(?i)session", str(reason)))
    if has_a_session and (response.status_code == 404 or is_about_the_session):
        return SessionExpiredError(str(reason or f"It answered {status}."))
    return reason or RpcError(
        f"It answered {status}.", NO_SUCH_METHOD if response.status_code == 404 else INTERNAL_ERROR
    )


def _kind_of(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


def _bare(url: httpx2.URL) -> httpx2.URL:
    """Without the parts that may hold a key."""
    return url.copy_with(userinfo=b"", query=None, fragment=None)
