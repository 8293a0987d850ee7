"""Chat Completions, as the many compatible servers speak it."""

import json
from typing import Any

from treadle.core.errors import ModelError, TransientError
from treadle.core.events import CallDelta, TextDelta, ThinkingDelta
from treadle.core.messages import Block, Json, Reply, Request, Text, Thinking, ToolResult, Turn, Usage
from treadle.core.protocols import Publish
from treadle.providers.calls import finished_call
from treadle.providers.failures import stream_failure
from treadle.providers.pictures import picture_parts, words_of
from treadle.providers.profiles import Profile
from treadle.providers.streaming import Endpoint, Reader

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_NO_REPLY = Reply("", (Text("(No reply.)"),))


class ChatWire:
    def __init__(self, model_id: str, profile: Profile) -> None:
        self._profile = profile
        self._head = {"model": model_id, "stream": True, "stream_options": {"include_usage": True}, **profile.body}

    def address(self, endpoint: Endpoint) -> tuple[str, dict[str, str]]:
        headers = {"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
        return endpoint.url("/chat/completions"), headers

    def body(self, request: Request, model: str) -> Json:
        body = dict(self._head)
        if request.tools:
            body["tools"] = [
                {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.schema}}
                for t in request.tools
            ]
        messages: list[Json] = [{"role": "system", "content": request.system}] if request.system.strip() else []
        for message in request.messages:
            if isinstance(message, Reply):
                messages.append(self._assistant(message, own=message.model == model))
                continue
            if messages and messages[-1]["role"] == "user":  # after a failed run; some templates insist on turns
                messages.append(self._assistant(_NO_REPLY, own=False))
            messages += _user(message, self._profile)
        return body | {"messages": messages}

    def _assistant(self, reply: Reply, *, own: bool) -> Json:
        message: Json = {"role": "assistant", "content": reply.text, **self._profile.on_every_reply}
        if own:  # a thought's signature is the field that it came in
            message |= {block.signature: block.text for block in reply.blocks if isinstance(block, Thinking)}
        for call in reply.calls:
            function = {"name": call.name, "arguments": json.dumps(call.input, ensure_ascii=False)}
            extra = (call.extra or {}) if own else self._profile.on_foreign_calls
            message.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function, **extra}
            )
        return message

    def reader(self, request: Request, model: str, publish: Publish) -> Reader:
        return ChatReader(model, publish)


def _user(turn: Turn, profile: Profile) -> list[Json]:
    messages = [{"role": "tool", "tool_call_id": r.call_id, "content": result_text(r)} for r in turn.results]
    if turn.pictures and profile.sees_pictures:
        content = [*picture_parts(turn, profile, _image), {"type": "text", "text": "\n\n".join(turn.texts)}]
        return [*messages, {"role": "user", "content": content}]
    return [*messages, {"role": "user", "content": "\n\n".join(words_of(turn))}] if turn.texts else messages


def _image(media_type: str, data: str) -> Json:
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}


def result_text(result: ToolResult) -> str:
    """This wire has no flag for a failure, so the text says it."""
    return f"Error: {result.text}" if result.is_error else result.text


class _Draft:
    """A call whose pieces are still arriving."""

    def __init__(self, index: Any) -> None:
        self.index = index
        self.id = self.name = ""
        self.pieces: list[str] = []
        self.extra: Json = {}

    def goes_on_with(self, call_id: str, name: str, has_arguments: bool) -> bool:
        if call_id and self.id and call_id != self.id:
            return False
        if not (name and self.name):
            return True
        # A name starts a new call, except where a server repeats it with every piece.
        return name == self.name and not (self._is_complete() and (has_arguments or not call_id))

    def _is_complete(self) -> bool:
        raw = "".join(self.pieces).strip()
        return raw.endswith("}") and not finished_call("", "", raw).problem


class ChatReader:
    def __init__(self, model: str, publish: Publish) -> None:
        self.pieces, self.ended = 0, False
        self._model, self._publish = model, publish
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._drafts: list[_Draft] = []
        self._finish_reason = ""
        self._usage = Usage()

    def feed(self, data: str) -> None:
        if data.strip() == "[DONE]":
            self.ended = True
            return
        chunk = json.loads(data)
        if chunk.get("error"):
            raise stream_failure(chunk["error"])
        for choice in (chunk.get("choices") or [])[:1]:
            self._add(choice.get("delta") or {})
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            self._count(choice.get("usage"))  # where Kimi puts it
        self._count(chunk.get("usage"))

    def reply(self) -> Reply | None:
        lacks_arguments = self._drafts and not self._drafts[-1].pieces
        if not self._finish_reason and (lacks_arguments or not self.ended):
            return None
        if self._finish_reason in ("content_filter", "sensitive"):
            raise ModelError("The provider's content filter stopped the reply. Reword the task.")
        if self._finish_reason in ("error", "network_error", "insufficient_system_resource"):
            raise TransientError(f"The provider broke off the reply ({self._finish_reason}).")
        cut = self._finish_reason == "length"
        blocks: list[Block] = []
        if self._reasoning_field:
            blocks.append(Thinking("".join(self._reasoning), self._reasoning_field))
        if self._text:
            blocks.append(Text("".join(self._text)))
        for draft in self._drafts:
            raw, last = "".join(draft.pieces), draft is self._drafts[-1]
            blocks.append(finished_call(draft.id, draft.name, raw, cut=cut and last, extra=draft.extra or None))
        return Reply(self._model, tuple(blocks), "length" if cut else "end", self._usage)

    def _add(self, delta: Json) -> None:
        for field in _REASONING_FIELDS:
            if isinstance(thought := delta.get(field), str) and self._reasoning_field in ("", field):
                self._reasoning_field = field
                self._reasoning.append(thought)
                if thought:
                    self.pieces += 1
                    self._publish(ThinkingDelta(thought))
        text = delta.get("content") or delta.get("refusal")
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text)
        if text:
            self.pieces += 1
            self._text.append(str(text))
            self._publish(TextDelta(str(text)))
        for piece in delta.get("tool_calls") or []:
            self.pieces += 1
            self._add_to_call(piece)

    def _add_to_call(self, piece: Json) -> None:
        """Servers leave out the index, repeat it, or send the id late or never."""
        function, index = piece.get("function") or {}, piece.get("index")
        call_id, name = str(piece.get("id") or ""), str(function.get("name") or "")
        at_index = [draft for draft in self._drafts if index in (None, draft.index)]
        with_id = [draft for draft in at_index if call_id and draft.id == call_id]
        draft = next(reversed(with_id or at_index), None)
        if draft is None or not draft.goes_on_with(call_id, name, bool(function.get("arguments"))):
            self._drafts.append(draft := _Draft(index))
        draft.id, draft.name = draft.id or call_id, draft.name or name
        if arguments := function.get("arguments"):
            draft.pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
            self._publish(CallDelta(draft.name, draft.pieces[-1]))
        if "extra_content" in piece:  # Gemini's thought signature
            draft.extra["extra_content"] = piece["extra_content"]

    def _count(self, usage: Json | None) -> None:
        if usage:
            details = usage.get("prompt_tokens_details") or {}
            cached = int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0)
            prompt, completion = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
            self._usage = Usage(max(prompt - cached, 0), completion, cached)
