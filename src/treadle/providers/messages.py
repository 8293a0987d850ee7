"""Anthropic's Messages API."""

import json
import re
from collections import defaultdict

from msgspec.structs import replace

from treadle.core.errors import ContextFullError, ModelError
from treadle.core.events import CallDelta, TextDelta, ThinkingDelta
from treadle.core.messages import Block, Json, Opaque, Reply, Request, Text, Thinking, ToolCall, Turn, Usage
from treadle.core.protocols import Publish
from treadle.providers.calls import finished_call
from treadle.providers.failures import stream_failure
from treadle.providers.pictures import picture_parts
from treadle.providers.profiles import Profile
from treadle.providers.streaming import Endpoint

_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
USAGE_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class MessagesWire:
    def __init__(self, model_id: str, profile: Profile) -> None:
        self._profile = profile
        self._head = {"model": model_id, "stream": True, **profile.body}

    def address(self, endpoint: Endpoint) -> tuple[str, dict[str, str]]:
        headers = {"anthropic-version": "2023-06-01"}
        if endpoint.key_variable.endswith("_AUTH_TOKEN"):
            headers["authorization"] = f"Bearer {endpoint.key}"
        elif endpoint.key:
            headers["x-api-key"] = endpoint.key
        return endpoint.url("/v1/messages"), headers

    def body(self, request: Request, model: str) -> Json:
        body, mark = dict(self._head), {} if request.is_aside else _CACHE_MARK
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
                for tool in request.tools
            ]
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, **mark}]
        first_signed = request.carried if self._profile.binds_thinking else 0
        messages = [
            _user(message, self._profile)
            if isinstance(message, Turn)
            else _assistant(message, own=message.model == model and position >= first_signed)
            for position, message in enumerate(request.messages)
        ]
        # The newest turn is written to the cache. The one before is marked too, as a mark looks back only 20 blocks.
        for message in [message for message in messages[-4:] if message["role"] == "user"][-2:]:
            message["content"][-1] |= mark
        return body | {"messages": messages}

    def reader(self, request: Request, model: str, publish: Publish) -> "MessagesReader":
        return MessagesReader(model, publish)


def _user(turn: Turn, profile: Profile) -> Json:
    content: list[Json] = []
    for result in turn.results:
        block: Json = {"type": "tool_result", "tool_use_id": _legal(result.call_id), "content": result.text}
        content.append(block | {"is_error": True} if result.is_error else block)
    if turn.pictures:
        content += picture_parts(turn, profile, _image)
    return {"role": "user", "content": content + [{"type": "text", "text": text} for text in turn.texts]}


def _image(media_type: str, data: str) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _assistant(reply: Reply, *, own: bool) -> Json:
    content: list[Json] = []
    for block in reply.blocks:
        match block:
            case Text(text) if text.strip():
                content.append({"type": "text", "text": text})
            case ToolCall(call_id, name, arguments):
                content.append({"type": "tool_use", "id": _legal(call_id), "name": _legal(name), "input": arguments})
            case Thinking(text, signature) if own:
                content.append({"type": "thinking", "thinking": text, "signature": signature})
            case Opaque(data) if own:
                content.append(data)
    return {"role": "assistant", "content": content}


_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


def _legal(name: str) -> str:
    """Other providers use ids such as `functions.Read:0`, which this API refuses."""
    return _ILLEGAL.sub(lambda match: f"_{ord(match[0]):x}", name)


class MessagesReader:
    def __init__(self, model: str, publish: Publish) -> None:
        self.pieces, self.ended = 0, False
        self._model, self._publish = model, publish
        self._openings: dict[int, Json] = {}
        self._parts: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage = dict.fromkeys(USAGE_FIELDS, 0)
        self._stop_reason = ""

    def feed(self, data: str) -> None:
        event = json.loads(data)
        match event.get("type"):
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._openings[event["index"]] = dict(event["content_block"])
            case "content_block_delta":
                self._add(event["index"], event["delta"])
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._count(event.get("usage"))
            case "message_stop":
                self.ended = True
            case "error":
                raise stream_failure(event.get("error"))

    def reply(self) -> Reply | None:
        if not self.ended:
            return None
        if self._stop_reason == "refusal":
            raise ModelError("The model declined to go on. Reword the task, or try another model.")
        if self._stop_reason == "model_context_window_exceeded":
            raise ContextFullError("The reply ran into the end of the model's context window.")
        cut = self._stop_reason == "max_tokens"
        blocks = tuple(self._block(index, cut and index == max(self._openings)) for index in sorted(self._openings))
        return Reply(self._model, blocks, "length" if cut else "end", Usage(*self._usage.values()))

    def _count(self, usage: Json | None) -> None:
        self._usage |= {name: int(usage[name]) for name in USAGE_FIELDS if usage and usage.get(name)}

    def _add(self, index: int, delta: Json) -> None:
        self.pieces += 1
        if (field := _DELTA_FIELDS.get(delta["type"])) and (piece := delta[field]):
            self._parts[index, field].append(str(piece))
            if field in ("text", "thinking"):
                self._publish(TextDelta(piece) if field == "text" else ThinkingDelta(piece))
            elif field == "partial_json":
                self._publish(CallDelta(str(self._openings.get(index, {}).get("name")), str(piece)))

    def _block(self, index: int, cut: bool) -> Block:
        opening = self._openings[index]

        def whole(field: str) -> str:
            return str(opening.get(field) or "") + "".join(self._parts[index, field])

        match opening.get("type"):
            case "text":
                return Text(whole("text"))
            case "thinking":
                return Thinking(whole("thinking"), whole("signature"))
            case "tool_use":
                raw = whole("partial_json") or (json.dumps(opening["input"]) if opening.get("input") else "")
                call = finished_call(whole("id"), whole("name"), raw, cut=cut)
                if self._stop_reason == "schema_enforcement_failed":
                    return replace(call, problem="Not run: the arguments broke the tool's schema. Send them again.")
                return call
        return Opaque(opening)
