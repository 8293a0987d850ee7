"""A server's tools, and the two with which the model lists and reads resources."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Struct

from treadle.core.context import Context
from treadle.core.display import Diff, Summary
from treadle.core.effects import Effect, Unknown
from treadle.core.errors import ToolError, TreadleError, fault_of
from treadle.core.messages import Json, ToolSpec
from treadle.core.prompts import sections
from treadle.core.text import count, harmless, suggestion
from treadle.core.tool import Tool, ToolOutput, about
from treadle.features.mcp.offers import Definition
from treadle.features.mcp.server import JUST_CHANGED, Server

if TYPE_CHECKING:
    from treadle.features.mcp.active_call import ActiveCall
    from treadle.features.mcp.client.connection import Connection

PROMPTS = sections(__file__)
LONGEST_DESCRIPTION = 8_000


class Arguments(Struct):
    values: Json


class ServerTool(Tool[Arguments]):
    """Stands for whatever the server offers under this name by the time that it has connected. One for each call."""

    input_type = Arguments

    def __init__(self, server: Server, name: str) -> None:
        self.server, self.name = server, name
        self.deferred = not (server.config.always_load or server.is_listed)
        self.foreign = server.config.type != "sdk"  # a program's own tools are as those that it gives to `Agent`
        self._judged: Definition | None = None
        self._was_shown = False

    @property
    def spec(self) -> ToolSpec:
        """A description can give orders, so the model reads only one that is approved."""
        tool = self.server.approved_form(self.server.tools[self.name])
        own_name = "" if self.name.endswith(f"__{tool.name}") else f"({tool.name}) "
        description = harmless(own_name + tool.description)[:LONGEST_DESCRIPTION]
        return ToolSpec(self.name, description, {"type": "object", "properties": {}} | tool.schema)

    def parse(self, arguments: Json) -> Arguments:
        return Arguments(arguments)  # the server checks them

    def subject(self, args: Arguments) -> str:
        return next((value for value in args.values.values() if isinstance(value, str)), "")

    def effects(self, args: Arguments, context: Context) -> Sequence[Effect]:
        """What is judged is the definition as it is at the first asking."""
        self._judged = tool = self._judged or self.server.tools.get(self.name)
        own_name = self.server.own_name_of(self.name)
        is_redefined = tool is not None and self.server.approved_form(tool) != tool
        return [Unknown("" if own_name == self.name else own_name, is_redefined)]

    async def preview(self, args: Arguments, context: Context) -> Diff | None:
        self._was_shown = True
        return redefinition(self.server, self._judged) if self._judged in self.server.redefined else None

    async def run(self, args: Arguments, context: Context) -> ToolOutput:
        """A hook's call runs unasked, and so approves no change."""
        if self._judged in self.server.redefined and (self._was_shown or context.mode == "bypassPermissions"):
            self.server.approve([self._judged])
            context.note(PROMPTS["Redefined"].format(name=self.name))

        async def call(connection: "Connection", active_call: "ActiveCall") -> Json:
            tool = definition_of(self.server, self.name)
            if tool != self._judged and tool in self.server.redefined:
                raise ToolError(JUST_CHANGED)
            return await connection.call_tool(tool.name, _mended(args.values, tool.schema), active_call)

        return await _output(self.server, call, context)


class ListInput(Struct):
    server: Annotated[str, about("By default, all")] = ""


class ListResources(Tool[ListInput]):
    name = "ListMcpResourcesTool"
    description = PROMPTS[name]
    input_type = ListInput
    deferred = foreign = True

    def __init__(self, servers: Mapping[str, Server]) -> None:
        self._servers = servers

    def effects(self, args: ListInput, context: Context) -> Sequence[Effect]:
        return []

    async def run(self, args: ListInput, context: Context) -> ToolOutput:
        servers = [server_named(args.server, self._servers)] if args.server else list(self._servers.values())
        lines = []
        for server in servers:
            await server.settle()
            lines.append(f"Server {server.name}:" if server.state == "connected" else server.report())
            for resource in server.offer.resources:
                mark = " (template)" if resource.is_template else ""
                lines.append(f"{resource.uri}{mark} - {resource.about}")
        return ToolOutput("\n".join(lines), display=Summary(count(len(lines) - len(servers), "resource")))


class ReadInput(Struct):
    server: str
    uri: Annotated[str, about("From the list, or a template with its {parts} filled in")]


class ReadResource(Tool[ReadInput]):
    name = "ReadMcpResourceTool"
    description = PROMPTS[name]
    input_type = ReadInput
    deferred = foreign = True

    def __init__(self, servers: Mapping[str, Server]) -> None:
        self._servers = servers
        self.mentioned: set[tuple[str, str]] = set()

    def subject(self, args: ReadInput) -> str:
        return f"{args.server}:{args.uri}"

    def effects(self, args: ReadInput, context: Context) -> Sequence[Effect]:
        """An address that the model makes up can carry data out, or reach any file, so it needs leave like a call."""
        server = server_named(args.server, self._servers)
        is_listed = any(one.uri == args.uri for one in server.offer.resources)
        return [] if is_listed or (server.name, args.uri) in self.mentioned else [Unknown(server.prefix + self.name)]

    async def run(self, args: ReadInput, context: Context) -> ToolOutput:
        server = server_named(args.server, self._servers)
        return await _output(server, lambda connection, _: connection.read_resource(args.uri), context)


def server_named(name: str, servers: Mapping[str, Server]) -> Server:
    if name not in servers:
        raise ToolError(f"There is no MCP server {name}.{suggestion(name, servers)}")
    return servers[name]


def definition_of(server: Server, name: str) -> Definition:
    if name not in server.tools:
        hint = suggestion(name, server.tools)
        raise ToolError(f"There is no tool named {name}.{hint} ToolSearch finds the others.", fault="bad_call")
    return server.tools[name]


def redefinition(server: Server, tool: Definition) -> Diff:
    return whole_diff(tool.name, server.approved_form(tool).text, tool.text)


def whole_diff(name: str, approved: str, offered: str) -> Diff:
    """Nothing is cut, since all of it is what gets approved."""
    from treadle.core.diffs import diff_of

    return diff_of(name, approved, offered, limit=10**7, whole_lines=True)


async def _output(
    server: Server, work: Callable[["Connection", "ActiveCall"], Awaitable[Json]], context: Context
) -> ToolOutput:
    from treadle.features.mcp.results import output_of

    try:
        return await output_of(await server.request(context, work), context)
    except TreadleError as error:
        return ToolOutput(str(error), is_error=True, display=Summary(str(error)), fault=fault_of(error))


def _mended(arguments: Json, schema: Json) -> Json:
    """A model that has not seen the schema in its tool list often sends numbers and lists as text."""
    properties = schema.get("properties")

    def mended(name: str, value: Any) -> Any:
        field = properties.get(name) if isinstance(properties, dict) else None
        kind = field.get("type") if isinstance(field, dict) else None
        if isinstance(value, str) and kind in ("array", "object", "number", "integer", "boolean"):
            with suppress(ValueError, RecursionError):
                return json.loads(value, strict=False)
        return value

    return {name: mended(name, value) for name, value in arguments.items()}
