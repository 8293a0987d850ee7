"""A live connection: requests go out, and the server's lists are kept up to date."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from importlib import import_module
from typing import NoReturn

from msgspec import Struct

from treadle.core.errors import ToolError, TreadleError, describe
from treadle.core.messages import Json
from treadle.features.mcp.active_call import ActiveCall
from treadle.features.mcp.client import repairs
from treadle.features.mcp.client.answering import Answerer
from treadle.features.mcp.client.channel import STATELESS, Channel
from treadle.features.mcp.client.listing import offer_of
from treadle.features.mcp.client.local import Pipes, Relayed
from treadle.features.mcp.client.messages import HEADER_MISMATCH, Call, RpcError, read_as
from treadle.features.mcp.client.negotiation import LOG_LEVEL, Hello, negotiate
from treadle.features.mcp.process import ServerProcess
from treadle.features.mcp.server import JUST_CHANGED, LostError, Server, StartTimeoutError

MOST_FOLLOWED = 20
MOST_ROUNDS = 10  # in which a server may ask for more before it answers

_SECONDS_TO_SUBSCRIBE = 2
_SECONDS_BETWEEN_LISTINGS = 0.2
_SECONDS_BETWEEN_ROUNDS = 0.2  # if it asks only for patience
_SECONDS_BEFORE_LISTENING_AGAIN = 2


class _Wanted(Struct):
    method: str
    params: Json | None = None


class _InputRequired(Struct, rename="camel"):
    input_requests: dict[str, _Wanted] | None = None
    request_state: str | None = None


async def run_connection(
    server: Server, process: ServerProcess | None, take: Callable[["Connection"], None], *, handshake: bool
) -> NoReturn:
    """Connect, hand over the connection, and raise when it ends."""
    answerer = Answerer(server)
    async with aclosing(await _channel_to(server, answerer, process)) as channel:
        try:
            async with asyncio.timeout(server.start_seconds):
                await channel.open()
                connection = Connection(channel, answerer, await negotiate(channel, handshake=handshake))
                await connection.begin()
        except TimeoutError:
            raise StartTimeoutError(f"It did not answer within {server.start_seconds:g} s (MCP_TIMEOUT).") from None
        take(connection)
        await channel.until_lost()


async def _channel_to(server: Server, answerer: Answerer, process: ServerProcess | None) -> Channel:
    if process:
        return Pipes(server, answerer, process)
    if server.config.type == "sdk":
        return Relayed(server, answerer)
    for name in ("httpx2", "httpcore2"):  # a tenth of a second, for which the screen need not stand still
        await asyncio.to_thread(import_module, name)
    from treadle.features.mcp.client.remote import EventStream, StreamableHttp

    return (EventStream if server.config.type == "sse" else StreamableHttp)(server, answerer)


class Connection:
    def __init__(self, channel: Channel, answerer: Answerer, hello: Hello) -> None:
        self._server, self._channel, self._answerer, self._hello = channel.server, channel, answerer, hello
        self._is_stateless = channel.version == STATELESS

    async def begin(self) -> None:
        server, can = self._server, self._hello.capabilities
        server.about = self._hello.about
        features = {"tools": can.tools, "prompts": can.prompts, "resources": can.resources}
        changing = {f"{kind}ListChanged": True for kind, one in features.items() if one and one.list_changed}
        if self._is_stateless and changing and self._channel.is_two_way:
            await self._listen(changing)
        if not self._is_stateless and can.logging is not None and self._channel.is_two_way:
            self._channel.spawn(self._try("logging/setLevel", {"level": LOG_LEVEL}))
        await self._read_lists()
        self._channel.spawn(self._follow_lists())
        server.updated |= server.followed  # nobody has watched them meanwhile
        server.followed.clear()

    async def call_tool(self, name: str, arguments: Json, active_call: ActiveCall) -> Json:
        def show(news: Json) -> None:
            if isinstance(progress := news.get("progress"), int | float):
                total = news["total"] if isinstance(news.get("total"), int | float) else None
                active_call.progress(progress, total, str(news.get("message") or ""))

        try:
            return repairs.tool_result(await self._request("tools/call", {"name": name, "arguments": arguments}, show))
        except RpcError as error:
            if error.code == HEADER_MISMATCH:  # the sign that its schema has changed unannounced
                known = self._server.offer
                await self._read_lists()
                if self._server.offer != known:
                    raise ToolError(JUST_CHANGED) from None
            raise

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> Json:
        return repairs.prompt_result(await self._request("prompts/get", {"name": name, "arguments": arguments}))

    async def read_resource(self, uri: str) -> Json:
        result = repairs.resource_result(await self._request("resources/read", {"uri": uri}))
        followed, resources = self._server.followed, self._hello.capabilities.resources
        self._server.updated.discard(uri)
        can_follow = resources and resources.subscribe and self._channel.is_two_way
        if can_follow and uri not in followed and len(followed) < MOST_FOLLOWED:
            followed.add(uri)
            if self._is_stateless:
                await self._listen({"resourceSubscriptions": [uri]})
            else:
                await self._try("resources/subscribe", {"uri": uri})
        return result

    async def _request(self, method: str, params: Json, watch: Callable[[Json], None] | None = None) -> Json:
        """A stateless server sends no requests. It says what it lacks, and is asked again with that."""
        more: Json = {}
        for _ in range(MOST_ROUNDS + 1):
            result = await self._channel.request(method, params | more, watch)
            if result.get("resultType") != "input_required":
                return result
            lacking = read_as(_InputRequired, result)
            more = {} if lacking.request_state is None else {"requestState": lacking.request_state}
            if lacking.input_requests:
                more["inputResponses"] = {key: await self._provide(one) for key, one in lacking.input_requests.items()}
            else:
                await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)
        raise ToolError(f"It still wanted more after {MOST_ROUNDS} rounds of questions.")

    async def _provide(self, wanted: _Wanted) -> Json:
        try:
            return await self._answerer.answer(Call(wanted.method, wanted.params or {}))
        except Exception as error:
            raise ToolError(f"It needs an answer to {wanted.method}, and got none. {describe(error)}") from None

    async def _try(self, method: str, params: Json) -> None:
        with suppress(TreadleError, TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_SUBSCRIBE):
                await self._channel.request(method, params)

    async def _read_lists(self) -> None:
        self._answerer.lists_changed.clear()
        self._server.take_offer(await offer_of(self._channel, self._hello))

    async def _follow_lists(self) -> None:
        while await self._answerer.lists_changed.wait():
            try:
                async with asyncio.timeout(self._server.start_seconds):  # wait_for can swallow a cancellation
                    await self._read_lists()
            except Exception as error:  # calls that are under way must not end for it
                self._server.write_log(f"Its lists could not be read again. {describe(error)}")
            await asyncio.sleep(_SECONDS_BETWEEN_LISTINGS)

    async def _listen(self, wanted: Json) -> None:
        """Returns once the server has agreed, so that no change after that is missed."""
        answered = asyncio.Event()

        async def keep_listening() -> None:
            try:
                while True:
                    with suppress(LostError):
                        await self._channel.request(
                            "subscriptions/listen", {"notifications": wanted}, lambda _: answered.set()
                        )
                    answered.set()
                    await asyncio.sleep(_SECONDS_BEFORE_LISTENING_AGAIN)
                    self._answerer.lists_changed.set()
            except TreadleError as error:
                self._server.write_log(f"It does not report changes. {error}")
                answered.set()

        self._channel.spawn(keep_listening())
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_SUBSCRIBE):
                await answered.wait()
