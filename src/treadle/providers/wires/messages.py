"""Requests to Anthropic's Messages API."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from treadle.core.messages import Json, Message, Opaque, Reply, Request, Text, Thinking, ToolCall, ToolSpec, Turn
from treadle.core.protocols import Publish
from treadle.providers.endpoint import Endpoint
from treadle.providers.wires.conversation import Place
from treadle.providers.wires.messages_stream import MessagesReader
from treadle.providers.wires.wire import Reader, Wire

if TYPE_CHECKING:
    from treadle.providers.wires.attachments import File

_CACHE_MARKS = {
    "5m": {"cache_control": {"type": "ephemeral"}},
    "1h": {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
}
_BLANK_THOUGHT = {"type": "thinking", "thinking": "", "signature": ""}
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


class MessagesWire(Wire):
    path = "/v1/messages"
    models_path = "/v1/models"
    counting_path = "/v1/messages/count_tokens"
    counted_fields = ("model", "system", "messages", "tools", "tool_choice", "thinking", "output_config")

    @classmethod
    def headers(cls, endpoint: Endpoint) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        is_token = endpoint.key_variable.endswith("_AUTH_TOKEN")
        if endpoint.key and (is_token or endpoint.is_bearer):
            headers |= endpoint.bearer_header
        if endpoint.key and not is_token:
            headers["x-api-key"] = endpoint.key
        return headers | dict(endpoint.headers)

    def tool_definition(self, tool: ToolSpec) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": self.schema_of(tool)}

    def with_conversation(self, body: Json, request: Request) -> Json:
        mark = {} if request.is_aside else _CACHE_MARKS.get(self.options.values.get("cache", ""), {})
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, **mark}]
        if self.options.server_tools and (container := self._unexpired_container(request.messages)):
            given = body.get("container")
            body["container"] = {"id": container} | given if isinstance(given, dict) else given or container
        settled, newest = self.conversation.items(request, self.options.values)
        newest = _without_orphans(newest)
        # The newest turn is written to the cache. The one before is marked too, as a mark looks back only 20 blocks.
        for message in [message for message in newest[-4:] if message["role"] == "user"][-2:]:
            message["content"][-1] |= mark
        return body | {"messages": [*settled, *newest]}

    def reader(self, request: Request, publish: Publish) -> Reader:
        return MessagesReader(self.name, publish)

    def message_items(self, message: Message, place: Place) -> list[Json]:
        if isinstance(message, Turn):
            role, content = "user", self._user(message)
        else:
            own = message.model == self.name and not (place.is_carried and self.profile.binds_thinking)
            role, content = "assistant", self._assistant(message, own)
        return [{"role": role, "content": content}] if content else []

    def may_change(self, message: Message) -> bool:
        blocks = message.blocks if isinstance(message, Reply) else ()
        return any(isinstance(block, Opaque) and _server_call_id(block.data) for block in blocks)

    def _user(self, turn: Turn) -> list[Json]:
        content: list[Json] = []
        by_result, following = self.split_attachments(turn)
        for result, files in zip(turn.results, by_result, strict=True):
            said = [*map(self._block, (result.text, *files))] if files else result.text
            block: Json = {"type": "tool_result", "tool_use_id": _escaped_id(result.call_id), "content": said}
            content.append(block | {"is_error": True} if result.is_error else block)
        return [*content, *map(self._block, (*following, *turn.texts))]

    def _block(self, part: "File | str") -> Json:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        source = {"type": "base64", "media_type": part.media_type, "data": part.base64}
        if part.kind == "image":
            return {"type": "image", "source": source}
        cited = {"citations": {"enabled": True}} if self.options.values.get("citations") else {}
        return {"type": "document", "source": source, "title": part.name or "document.pdf", **cited}

    def _assistant(self, reply: Reply, own: bool) -> list[Json]:
        content: list[Json] = []
        for block in reply.blocks:
            match block:
                case Text(text, _, extra) if text.strip():
                    content.append({"type": "text", "text": text, **(extra if own and extra else {})})
                case ToolCall(call_id, name, arguments, _, extra):
                    call = {
                        "type": "tool_use",
                        "id": _escaped_id(call_id),
                        "name": _escaped_id(name),
                        "input": arguments,
                    }
                    content.append(call | extra if own and extra else call)
                case Thinking(text, signature) if own:
                    content.append({"type": "thinking", "thinking": text, "signature": signature})
                case Opaque(data) if own:
                    content.append(data)
        if self.profile.needs_reasoning and reply.calls and content[0]["type"] != "thinking":
            content.insert(0, _BLANK_THOUGHT)
        return content

    def _unexpired_container(self, messages: Sequence[Message]) -> str:
        """So that the files which the provider's code has made are still there in the next step."""
        replies = (one for one in reversed(messages) if isinstance(one, Reply) and one.model == self.name)
        container: Json = next((reply.extra["container"] for reply in replies if reply.extra), {})
        return str(container["id"]) if container.get("expires_at", "") > datetime.now(UTC).isoformat() else ""


def _server_call_id(block: Json) -> str:
    """The id of a call that the provider ran itself, if the block is such a call or its result."""
    kind = str(block.get("type"))
    if kind == "tool_result":
        return ""
    return str(block.get("id" if kind.endswith("_tool_use") else "tool_use_id", ""))


def _without_orphans(messages: list[Json]) -> list[Json]:
    """Drops the provider's own calls that it would refuse: the user spoke before the result, or the call is gone."""
    orphans, waiting = set[str](), set[str]()
    for message in messages:
        for block in message["content"]:
            if message["role"] == "user" and block["type"] == "text":
                orphans |= waiting
                waiting.clear()
            elif (call := _server_call_id(block)) and "tool_use_id" not in block:
                waiting.add(call)
            elif call in waiting:
                waiting.remove(call)
            elif call:
                orphans.add(call)
    if not orphans:
        return messages
    kept = ((one, [block for block in one["content"] if _server_call_id(block) not in orphans]) for one in messages)
    return [message | {"content": content} for message, content in kept if content]


def _escaped_id(name: str) -> str:
    """Other providers use ids such as `functions.Read:0`, which this API refuses."""
    return _ILLEGAL.sub(lambda match: f"_{ord(match[0]):x}", name)
