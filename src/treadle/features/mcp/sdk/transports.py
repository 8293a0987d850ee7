"""The three ways to a server, each as the messages that come and a stream for those that go."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import mcp_types as types
import msgspec
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from treadle.core.encoding import decode
from treadle.core.errors import ToolError
from treadle.core.text import one_line
from treadle.features.mcp.config import secrets_among
from treadle.features.mcp.process import LARGEST_MESSAGE, ServerProcess, environment
from treadle.features.mcp.sdk.mending import mend, messages_in
from treadle.features.mcp.server import LostError, Server

Streams = tuple[AsyncIterable[SessionMessage | Exception], Any]

_SECONDS_FOR_HEADERS = 10


class Watched:
    """Notices the end of what comes in. By itself, the SDK would tell nobody until the next request."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self.loss: LostError | None = None
        self._ended = asyncio.Event()

    @asynccontextmanager
    async def around(self, transport: AbstractAsyncContextManager[Streams]) -> AsyncIterator[Streams]:
        relay, relayed = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def pass_on() -> None:
            with relay, suppress(anyio.BrokenResourceError):  # the client is closing
                try:
                    async for message in incoming:
                        if isinstance(message, SessionMessage) and isinstance(message.message, types.JSONRPCResponse):
                            mend(message.message.result, self._log)
                        await relay.send(message)
                except ToolError as ending:
                    self.loss = LostError(str(ending))
            self._ended.set()

        async with relayed, transport as (incoming, outgoing), anyio.create_task_group() as group:
            group.start_soon(pass_on)
            yield relayed, outgoing
            group.cancel_scope.cancel()

    async def until_lost(self) -> None:
        await self._ended.wait()
        raise LostError("The connection closed.")


@asynccontextmanager
async def over_pipes(server: Server, process: ServerProcess) -> AsyncIterator[Streams]:
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def send() -> None:
        async for one in to_send:
            await process.send(one.message.model_dump_json(by_alias=True, exclude_unset=True).encode())

    async def receive() -> AsyncIterator[SessionMessage]:
        async for line in process.lines():
            if not (messages := messages_in(line)):
                server.write_log(decode(line[:2_000]))
            for message in messages:
                yield SessionMessage(message)

    async with outgoing, to_send, anyio.create_task_group() as group:
        group.start_soon(send)
        yield receive(), outgoing
        group.cancel_scope.cancel()


@asynccontextmanager
async def over_http(server: Server, refusals: list[str]) -> AsyncIterator[Streams]:
    """`refusals` holds the status of the latest request if that failed, since the SDK does not pass it on."""
    config = server.config
    headers = config.headers | (await _helpers_headers(server) if config.headers_helper else {})
    auth = None
    if "authorization" not in map(str.lower, headers) and not httpx2.URL(config.url).userinfo:
        from treadle.features.mcp.sdk.oauth import auth_for

        auth = await auth_for(server)

    async def note(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            refusals[:] = [f"HTTP {response.status_code} {response.reason_phrase}".strip()] * response.is_error

    def client(**_: Any) -> httpx2.AsyncClient:
        timeout = httpx2.Timeout(server.start_seconds, read=None)  # each request has a deadline of its own
        encoded = {name: value.strip().encode() for name, value in headers.items()}
        return server.means.http_client(headers=encoded, auth=auth, timeout=timeout, event_hooks={"response": [note]})

    async with AsyncExitStack() as stack:
        if config.type == "sse":
            transport = sse_client(config.url, httpx_client_factory=client, max_sse_event_size=LARGEST_MESSAGE)  # type: ignore[arg-type]
        else:
            http = await stack.enter_async_context(client())
            transport = streamable_http_client(config.url, http_client=http, max_sse_event_size=LARGEST_MESSAGE)
        yield await stack.enter_async_context(transport)


async def _helpers_headers(server: Server) -> dict[str, str]:
    host, output, errors = server.means.host, bytearray(), bytearray()
    names = {"CLAUDE_CODE_MCP_SERVER_NAME": server.name, "CLAUDE_CODE_MCP_SERVER_URL": server.config.url}
    argv, env = ["/bin/sh", "-c", server.config.headers_helper], environment(server.config, host) | names
    helper = await host.serve(argv, cwd=host.root, env=env, outputs={1: output.extend, 2: errors.extend})
    helper.end_input()
    try:
        if code := await asyncio.wait_for(helper.wait(), _SECONDS_FOR_HEADERS):
            raise ToolError(f"Its headersHelper exited with code {code}. {one_line(decode(bytes(errors)), 300)}")
        headers = msgspec.json.decode(output, type=dict[str, str])
    except TimeoutError:
        raise ToolError(f"Its headersHelper took over {_SECONDS_FOR_HEADERS} s.") from None
    except msgspec.DecodeError:
        raise ToolError("Its headersHelper must print a JSON object of strings.") from None
    finally:
        helper.stop()
    server.means.hide(secrets_among(headers))
    return headers
