"""A model behind HTTP: send the request, and feed the event stream to the wire's reader."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Protocol

import msgspec
from msgspec.structs import replace

from treadle.core.errors import ModelError, RefusedPartError, TransientError
from treadle.core.events import Billed
from treadle.core.messages import Json, Reply, Request, Usage
from treadle.core.protocols import Publish
from treadle.host.http import Http, NetworkError, Response
from treadle.providers.endpoint import Endpoint
from treadle.providers.failures import http_failure
from treadle.providers.wires.sse import EventSplitter, LineSplitter
from treadle.providers.wires.wire import Reader, Wire, WiredModel

LONGEST_REPLY = 200_000_000  # bytes. At an event a token, that is over half a million tokens.

_FIRST_TOKEN_FACTOR = 2.5  # a long prompt takes a while to read
_PINGS_FACTOR = 5  # keep-alives excuse a wait, but not for ever
_LINGER_SECONDS = 0.1  # for the end of the body, after the end marker, so that the connection can be kept
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError)


class StreamingModel:
    """Implements `core.protocols.Model`."""

    def __init__(self, wire: Wire, endpoint: Endpoint, env: Mapping[str, str], *, idle_seconds: float) -> None:
        self.name, self.wire, self.endpoint = wire.name, wire, endpoint
        self._http = Http({**env, **endpoint.network})
        self._idle_seconds = idle_seconds

    async def reply(self, request: Request, publish: Publish) -> Reply:
        reader = self.wire.reader(request, publish)
        try:
            reply = await self.exchange(self.wire.path, self.wire.body(request), reader, request)
        except BaseException:
            if reader.usage.total_tokens:
                publish(Billed(self._priced(reader)))
            raise
        if self.wire.profile.leaks_calls and request.tools and not reply.calls and "<" in reply.text:
            from treadle.providers.wires.leaks import with_leaked_calls

            reply = with_leaked_calls(reply, request.tools)
        return reply

    async def exchange(self, path: str, body: Json, reader: Reader, request: Request | None = None) -> Reply:
        """With the `request` that the body was made from, a refusal names the part of it that is at fault."""
        async with self._post(path, body, request) as response:
            await self._read(response, reader)
        return replace(_whole_reply(reader), usage=self._priced(reader))

    @asynccontextmanager
    async def served(self, publish: Publish) -> AsyncIterator["StreamingModel"]:
        """A remote server is always up. See `ServedModel`."""
        yield self

    async def count_tokens(self, request: Request) -> int:
        if not self.wire.counting_path:
            raise ModelError(f"{self.name} cannot count tokens. Only Messages and Responses have a way to.")
        body = {key: value for key, value in self.wire.body(request).items() if key in self.wire.counted_fields}
        async with self._post(self.wire.counting_path, body, request) as response:
            answer = await response.read(100_000)
        with suppress(*_MALFORMED):
            return int(msgspec.json.decode(answer)["input_tokens"])
        raise ModelError(f"The model's server sent no count of tokens. It began: {answer[:200]!r}")

    async def close(self) -> None:
        await self._http.close()

    def _priced(self, reader: Reader) -> Usage:
        """A server that counts no tokens has an unknown cost, unless its model is free."""
        usage, price = reader.usage, self.wire.profile.price
        if usage.cost_usd is not None or price is None or not (usage.total_tokens or price.input == price.output == 0):
            return usage
        return replace(usage, cost_usd=price.of(usage, reader.extras))

    @asynccontextmanager
    async def _post(self, path: str, fields: Json, request: Request | None) -> AsyncIterator[Response]:
        """Yields a response whose status is 200. A refused key from a command is fetched again, once."""
        url = self.endpoint.url(path)
        body = msgspec.json.encode(fields)
        patience = self._idle_seconds * _FIRST_TOKEN_FACTOR
        command = self.endpoint.key_command
        try:
            for may_renew in (command is not None, False):
                headers = {"content-type": "application/json"} | self.wire.headers(await self.endpoint.with_key())
                async with self._http.request("POST", url, headers=headers, body=body, patience=patience) as response:
                    if response.status == 200:
                        yield response
                        return
                    if not (command and may_renew and response.status in (401, 403)):
                        raise await self._failure(response, request)
                    command.forget()
        except NetworkError as error:
            raise TransientError(str(error)) from None

    async def _failure(self, response: Response, request: Request | None) -> ModelError:
        complaint = (await response.read(100_000)).decode(errors="replace")
        error = http_failure(response.status, response.headers, complaint, self.endpoint.key_variable)
        if response.status == 401 and self.endpoint.advice:
            return ModelError(f"{error} {self.endpoint.advice}", fault="key")
        is_refusal = response.status == 500 or (response.status in (400, 404, 415, 422) and type(error) is ModelError)
        if request and is_refusal:
            from treadle.providers.refusals import refused_part

            if refused := refused_part(response.status, complaint, request, self.wire.takes):
                return RefusedPartError(str(error), *refused)
        return error

    async def _read(self, response: Response, reader: Reader) -> None:
        kind = response.headers.get("content-type", "")
        if kind.startswith(("text/html", "application/json")):
            start = (await response.read(200)).decode(errors="replace")
            wrong = f"Expected an event stream, but got {kind}. Check the base URL. It began: {start!r}"
            raise ModelError(wrong, fault="address")
        events = LineSplitter() if "ndjson" in kind else EventSplitter()
        size = pieces = 0
        last_piece_at = time.monotonic()
        while not reader.ended:
            chunk = await response.next_chunk()
            for data in events.feed(b"\n\n" if chunk is None else chunk):  # some servers omit the last blank line
                _feed(reader, data)
            if chunk is None:
                return
            size += len(chunk)
            if size > LONGEST_REPLY:
                endless = f"The model's server sent over {LONGEST_REPLY // 10**6} MB without ending its reply."
                raise ModelError(endless, fault="bad_reply")
            if reader.pieces > pieces:
                pieces = reader.pieces
                last_piece_at = time.monotonic()
                response.patience = self._idle_seconds
            elif not reader.ended and (waited := time.monotonic() - last_piece_at) > self._idle_seconds * _PINGS_FACTOR:
                raise TransientError(f"The model's server sent only keep-alives for {waited:.0f} s.")
        response.patience = _LINGER_SECONDS
        with suppress(NetworkError):
            await response.read(4096)


class ServedModel(WiredModel, Protocol):
    def served(self, publish: Publish) -> AbstractAsyncContextManager[StreamingModel]:
        """Its server is up for as long as this is held."""


def _feed(reader: Reader, data: str) -> None:
    try:
        if not reader.ended and data.strip():
            reader.feed(data)
    except _MALFORMED:
        raise TransientError(f"The model's server sent a malformed event: {data[:200]!r}.", fault="bad_reply") from None


def _whole_reply(reader: Reader) -> Reply:
    try:
        reply = reader.reply()
    except _MALFORMED:
        raise TransientError("The model's server sent a malformed reply.", fault="bad_reply") from None
    if reply is None:
        raise TransientError("The model's reply stopped before its end.", fault="bad_reply")
    return reply
