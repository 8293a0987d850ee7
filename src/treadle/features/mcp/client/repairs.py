"""Puts a result into the shape that the protocol promises. A part that is wrong does not cost the rest."""

from typing import Any

import msgspec
from msgspec import Struct

from treadle.core.messages import Json
from treadle.features.mcp.client.messages import RpcError, quote, read_as


class _Part(Struct, rename="camel", omit_defaults=True, tag_field="type"):
    pass


class _Text(_Part, tag="text"):
    text: str


class _Image(_Part, tag="image"):
    data: str
    mime_type: str | None = None  # the data itself shows its kind


class _Audio(_Image, tag="audio"):
    pass


class _Link(_Part, tag="resource_link"):
    uri: str
    name: str | None = None
    description: str | None = None


class _Contents(Struct, rename="camel", omit_defaults=True):
    uri: str = ""
    mime_type: str | None = None
    text: str | None = None
    blob: str | None = None

    def __post_init__(self) -> None:
        if not self.uri or (self.text is None and self.blob is None):
            raise ValueError("A resource needs a uri, and text or a blob")


class _Embedded(_Part, tag="resource"):
    resource: _Contents


class _Turn(Struct):
    role: str
    content: Any


def tool_result(result: Json) -> Json:
    if not result.keys() & {"content", "structuredContent", "isError"} and result.keys() - {"_meta", "resultType"}:
        raise RpcError(f"Its answer breaks the protocol: {quote(result)}")
    content = result.get("content") or []
    mended = {
        "content": [_part(one) for one in (content if isinstance(content, list) else [content])],
        "isError": result.get("isError") in (True, "true"),
        "structuredContent": result.get("structuredContent"),
    }
    return {key: value for key, value in mended.items() if value is not None}


def resource_result(result: Json) -> Json:
    contents = read_as(list[Any], result.get("contents"))
    return {"content": [_part({"type": "resource", "resource": one}) for one in contents]}


def prompt_result(result: Json) -> Json:
    turns = read_as(list[_Turn], result.get("messages"))
    return {"messages": [{"role": turn.role, "content": _part(turn.content)} for turn in turns]}


def _part(part: Any) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    try:
        known: Json = msgspec.to_builtins(msgspec.convert(part, _Text | _Image | _Audio | _Link | _Embedded))
    except msgspec.ValidationError:
        return {"type": "text", "text": f"[A part that breaks the protocol: {quote(part)}]"}
    return known
