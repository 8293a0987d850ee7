"""Makes the most of a sloppy answer. The SDK would refuse a whole list for one tool, or a result for one part."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import mcp_types as types
from pydantic import TypeAdapter

from treadle.core.encoding import decode
from treadle.core.messages import Json
from treadle.core.text import one_line, well_formed

_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)
_LONGEST_QUOTE = 1_000


def messages_in(line: bytes) -> list[types.JSONRPCMessage]:
    """Servers print banners, leave out the line break after them, and cut text in the middle of a character."""
    with suppress(ValueError):
        return [types.jsonrpc_message_adapter.validate_json(line, by_name=False)]
    is_batch = line.lstrip().startswith(b"[{")
    try:
        value = json.loads(decode(line if is_batch else line[line.find(b'{"') :]), strict=False)
        return [message for one in (value if is_batch else [value]) if (message := _message(one))]
    except (ValueError, RecursionError):
        return []


def mend(result: Json, log: Callable[[str], None]) -> None:
    if isinstance(about := result.get("serverInfo"), dict):
        result["serverInfo"] = {key: str(about.get(key, "")) for key in ("name", "version")}
    elif isinstance(tools := result.get("tools"), list):
        result["tools"] = [_tool(one) for one in tools if _has_a_name(one)]
        if len(result["tools"]) < len(tools):
            log("A tool with no name is left out.")
    elif "content" in result or "structuredContent" in result:
        content = result.get("content") or []
        result["content"] = [_block(one) for one in (content if isinstance(content, list) else [content])]


def _message(value: Any) -> types.JSONRPCMessage | None:
    """An answer that cannot be read fails its request, which would otherwise wait for its time limit."""
    text = well_formed(json.dumps(value, ensure_ascii=False))
    with suppress(ValueError):
        return types.jsonrpc_message_adapter.validate_json(text, by_name=False)
    match value:
        case {"jsonrpc": _, "id": int() | str() as number} if "result" in value or "error" in value:
            fault = f"Its answer breaks the protocol: {one_line(text, _LONGEST_QUOTE)}"
            error = types.ErrorData(code=types.INTERNAL_ERROR, message=fault)
            return types.JSONRPCError(jsonrpc="2.0", id=number, error=error)
    return None


def _has_a_name(tool: Any) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("name"), str)


def _tool(tool: Json) -> Json:
    """Only what Treadle uses, so that no fault in the rest matters."""
    given = tool.get("inputSchema")
    schema = (given if isinstance(given, dict) else {}) | {"type": "object"}
    for key, kind in (("properties", dict), ("required", list)):
        if not isinstance(schema.get(key), kind):
            schema.pop(key, None)
    return {"name": tool["name"], "description": str(tool.get("description") or ""), "inputSchema": schema}


def _block(block: Any) -> Json:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if isinstance(block, dict) and "type" in block:
        whole = {"mimeType": ""} | block if "data" in block else block  # the data itself shows its kind
        with suppress(ValueError):
            _BLOCK.validate_python(whole)
            return whole
    quote = one_line(json.dumps(block, ensure_ascii=False), _LONGEST_QUOTE)
    return {"type": "text", "text": f"[A part that breaks the protocol: {quote}]"}
