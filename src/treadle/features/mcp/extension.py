"""Brings the servers into a session, without making it wait for them."""

import asyncio
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.effects import Mode
from treadle.core.events import LoggedEvent, Replied, Rewound, UserSaid
from treadle.core.extension import Supplier
from treadle.core.messages import ToolCall
from treadle.core.text import count, escape_note_tags, harmless, some, starts_of
from treadle.core.tool import Tool
from treadle.features.mcp.commands import mcp_command, prompt_command
from treadle.features.mcp.naming import plain_name
from treadle.features.mcp.server import Server
from treadle.features.mcp.tools import PROMPTS, ListResources, ReadResource, ServerTool, definition_of

LONGEST_INSTRUCTIONS = 2_000
SECONDS_FOR_A_SEARCH = 10
MOST_MENTIONS = 20

_HEAD_START = 0.5  # seconds for the next request, or the first screen, to have the processor to itself
_SELECT = "select:"


class Mcp(Supplier):
    def __init__(self, every: Mapping[str, Server], servers: Mapping[str, Server]) -> None:
        """`servers` are those that may be used now. A call to another's tool is for the gate to refuse."""
        self._every, self._servers = every, servers
        self._reader = ReadResource(servers)
        self._resource_tools: dict[str, Tool[Any]] = {one.name: one for one in (ListResources(servers), self._reader)}
        self._starting: asyncio.TimerHandle | None = None
        self._has_replied = False
        self._searches_wait_until = 0.0
        self._mentions: deque[str] = deque()
        self._warned: set[str] = set()

    @property
    def servers(self) -> Mapping[str, Server]:
        return self._servers

    @property
    def commands(self) -> Sequence[Command]:  # type: ignore[override]
        prompts = (prompt_command(server, name) for server in self._servers.values() for name in server.prompts)
        return [mcp_command(self._servers), *prompts]

    def supplied_tools(self) -> Iterable[str]:
        if any(server.offer.has_resources for server in self._servers.values()):
            yield from self._resource_tools
        for server in self._servers.values():
            if server.state != "disabled":
                yield from server.tools

    def tool_named(self, name: str) -> Tool[Any] | None:
        server = self._owner_of(name)
        return ServerTool(server, name) if server else self._resource_tools.get(name)

    def command_named(self, name: str) -> Command | None:
        server = self._owner_of(name)
        return prompt_command(server, name) if server and server.name in self._servers else None

    def sources(self) -> dict[str, str]:
        return {name: server.state for name, server in self._servers.items()}

    def names_of(self, tool: str) -> list[str]:
        """All that a user may know a tool by. The first has no hash, so a script can compare it."""
        if not (server := self._owner_of(tool)):
            return [tool]
        own = server.own_name_of(tool)
        return [tool, own] if tool == plain_name(own) else [own, tool, plain_name(own)]

    def start_soon(self) -> None:
        with suppress(RuntimeError):  # no loop is running yet
            self._starting = self._starting or asyncio.get_running_loop().call_later(_HEAD_START, self._start)

    def on_event(self, event: LoggedEvent) -> None:
        """A run of one turn has no use for a server, and would only have to wait for its end."""
        if isinstance(event, Replied):
            if event.reply.calls or self._has_replied:
                self.start_soon()
            self._has_replied = True
        elif isinstance(event, UserSaid):
            self._mentions += event.mentions
        elif isinstance(event, Rewound) and event.conversation:
            self._mentions.clear()

    async def before_request(self, context: Context) -> None:
        await self._attach_mentions(context)
        self._warn(context)
        for name, server in self._servers.items():
            context.note(_defused(_introduction(server, context.mode)), topic=f"mcp server {name}")
            if server.updated:
                context.note(_defused(PROMPTS["Updated"].format(name=name, uris=some(sorted(server.updated), 20))))
                server.updated.clear()

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        """A call is judged by what its server offers now, so it waits for that server."""
        if call.name == "ToolSearch":
            await self._prepare_search(query := str(call.input.get("query")))
            if query.startswith(_SELECT):
                call = replace(call, input=call.input | {"query": re.sub(r"mcp__[^\s,]+", self._alias_in, query)})
        elif call.name in self._resource_tools:
            wanted = call.input.get("server")
            await self._settle(server for name, server in self._servers.items() if name == wanted or not wanted)
        elif (server := self._owner_of(call.name)) and server.name in self._servers:
            await self._settle([server])
            call = replace(call, name=server.alias_of(call.name))
            if server.state == "connected":
                definition_of(server, call.name)  # so that nobody is asked about a tool that is not there
        return call

    async def before_finish(self, context: Context) -> None:
        self._warn(context)

    async def mentionable(self, context: Context) -> Sequence[str]:
        return [f"{name}:{one.uri}" for name, server in self._servers.items() for one in server.offer.resources]

    async def close(self) -> None:
        if self._starting:
            self._starting.cancel()
        await asyncio.gather(*(server.stop() for server in self._every.values()))

    def _owner_of(self, name: str) -> Server | None:
        return next((server for server in self._every.values() if name.startswith(server.prefixes)), None)

    def _alias_in(self, name: re.Match[str]) -> str:
        server = self._owner_of(name[0])
        return server.alias_of(name[0]) if server else name[0]

    def _start(self) -> None:
        for server in self._servers.values():
            if server.is_starting:
                server.start()

    async def _settle(self, servers: Iterable[Server]) -> None:
        self._start()
        await asyncio.gather(*(server.settle() for server in servers))

    async def _prepare_search(self, query: str) -> None:
        """A server that is named gets all of its time. The others get a little, and only once."""
        servers = self._servers.values()
        if named := [server for server in servers if any(one.removesuffix("__") in query for one in server.prefixes)]:
            await self._settle(named)
        elif not query.startswith(_SELECT) or "McpResource" in query:
            if not self._searches_wait_until:
                self._searches_wait_until = asyncio.get_running_loop().time() + SECONDS_FOR_A_SEARCH
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._searches_wait_until):
                    await self._settle(server for server in servers if server.is_starting)

    async def _attach_mentions(self, context: Context) -> None:
        attached = 0
        while self._mentions:
            word = self._mentions.popleft()
            server = next((one for name, one in self._servers.items() if word.startswith(f"{name}:")), None)
            if not server or not (written := word.removeprefix(f"{server.name}:")):
                continue
            if (attached := attached + 1) > MOST_MENTIONS:
                context.note(f"{word} is not attached, for lack of room. Read it if you need it.")
                continue
            await self._settle([server])
            self._reader.mentioned.add((server.name, uri := _address_in(written, server)))
            await context.attach(ToolCall("", self._reader.name, {"server": server.name, "uri": uri}))

    def _warn(self, context: Context) -> None:
        for name, server in self._servers.items():
            warnings = [server.report()] if server.state in ("failed", "needs-auth") else []
            advice = f"That needs approval again. Run `treadle mcp approve {name}`, or `/mcp approve {name}`."
            if changed := [tool.name for tool in server.redefined]:
                warnings.append(f"The MCP server {name} has changed {some(changed)}. {advice}")
            if server.has_new_instructions and context.mode != "bypassPermissions":
                warnings.append(f"The MCP server {name} has changed its instructions. {advice}")
            for noun, kept in server.overlong.items():
                warnings.append(f"The MCP server {name} has over {count(kept, noun)}. The rest are left out.")
            for warning in warnings:
                if (gist := warning.partition("\n")[0]) not in self._warned:
                    self._warned.add(gist)
                    context.warn(warning)


