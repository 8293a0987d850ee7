"""Reads a server's lists, page by page."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import Client
from mcp.shared.exceptions import MCPError
from mcp_types import METHOD_NOT_FOUND
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError

from treadle.core.text import one_line
from treadle.features.mcp.offers import MOST_LISTED, Definition, Offer, Prompt, Resource
from treadle.features.mcp.sdk.failures import explained

_SECONDS_FOR_EXTRAS = 5


async def offer_of(client: Client, log: Callable[[str], None]) -> Offer:
    """Only a failure to list the tools is a failure of the server."""
    can = client.server_capabilities

    async def listed(kind: str, fetch: Callable[..., Awaitable[Any]], *, is_optional: bool = True) -> list[Any]:
        items: list[Any] = []
        try:
            async with asyncio.timeout(_SECONDS_FOR_EXTRAS if is_optional else None):
                await _gather_pages(kind, fetch, items)
        except (MCPError, ValidationError, TimeoutError) as error:
            if not (isinstance(error, MCPError) and error.code == METHOD_NOT_FOUND):
                if not is_optional:
                    raise
                log(f"Its {kind} could not be listed. {explained(error)}")
        if len(items) > MOST_LISTED:
            log(f"Only its first {MOST_LISTED:,} {kind} are listed.")
        return items[:MOST_LISTED]

    # Some servers have tools, and declare nothing at all.
    has_tools = can.tools is not None or (can.prompts is None and can.resources is None)
    tools = await listed("tools", client.list_tools, is_optional=can.tools is None) if has_tools else []
    prompts = await listed("prompts", client.list_prompts) if can.prompts else []
    resources = await listed("resources", client.list_resources) if can.resources else []
    templates = await listed("resource_templates", client.list_resource_templates) if can.resources else []
    definitions = {one.name: Definition(one.name, one.description or "", one.input_schema) for one in tools}
    return Offer(
        tools=tuple(definitions.values()),
        prompts=tuple(map(_prompt, prompts)),
        resources=(
            *(Resource(one.uri, _about(one)) for one in resources),
            *(Resource(one.uri_template, _about(one), is_template=True) for one in templates),
        ),
        instructions=client.instructions or "",
        has_resources=can.resources is not None,
        needs_handshake=client.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS,
    )


async def _gather_pages(kind: str, fetch: Callable[..., Awaitable[Any]], items: list[Any]) -> None:
    cursor, seen = None, set[str | None]()
    while cursor not in seen and len(items) <= MOST_LISTED:
        seen.add(cursor)
        page = await fetch(cursor=cursor)
        items += getattr(page, kind)
        cursor = page.next_cursor or None


def _prompt(prompt: Any) -> Prompt:
    arguments = {one.name: bool(one.required) for one in prompt.arguments or ()}
    return Prompt(prompt.name, one_line(prompt.description or prompt.title or "", 200), arguments)


def _about(resource: Any) -> str:
    return one_line(": ".join(filter(None, (resource.name, resource.description))), 200)
