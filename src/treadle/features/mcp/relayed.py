"""A server inside the program that drives the session.

The relay carries only requests and their answers. That is too little to be worth the second that the MCP SDK takes to
import, which each of the program's queries would pay.
"""

import asyncio
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from treadle.core.errors import ToolError, TreadleError
from treadle.core.messages import Json
from treadle.core.text import one_line
from treadle.core.version import __version__
from treadle.features.mcp.errands import Errand
from treadle.features.mcp.means import Relay
from treadle.features.mcp.offers import MOST_LISTED, Definition, Offer, Prompt, Resource

T = TypeVar("T")

_PROTOCOL = "2025-11-25"
_NO_SUCH_METHOD = -32601
_SECONDS_TO_CANCEL = 0.5

_numbers = count(1)  # the server's side outlives a connection, and refuses a number that is in use


class _Hello(Struct, rename="camel"):
    capabilities: Json
    server_info: Json = {}
    instructions: str | None = None


class _Argument(Struct):
    name: str
    required: bool | None = None


class _Listed(Struct, rename="camel"):
    """A tool, a prompt, a resource or a template."""

    name: str
    description: str | None = None
    input_schema: Json = {}
    arguments: list[_Argument] | None = None
    uri: str = ""
    uri_template: str = ""

    @property
    def as_prompt(self) -> Prompt:
        arguments = {one.name: bool(one.required) for one in self.arguments or ()}
        return Prompt(self.name, one_line(self.description or "", 200), arguments)

    @property
    def as_resource(self) -> Resource:
        about = one_line(": ".join(filter(None, (self.name, self.description))), 200)
        return Resource(self.uri or self.uri_template, about, is_template=not self.uri)


class _NoSuchMethodError(ToolError):
    pass


class RelayedConnection:
    """Implements `server.Connection`."""

    def __init__(self, name: str, relay: Relay) -> None:
        self._name, self._relay = name, relay

    async def begin(self) -> tuple[Json, Offer]:
        """The server's name and version, and what it has."""
        client = {"name": "treadle", "version": __version__}
        answer = await self._request("initialize", protocolVersion=_PROTOCOL, capabilities={}, clientInfo=client)
        hello = _as(_Hello, answer)
        await self._notify("initialized")

        async def listed(capability: str, method: str, key: str) -> list[_Listed]:
            return await self._listed(method, key) if capability in hello.capabilities else []

        tools, prompts = (
            await listed("tools", "tools/list", "tools"),
            await listed("prompts", "prompts/list", "prompts"),
        )
        resources = await listed("resources", "resources/list", "resources")
        resources += await listed("resources", "resources/templates/list", "resourceTemplates")
        return hello.server_info, Offer(
            tools=tuple(Definition(one.name, one.description or "", one.input_schema) for one in tools),
            prompts=tuple(one.as_prompt for one in prompts),
            resources=tuple(one.as_resource for one in resources),
            instructions=hello.instructions or "",
            has_resources="resources" in hello.capabilities,
        )

    async def call_tool(self, name: str, arguments: Json, errand: Errand) -> Json:
        return await self._request("tools/call", name=name, arguments=arguments)

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> Json:
        return await self._request("prompts/get", name=name, arguments=arguments)

    async def read_resource(self, uri: str) -> Json:
        return await self._request("resources/read", uri=uri)

    async def _listed(self, method: str, key: str) -> list[_Listed]:
        items: list[_Listed] = []
        with suppress(_NoSuchMethodError):
            page = await self._request(method)
            while more := _as(list[_Listed], page.get(key, [])):
                items += more
                if len(items) >= MOST_LISTED or not page.get("nextCursor"):
                    break
                page = await self._request(method, cursor=page["nextCursor"])
        return items[:MOST_LISTED]

    async def _request(self, method: str, /, **params: Any) -> Json:
        message = {"jsonrpc": "2.0", "id": next(_numbers), "method": method, "params": params}
        try:
            answer = await self._relay(self._name, message)
        except asyncio.CancelledError:
            with suppress(TreadleError, TimeoutError):
                await asyncio.wait_for(self._notify("cancelled", requestId=message["id"]), _SECONDS_TO_CANCEL)
            raise
        match answer:
            case {"error": {"code": code, "message": text}}:
                kind = _NoSuchMethodError if code == _NO_SUCH_METHOD else ToolError
                raise kind(f"It answered with error {code}: {text}")
        return _as(Json, answer.get("result"))

    async def _notify(self, what: str, **params: Any) -> None:
        await self._relay(self._name, {"jsonrpc": "2.0", "method": f"notifications/{what}", "params": params})


def _as(kind: type[T], value: Any) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ToolError(f"Its answer breaks the protocol: {error}.") from None