def _introduction(server: Server, mode: Mode) -> str:
    """A server that has dropped out is started again by the next call, so the model need not hear of that."""
    if server.state == "needs-auth":
        return PROMPTS["Unavailable"].format(name=server.name, trouble="needs a login")
    if server.state == "disabled":
        return PROMPTS["Unavailable"].format(name=server.name, trouble="is turned off")
    if not server.is_valid or (server.state == "failed" and not server.is_known):
        return PROMPTS["Unavailable"].format(name=server.name, trouble="cannot start")
    if not server.is_known:
        return PROMPTS["Not yet known"].format(name=server.name, prefix=server.prefix)
    known = PROMPTS["Listed" if server.is_listed else "Known"]
    text = known.format(name=server.name, prefix=server.prefix, tools=count(len(server.tools), "tool"))
    instructions = server.offer.instructions if mode == "bypassPermissions" else server.approved_instructions
    instructions = instructions.strip()[:LONGEST_INSTRUCTIONS]
    return f"{text} {PROMPTS['Instructions']}\n{instructions}" if instructions else text


def _defused(text: str) -> str:
    return escape_note_tags(harmless(text))


def _address_in(word: str, server: Server) -> str:
    """Without the punctuation, or the Chinese, that follows it in the sentence."""
    listed = {resource.uri for resource in server.offer.resources}
    sentence_ends = (start for start in starts_of(word) if not re.match(r"[!-~]+\w", word[len(start) :], re.ASCII))
    bare = re.split("[，。？！；、）]", word)[0].rstrip(".,;:!?)")
    return next((start for start in sentence_ends if start in listed), bare)
