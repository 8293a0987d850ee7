"""A live connection: requests go out, and the server's lists are kept up to date."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import mcp_types as types
from anyio.abc import TaskGroup
from mcp import Client
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import ResourceUpdated
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from treadle.core.messages import Json
from treadle.core.text import one_line
from treadle.core.version import __version__
from treadle.features.mcp.errands import Errand
from treadle.features.mcp.process import ServerProcess
from treadle.features.mcp.sdk.answering import Answerer
from treadle.features.mcp.sdk.failures import explained
from treadle.features.mcp.sdk.listing import offer_of
from treadle.features.mcp.sdk.transports import Watched, over_http, over_pipes
from treadle.features.mcp.server import Server, SilentError

MOST_FOLLOWED = 20

_SECONDS_TO_SUBSCRIBE = 2
_SECONDS_BETWEEN_LISTINGS = 0.2
_SECONDS_BEFORE_LISTENING_AGAIN = 2
_LIST_CHANGES = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
)


async def hold(
    server: Server, process: ServerProcess | None, take: Callable[["Connection"], None], *, handshake: bool
) -> None:
    """Connect, hand over the connection, and raise when it ends. With `handshake`, no newer protocol is tried."""
    refusals: list[str] = []
    transport = over_pipes(server, process) if process else over_http(server, refusals)
    watched = Watched(server.write_log)
    connection = Connection(server, watched.around(transport), refusals, handshake=handshake)
    deadline = asyncio.timeout(server.start_seconds)
    try:
        async with deadline, connection.client, anyio.create_task_group() as group:
            await connection.begin(group)
            deadline.reschedule(None)
            take(connection)
            group.start_soon(connection.follow_lists)
            await watched.until_lost()
    except Exception as error:
        if deadline.expired():
            raise SilentError(f"It did not answer within {server.start_seconds:g} s (MCP_TIMEOUT).") from None
        raise watched.loss or explained(error, refusals) from None


class Connection:
    """Implements `server.Connection`."""

    _group: TaskGroup

    def __init__(self, server: Server, transport: Any, refusals: list[str], *, handshake: bool) -> None:
        self._server, self._refusals = server, refusals
        self._lists_changed = asyncio.Event()
        answerer, can_ask = Answerer(server), server.means.can_ask
        self.client = Client(
            transport,
            mode="legacy" if handshake else "auto",
            client_info=types.Implementation(name="treadle", version=__version__),
            elicitation_callback=answerer.elicit if can_ask else None,
            sampling_callback=answerer.sample if can_ask else None,
            list_roots_callback=self._roots,
            message_handler=self._hear,
            log_level="info",
            cache=None,
            validate_tool_results=False,  # the call has run, and the model is better off seeing what came of it
        )

    async def begin(self, group: TaskGroup) -> None:
        self._group, can = group, self.client.server_capabilities
        if about := self.client.server_info:
            self._server.about = {"name": about.name, "version": about.version}
        changes = {
            f"{kind}_list_changed": bool(offered and offered.list_changed)
            for kind, offered in (("tools", can.tools), ("prompts", can.prompts), ("resources", can.resources))
        }
        if not self._is_old and any(changes.values()):
            await self._listen(changes)
        if self._is_old and can.logging is not None:
            group.start_soon(self._ask_for_logs)
        self._lists_changed.clear()
        self._server.take_offer(await offer_of(self.client, self._server.write_log))
        self._server.updated |= self._server.followed  # nobody has watched them meanwhile
        self._server.followed.clear()

    async def follow_lists(self) -> None:
        while await self._lists_changed.wait():
            self._lists_changed.clear()
            try:
                async with asyncio.timeout(self._server.start_seconds):
                    self._server.take_offer(await offer_of(self.client, self._server.write_log))
            except Exception as error:  # calls that are under way must not end for it
                self._server.write_log(f"Its lists could not be read again. {explained(error)}")
            await asyncio.sleep(_SECONDS_BETWEEN_LISTINGS)

    async def call_tool(self, name: str, arguments: Json, errand: Errand) -> Json:
        with self._explaining():
            return _plain(await self.client.call_tool(name, arguments, progress_callback=errand.progress))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> Json:
        with self._explaining():
            return _plain(await self.client.get_prompt(name, arguments))

    async def read_resource(self, uri: str) -> Json:
        with self._explaining():
            result = await self.client.read_resource(uri)
        followed, resources = self._server.followed, self.client.server_capabilities.resources
        self._server.updated.discard(uri)
        if resources and resources.subscribe and uri not in followed and len(followed) < MOST_FOLLOWED:
            followed.add(uri)
            await self._subscribe(uri)
        return _plain(result)

    @property
    def _is_old(self) -> bool:
        return self.client.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS

    async def _ask_for_logs(self) -> None:
        with suppress(Exception):
            await self.client.set_logging_level("info")

    async def _subscribe(self, uri: str) -> None:
        if not self._is_old:
            await self._listen({"resource_subscriptions": [uri]})
            return
        with suppress(MCPError, TimeoutError):
            await asyncio.wait_for(self.client.subscribe_resource(uri), _SECONDS_TO_SUBSCRIBE)

    async def _listen(self, wanted: Json) -> None:
        """Returns once the server has agreed, so that no change after that is missed."""
        answered = asyncio.Event()

        async def listen() -> None:
            with suppress(SubscriptionLost):
                async with self.client.listen(**wanted) as changes:
                    answered.set()
                    async for change in changes:
                        if isinstance(change, ResourceUpdated):
                            self._server.updated.add(change.uri)
                        else:
                            self._lists_changed.set()

        async def keep_listening() -> None:
            try:
                while True:
                    await listen()
                    await asyncio.sleep(_SECONDS_BEFORE_LISTENING_AGAIN)
                    self._lists_changed.set()
            except Exception as error:
                self._server.write_log(f"It does not report changes. {explained(error)}")
                answered.set()

        self._group.start_soon(keep_listening)
        with suppress(TimeoutError):
            await asyncio.wait_for(answered.wait(), _SECONDS_TO_SUBSCRIBE)

    async def _hear(self, message: object) -> None:
        if isinstance(message, _LIST_CHANGES):
            self._lists_changed.set()
        elif isinstance(message, types.ResourceUpdatedNotification):
            self._server.updated |= {message.params.uri} & self._server.followed
        elif isinstance(message, types.LoggingMessageNotification):
            self._server.write_log(f"{message.params.level}: {message.params.data}")
        elif isinstance(message, Exception):
            self._server.write_log(one_line(str(explained(message)), 300))

    async def _roots(self, context: object) -> types.ListRootsResult:
        folders = map(Path, self._server.means.folders)
        return types.ListRootsResult.model_validate({"roots": [{"uri": one.as_uri()} for one in folders]})

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise explained(error, self._refusals) from None


def _plain(result: types.Result) -> Json:
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)
