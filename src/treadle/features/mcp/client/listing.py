"""Reads a server's lists, page by page. One item that is wrong does not cost the rest."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct

from treadle.core.messages import Json
from treadle.core.text import one_line
from treadle.features.mcp.client.channel import STATELESS, Channel
from treadle.features.mcp.client.messages import NO_SUCH_METHOD, RpcError, read_as
from treadle.features.mcp.client.negotiation import Feature, Hello
from treadle.features.mcp.client.routing_headers import can_be_mirrored
from treadle.features.mcp.offers import MOST_LISTED, Definition, Offer, Prompt, Resource
from treadle.features.mcp.server import SessionExpiredError

T = TypeVar("T")

_SECONDS_FOR_EXTRAS = 5
_MOST_PAGES = MOST_LISTED + 1


class _Argument(Struct):
    name: str
    required: bool | None = None


class _Prompt(Struct):
    name: str
    title: str | None = None
    description: str | None = None
    arguments: list[_Argument] | None = None


class _Resource(Struct, rename="camel"):
    uri: str = ""
    uri_template: str = ""
    name: str | None = None
    description: str | None = None


async def offer_of(channel: Channel, hello: Hello) -> Offer:
    """Only a failure to list the tools is a failure of the server."""
    can = hello.capabilities

    async def extras(kind: str, key: str, read: Callable[[Any], T], feature: Feature | None) -> list[T]:
        return await _listed(channel, kind, key, read, is_optional=True) if feature else []

    # Some servers have tools, and declare nothing at all.
    has_tools = can.tools or not (can.prompts or can.resources)
    read_tool = _mirrored_tool if channel.version == STATELESS and channel.server.config.url else _tool
    tools = await _listed(channel, "tools", "tools", read_tool, is_optional=not can.tools) if has_tools else []
    prompts, resources, templates = await asyncio.gather(
        extras("prompts", "prompts", _prompt, can.prompts),
        extras("resources", "resources", _resource, can.resources),
        extras("resources/templates", "resourceTemplates", _resource, can.resources),
    )
    return Offer(
        tools=tuple({tool.name: tool for tool in tools}.values()),
        prompts=tuple(prompts),
        resources=(*resources, *templates),
        instructions=hello.instructions or "",
        has_resources=can.resources is not None,
        needs_handshake=channel.version != STATELESS,
    )


async def _listed(channel: Channel, kind: str, key: str, read: Callable[[Any], T], *, is_optional: bool) -> list[T]:
    server = channel.server
    given: list[Any] = []
    try:
        async with asyncio.timeout(_SECONDS_FOR_EXTRAS if is_optional else None):
            await _gather_pages(channel, f"{kind}/list", key, given)
    except (RpcError, SessionExpiredError, TimeoutError) as error:
        if not (isinstance(error, RpcError) and error.code == NO_SUCH_METHOD):
            if not is_optional:
                raise
            server.write_log(f"Its {kind} could not be listed. {str(error) or 'It took too long.'}")
    noun = kind.rpartition("/")[2].removesuffix("s")
    if len(given) > MOST_LISTED:
        server.overlong[noun] = MOST_LISTED
    else:
        server.overlong.pop(noun, None)
    items = []
    for one in given[:MOST_LISTED]:
        try:
            items.append(read(one))
        except RpcError as error:
            server.write_log(f"One of its {kind} is left out. {error}")
    return items


async def _gather_pages(channel: Channel, method: str, key: str, items: list[Any]) -> None:
    cursor, seen = "", set[str]()
    while str(cursor) not in seen and len(items) <= MOST_LISTED and len(seen) < _MOST_PAGES:
        seen.add(str(cursor))
        page = await channel.request(method, {"cursor": cursor} if cursor else {})
        items += read_as(list[Any], page.get(key) or [])
        cursor = page.get("nextCursor") or ""


def _tool(tool: Any) -> Definition:
    """Only what Treadle uses, so that no fault in the rest matters."""
    if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
        raise RpcError("It is a tool with no name.")
    schema: Json = (given if isinstance(given := tool.get("inputSchema"), dict) else {}) | {"type": "object"}
    for key, kind in (("properties", dict), ("required", list)):
        if not isinstance(schema.get(key), kind):
            schema.pop(key, None)
    return Definition(tool["name"], str(tool.get("description") or ""), schema)


def _mirrored_tool(given: Any) -> Definition:
    if not can_be_mirrored((tool := _tool(given)).schema):
        raise RpcError(f"{tool.name} has an x-mcp-header that breaks the protocol.")
    return tool


def _prompt(given: Any) -> Prompt:
    prompt = read_as(_Prompt, given)
    arguments = {one.name: bool(one.required) for one in prompt.arguments or ()}
    return Prompt(prompt.name, one_line(prompt.description or prompt.title or "", 200), arguments)


def _resource(given: Any) -> Resource:
    resource = read_as(_Resource, given)
    if not (resource.uri or resource.uri_template):
        raise RpcError("It is a resource with no address.")
    about = one_line(": ".join(filter(None, (resource.name, resource.description))), 200)
    return Resource(resource.uri or resource.uri_template, about, is_template=not resource.uri)
