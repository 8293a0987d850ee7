"""Requests to OpenAI's Responses API. Nothing is stored there, so each request replays every item."""

import json
import zlib
from typing import TYPE_CHECKING

from treadle.core.messages import Json, Message, Opaque, Reply, Request, Text, ToolCall, ToolSpec, Turn
from treadle.core.protocols import Publish
from treadle.providers.wires.calls import result_text
from treadle.providers.wires.conversation import Place
from treadle.providers.wires.responses_stream import FREEFORM, ResponsesReader
from treadle.providers.wires.wire import Reader, Wire

if TYPE_CHECKING:
    from treadle.providers.wires.attachments import File

_LONGEST_CALL_ID = 64


class ResponsesWire(Wire):
    path = "/responses"
    counting_path = "/responses/input_tokens"
    counted_fields = ("model", "input", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "text")

    def tool_definition(self, tool: ToolSpec) -> Json:
        named = {"name": tool.name, "description": tool.description}
        if tool.name in self.profile.freeform_tools:
            return {"type": "custom", **named}
        return {"type": "function", **named, "parameters": self.schema_of(tool), "strict": False}

    def with_conversation(self, body: Json, request: Request) -> Json:
        # Not as `instructions`, which the newest models put after the input, where no cache holds it.
        system = [_message("developer", [_part(request.system)])] if request.system.strip() else []
        settled, newest = self.conversation.items(request, self.options.values)
        choice = body.get("tool_choice")
        if isinstance(choice, dict) and choice.get("name") in self.profile.freeform_tools:
            body["tool_choice"] = choice | {"type": "custom"}
        return body | {"store": False, "input": [*system, *settled, *newest]}

    def reader(self, request: Request, publish: Publish) -> Reader:
        return ResponsesReader(self.name, publish, self.profile.freeform_tools)

    def message_items(self, message: Message, place: Place) -> list[Json]:
        if isinstance(message, Reply):
            return self._assistant(message)
        return self._user(message, {item["call_id"]: item["type"] for item in place.before if "call_id" in item})

    def _user(self, turn: Turn, kinds: dict[str, str]) -> list[Json]:
        items: list[Json] = []
        by_result, following = self.split_attachments(turn)
        for result, files in zip(turn.results, by_result, strict=True):
            call_id = _short(result.call_id)
            kind = f"{kinds.get(call_id, 'function_call')}_output"
            items.append({"type": kind, "call_id": call_id, "output": _output(result_text(result), files)})
        content = [*map(_part, (*following, *turn.texts))]
        return [*items, _message("user", content)] if content else items

    def _assistant(self, reply: Reply) -> list[Json]:
        """An item with an id is refused without the reasoning that led to it, so another model's have none."""
        own = reply.model == self.name
        items: list[Json] = []
        for block in reply.blocks:
            match block:
                case Text(text, _, extra) if text.strip():
                    part = {"type": "output_text", "text": text, "annotations": []}
                    said = _message("assistant", [part] if own and extra and "id" in extra else text)
                    items.append(said | extra if own and extra else said)
                case ToolCall():
                    items.append(self._call(block, (block.extra or {}) if own else {}))
                case Opaque(data) if own:
                    items.append(data)
        while items and items[-1].get("type") == "reasoning":  # it is refused without what it led to
            items.pop()
        return items

    def _call(self, call: ToolCall, extra: Json) -> Json:
        named = {"call_id": _short(call.id), "name": call.name}
        if extra.get("type") == FREEFORM:
            return {**extra, **named, "input": str(next(iter(call.input.values()), ""))}
        return {"type": "function_call", **extra, **named, "arguments": json.dumps(call.input, ensure_ascii=False)}


def _message(role: str, content: str | list[Json]) -> Json:
    return {"type": "message", "role": role, "content": content}


def _output(text: str, files: "list[File | str]") -> str | list[Json]:
    words = [one for one in files if isinstance(one, str)]
    return "\n".join([text, *words]) if words == files else [*map(_part, (text, *files))]


def _part(part: "File | str") -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.kind == "image":
        return {"type": "input_image", "image_url": part.url, "detail": "auto"}
    return {"type": "input_file", "filename": part.filename, "file_data": part.url}


def _short(call_id: str) -> str:
    """Other providers' ids can be longer than this API allows."""
    return call_id if len(call_id) <= _LONGEST_CALL_ID else f"{call_id[:50]}_{zlib.crc32(call_id.encode()):x}"
