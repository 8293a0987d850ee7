"""Requests in Chat Completions, as the many compatible servers speak it."""

import json

from treadle.core.messages import Json, Reply, Request, Text, Thinking, ToolSpec, Turn
from treadle.core.protocols import Publish
from treadle.providers.wires.calls import result_text
from treadle.providers.wires.chat_stream import ChatReader
from treadle.providers.wires.pictures import picture_parts, words_of
from treadle.providers.wires.wire import Reader, Wire

_NO_REPLY = Reply("", (Text("(No reply.)"),))


class ChatWire(Wire):
    path = "/chat/completions"

    def tool(self, tool: ToolSpec) -> Json:
        function = {"name": tool.name, "description": tool.description, "parameters": self.schema_of(tool)}
        return {"type": "function", "function": function}

    def completed(self, body: Json, request: Request) -> Json:
        return body | {"stream_options": {"include_usage": True}, "messages": self.messages(request)}

    def reader(self, request: Request, publish: Publish) -> Reader:
        return ChatReader(self.name, publish)

    def messages(self, request: Request) -> list[Json]:
        messages: list[Json] = [{"role": "system", "content": request.system}] if request.system.strip() else []
        for position, message in enumerate(request.messages):
            if isinstance(message, Turn):
                if messages and messages[-1]["role"] == "user":  # after a failed run; some templates insist on turns
                    messages.append(self._assistant(_NO_REPLY))
                messages += self._user(message)
            elif message.calls or message.text.strip():
                messages.append(self._assistant(message, is_carried=position < request.carried))
        return messages

    def _user(self, turn: Turn) -> list[Json]:
        messages: list[Json] = [
            {"role": "tool", "tool_call_id": one.call_id, "content": result_text(one)} for one in turn.results
        ]
        if turn.pictures and "image" in self.profile.takes:
            content = [*picture_parts(turn, self.profile, _image, _text), _text("\n\n".join(turn.texts))]
            return [*messages, {"role": "user", "content": content}]
        return [*messages, {"role": "user", "content": "\n\n".join(words_of(turn))}] if turn.texts else messages

    def _assistant(self, reply: Reply, *, is_carried: bool = False) -> Json:
        message: Json = {"role": "assistant", "content": reply.text}
        if self.profile.needs_reasoning:
            message["reasoning_content"] = ""
        if own := reply.model == self.name:  # a thought's signature is the field that it came in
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


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(media_type: str, data: str) -> Json:
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}
