"""From what a server returns to what the model is shown."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.errors import TreadleError
from treadle.core.media import MOST_IN_A_REQUEST, ROOM_IN_A_REQUEST, Media, media_type_of
from treadle.core.messages import Json
from treadle.core.text import count, one_line
from treadle.core.tool import ToolOutput

MOST_MEDIA = MOST_IN_A_REQUEST // 4

_MOST_VALUES_COMPARED = 200
_LONGEST_WORD = 20
_BYTES_A_TOKEN = 1_000  # of audio, very roughly


async def output_of(result: Json, context: Context) -> ToolOutput:
    """`result` is that of a tool call, or of reading a resource."""
    blocks = result["content"]
    media: list[Media] = []
    texts = [await _shown(block, media, context) for block in blocks]
    if "structuredContent" in result and not _is_said(result["structuredContent"], blocks):
        texts.append(json.dumps(result["structuredContent"], ensure_ascii=False))
    text, is_error = "\n".join(texts), bool(result.get("isError"))
    summary = Summary(one_line(text, 500 if is_error else 200))
    return ToolOutput(text or "(no output)", is_error, summary, media=tuple(media))


def prompt_of(result: Json) -> str:
    messages = result["messages"]
    if all(message["role"] == "user" for message in messages):
        return "\n\n".join(_words(message["content"]) for message in messages)
    return "\n\n".join(f"{message['role']}: {_words(message['content'])}" for message in messages)


def _words(block: Json) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"uri": uri, "text": text}}:
            return f"[Resource {uri}]\n{text}"
        case {"type": "resource_link", "uri": uri}:
            about = ": ".join(filter(None, (block.get("name"), block.get("description"))))
            return f"[Link to the resource {uri}] {about}".strip()
    return f"[{block.get('resource', {}).get('uri') or block.get('type')}: not text, and left out.]"


async def _shown(block: Json, media: list[Media], context: Context) -> str:
    """A picture or a recording joins `media`. Any other binary data goes to a file."""
    resource = block.get("resource", {})
    if (encoded := block.get("data", resource.get("blob"))) is None:
        return _words(block)
    name = resource.get("uri") or block["type"]
    try:
        data = base64.b64decode(encoded.rpartition(",")[2] + "==")  # some send a data: address
    except ValueError:
        return f"[{name}: its data is not base64.]"
    media_type, fault = media_type_of(data), ""
    if len(media) < MOST_MEDIA:
        try:
            if one := await _as_media(data, media_type, name, ROOM_IN_A_REQUEST - sum(len(m.data) for m in media)):
                media.append(one)
                return f"[{name}: {media_type}, attached.]"
        except TreadleError as error:
            fault = f" {error}"
    if not media_type and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return f"[Resource {name}]\n{data.decode()}"
    path, blob = context.new_blob()
    with blob:
        blob.write(data)
    kind = media_type or block.get("mimeType") or resource.get("mimeType") or "binary data"
    return f"[{name}: {kind}, {count(len(data), 'byte')}, saved as {path}.{fault}]"


async def _as_media(data: bytes, media_type: str, name: str, room: int) -> Media | None:
    if media_type.startswith("image/"):
        from treadle.core.pictures import fitted

        picture = await threads.call(fitted, data)
        return Media(picture.data, picture.media_type, name) if len(picture.data) <= room else None
    if media_type.startswith("audio/") and len(data) <= room:
        return Media(data, media_type, name, tokens=len(data) // _BYTES_A_TOKEN + 1)
    return None


def _is_said(structured: Any, blocks: Sequence[Json]) -> bool:
    """Most servers repeat the structured result as text, and the model need not pay for both."""
    said = "\n".join(str(value) for value in _values(list(blocks)))

    def forms(value: Any) -> tuple[str, ...]:
        return str(value), json.dumps(value), json.dumps(value, ensure_ascii=False)

    values = list(_values(structured))
    sample = values[:: -(len(values) // _MOST_VALUES_COMPARED + 1)]  # from the end, which a summary leaves out first
    return bool(blocks) and all(any(_holds(said, form) for form in forms(value)) for value in sample)


def _holds(text: str, words: str) -> bool:
    """The 2 in 120 does not count."""
    if len(words) > _LONGEST_WORD:
        return words in text
    literal = re.escape(words)  # it comes first, which makes the search quick
    return re.search(rf"{literal}(?<!\w{literal})(?!\w)", text, re.ASCII) is not None


def _values(node: Any) -> Iterator[Any]:
    if isinstance(node, dict | list):
        for item in node.values() if isinstance(node, dict) else node:
            yield from _values(item)
    else:
        yield node
