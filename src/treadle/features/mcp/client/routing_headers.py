"""Since 2026, parts of a request are repeated in its HTTP headers, so that a gateway can route it unread."""

import base64
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from treadle.core.messages import Json
from treadle.core.text import well_formed
from treadle.features.mcp.client.messages import Call
from treadle.features.mcp.offers import Definition

_MARK = "x-mcp-header"
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_HEADER_NAME = r"[\w!#$%&'*+.^`|~-]+"


def headers_for(request: Call, tools: Iterable[Definition]) -> dict[str, str]:
    headers = {"mcp-method": request.method}
    if key := _NAMED_BY.get(request.method):
        headers["mcp-name"] = _header_text(request.params[key])
    if request.method == "tools/call":
        schema = next((tool.schema for tool in tools if tool.name == request.params["name"]), {})
        for field, value in _marked(schema, request.params["arguments"]):
            if isinstance(value, str | int | float):
                headers[f"mcp-param-{field[_MARK]}"] = _header_text(value)
    return headers


def can_be_mirrored(schema: Json) -> bool:
    """A mark belongs on a plain property, and names a header of its own. The protocol bans any other tool."""
    fields = [field for field, _ in _marked(schema, None)]
    names = {
        name.lower()
        for field in fields
        if isinstance(name := field[_MARK], str) and re.fullmatch(_HEADER_NAME, name, re.ASCII)
        if field.get("type") in ("string", "integer", "boolean")
    }
    return len(names) == len(fields) == msgspec.json.encode(schema).count(f'"{_MARK}":"'.encode())


def _marked(schema: Json, value: Any) -> Iterator[tuple[Json, Any]]:
    """Each property that has the mark, with its part of `value`."""
    properties = schema.get("properties")
    for name, field in properties.items() if isinstance(properties, dict) else ():
        if isinstance(field, dict):
            part = value.get(name) if isinstance(value, dict) else None
            if _MARK in field:
                yield field, part
            yield from _marked(field, part)


def _header_text(value: str | float) -> str:
    text = str(value).lower() if isinstance(value, bool) else well_formed(str(value))
    looks_encoded = text.startswith("=?base64?") and text.endswith("?=")
    if text.isascii() and text.isprintable() and text == text.strip() and not looks_encoded:
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="
