"""The protocol's handlers, whichever the transport and the era."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import mcp_types as types
from mcp import MCPError

from treadle.app.language import choose_language
from treadle.core import threads
from treadle.core.errors import TreadleError, describe
from treadle.core.text import well_formed
from treadle.core.version import __version__
from treadle.frontends.mcp_server.agents import Agents, Client
from treadle.frontends.mcp_server.attending import Attendant, RequestContext
from treadle.frontends.mcp_server.listeners import AnnouncingServer, Listeners
from treadle.frontends.mcp_server.nesting import depth_of
from treadle.frontends.mcp_server.operations import Operations, Work
from treadle.frontends.mcp_server.prompts import Prompts
from treadle.frontends.mcp_server.resources import TEMPLATE, Resources
from treadle.frontends.mcp_server.results import failure
from treadle.frontends.mcp_server.session_pool import SessionPool
from treadle.frontends.mcp_server.tools import RUN, Tools
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.projects import AgentIn

CLIENT = "treadle.client"  # in the scope of an HTTP request

_INSTRUCTIONS = (
    "Treadle is a coding agent, here at work in {root}. Run hands it a whole task. "
    "Any other tool answers at once, with no model. The user's permission rules hold for all of them."
)

_Page = types.PaginatedRequestParams | None
_Retriable = types.CallToolRequestParams | types.GetPromptRequestParams


class Service:
    def __init__(self, root: Path, agent_in: AgentIn) -> None:
        self.agents = Agents(root, agent_in)
        self.operations = Operations(self.agents.settings.limits)
        self._pool = SessionPool(self.agents)
        self._tools = Tools(self.agents, self._pool, self.operations)
        self._prompts = Prompts(self.agents)
        self._listeners = Listeners(self.agents.settings.limits.streams_per_user)
        choose_language(self.agents.loaded.settings.language)
        self.server = AnnouncingServer(
            "treadle",
            version=__version__,
            title="Treadle",
            instructions=_INSTRUCTIONS.format(root=well_formed(str(root))),
            get_tool_input_schema=lambda _: None,  # no argument goes in a header, so a call need not list the tools
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read_resource,
            on_subscriptions_listen=self._listen,
        )

    async def check(self) -> None:
        """A wrong flag should stop the server now, and not fail each call."""
        await self._prompts.listed_for(Client(Caller(), depth_of()))

    async def close(self) -> None:
        await self.operations.close()
        await self._pool.close()
        self._listeners.close()

    async def _list_tools(self, context: RequestContext, _: _Page) -> types.ListToolsResult:
        with _as_protocol_errors(context):
            return types.ListToolsResult(tools=await self._tools.listed_for(_client_of(context)))

    async def _call_tool(self, context: RequestContext, params: types.CallToolRequestParams) -> Any:
        work = partial(self._tools.call, params.name, params.arguments or {})
        try:
            result = await self._carry_out(work, context, params, has_a_conversation=params.name == RUN)
        except Exception as error:
            return failure(_told(error, context))
        if params.name == RUN and isinstance(result, types.CallToolResult):
            await self._listeners.announce(result.structured_content["session_id"], _client_of(context).user, context)
        return result

    async def _list_prompts(self, context: RequestContext, _: _Page) -> types.ListPromptsResult:
        with _as_protocol_errors(context):
            return types.ListPromptsResult(prompts=await self._prompts.listed_for(_client_of(context)))

    async def _get_prompt(self, context: RequestContext, params: types.GetPromptRequestParams) -> Any:
        work = partial(self._prompts.get, params.name, params.arguments or {})
        with _as_protocol_errors(context):
            return await self._carry_out(work, context, params, has_a_conversation=False)

    async def _list_resources(self, context: RequestContext, page: _Page) -> Any:
        with _as_protocol_errors(context):
            return await threads.call(self._resources(context).page, page.cursor if page else None)

    async def _list_templates(self, context: RequestContext, _: _Page) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[TEMPLATE])

    async def _read_resource(self, context: RequestContext, params: types.ReadResourceRequestParams) -> Any:
        with _as_protocol_errors(context):
            return await threads.call(self._resources(context).read, params.uri)

    async def _listen(self, context: RequestContext, params: types.SubscriptionsListenRequestParams) -> Any:
        return await self._listeners.handler_for(_client_of(context).user)(context, params)

    async def _carry_out(
        self, work: Work, context: RequestContext, params: _Retriable, *, has_a_conversation: bool
    ) -> types.Result:
        """A retry starts nothing: it goes back to the operation, or to its result."""
        client, request = _client_of(context), _digest(context.method, params)
        if params.request_state is not None:
            operation = self.operations.find(client, request, params.request_state)
            responses = params.input_responses
            operation.take_token_of(client)
        elif params.input_responses:
            raise TreadleError("inputResponses need the requestState that came with the questions. Nothing was run.")
        else:
            operation, responses = self.operations.start(client, request, work), None
        return await Attendant(operation, context, has_a_conversation=has_a_conversation).attend(responses or {})

    def _resources(self, context: RequestContext) -> Resources:
        return Resources(self.agents.root, _client_of(context).user)


def _client_of(context: RequestContext) -> Client:
    """On stdio, it is whoever has started the server."""
    client: Client = Client(Caller(), depth_of()) if context.request is None else context.request.scope[CLIENT]
    return client


def _digest(method: str, params: _Retriable) -> str:
    return hashlib.sha256(
        json.dumps([method, params.name, params.arguments or {}], sort_keys=True).encode()
    ).hexdigest()


@contextmanager
def _as_protocol_errors(context: RequestContext) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        code = types.INVALID_PARAMS if isinstance(error, TreadleError) else types.INTERNAL_ERROR
        raise MCPError(code, well_formed(_told(error, context))) from None


def _told(error: Exception, context: RequestContext) -> str:
    """An error that nobody expected may name the server's files or another user's data, so a team does not see it."""
    if isinstance(error, TreadleError) or not _client_of(context).caller.identity:
        return describe(error)
    logging.getLogger("treadle").error("%s failed: %s", context.method, describe(error))
    return "The server has failed at this. Its log says why."
