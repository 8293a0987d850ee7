"""Requests in Chat Completions, as the many compatible servers speak it."""

import json
from typing import TYPE_CHECKING

from treadle.core.media import Kind
from treadle.core.messages import Json, Message, Reply, Request, Text, Thinking, ToolSpec, Turn
from treadle.core.protocols import Publish
from treadle.providers.wires.calls import result_text
from treadle.providers.wires.chat_stream import ChatReader
from treadle.providers.wires.conversation import Place
from treadle.providers.wires.wire import Reader, Wire

if TYPE_CHECKING:
    from treadle.providers.wires.attachments import File

_NO_REPLY = Reply("", (Text("(No reply.)"),))


class ChatWire(Wire):
    path = "/chat/completions"
    carries: tuple[Kind, ...] = ("image", "pdf", "audio", "video")

    def tool_definition(self, tool: ToolSpec) -> Json:
        function = {"name": tool.name, "description": tool.description, "parameters": self.schema_of(tool)}
        return {"type": "function", "function": function}

    def with_conversation(self, body: Json, request: Request) -> Json:
        system = [{"role": "system", "content": request.system}] if request.system.strip() else []
        settled, newest = self.conversation.items(request, self.options.values)
        return body | {"stream_options": {"include_usage": True}, "messages": [*system, *settled, *newest]}

    def reader(self, request: Request, publish: Publish) -> Reader:
        return ChatReader(self.name, publish)

    def message_items(self, message: Message, place: Place) -> list[Json]:
        if isinstance(message, Reply):
            has_content = message.calls or message.text.strip()
            return [self._assistant(message, is_carried=place.is_carried)] if has_content else []
        if place.before and place.before[-1]["role"] == "user":  # after a failed run; some templates insist on turns
            return [self._assistant(_NO_REPLY), *self._user(message)]
        return self._user(message)

    def _user(self, turn: Turn) -> list[Json]:
        """A result can hold only text, so its files follow as the user's."""
        messages: list[Json] = []
        parts: list[File | str] = []
        for result in turn.results:
            shown = self.attachment_parts(turn.attached_to(result)) if turn.attachments else []
            text = "\n".join([result_text(result), *(one for one in shown if isinstance(one, str))])
            messages.append({"role": "tool", "tool_call_id": result.call_id, "content": text})
            for file in (one for one in shown if not isinstance(one, str)):
                parts += [f"[From the result of your call: {file.name}]", file]
        parts += [*self.attachment_parts(turn.attached_to(None)), *turn.texts]
        words = [one for one in parts if isinstance(one, str)]
        content = "\n\n".join(words) if words == parts else [*map(self._part, parts)]
        return [*messages, {"role": "user", "content": content}] if parts else messages

    def _part(self, part: "File | str") -> Json:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        if part.kind == "audio":
            audio_format = part.media_type.removeprefix("audio/").replace("mpeg", "mp3")
            return {"type": "input_audio", "input_audio": {"data": part.base64, "format": audio_format}}
        if part.kind == "image" or self.profile.files_as_pictures:
            return {"type": "image_url", "image_url": {"url": part.url}}
        if part.kind == "video":
            return {"type": "video_url", "video_url": {"url": part.url}}
        return {"type": "file", "file": {"filename": part.filename, "file_data": part.url}}

    def _assistant(self, reply: Reply, *, is_carried: bool = False) -> Json:
        message: Json = {"role": "assistant", "content": reply.text}
        if self.profile.needs_reasoning:
            message["reasoning_content"] = ""
        own = reply.model == self.name
        if own:  # a thought's signature is the field that it came in
            message |= {one.signature: one.text for one in reply.blocks if isinstance(one, Thinking) and one.signature}
            if reply.extra and not (is_carried and self.profile.binds_thinking):
                message |= reply.extra
        for call in reply.calls:
            function = {"name": call.name, "arguments": json.dumps(call.input, ensure_ascii=False)}
            extra = (call.extra or {}) if own else self.profile.on_foreign_calls
            message.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function, **extra}
            )
        return message
