"""Any model's reply as it is written, in the events of Anthropic's streams."""

import json
import uuid
from collections.abc import Iterator

from treadle.core.events import Event, RequestSent, Result, Retrying, TextDelta, ThinkingDelta
from treadle.core.messages import Json


class Partials:
    """A call comes whole at the reply's end, since only then is its id settled."""

    def __init__(self) -> None:
        self._model = ""
        self._message_id = ""  # of the one that is open
        self._kinds: list[str] = []  # of its blocks so far

    def lines(self, event: Event, message: Json | None) -> list[Json]:
        """`message` is the whole reply, if that is the event. It is given the id that its stream had."""
        events = self._finish(message) if message else self._take(event)
        return [{"type": "stream_event", "event": one, "parent_tool_use_id": None} for one in events]

    def _take(self, event: Event) -> Iterator[Json]:
        match event:
            case TextDelta(text):
                yield from self._words("text", text)
            case ThinkingDelta(text):
                yield from self._words("thinking", text)
            case RequestSent() | Retrying() | Result():
                if self._message_id:  # it broke off
                    yield from self._close(None, {"output_tokens": 0})
                self._model = event.model if isinstance(event, RequestSent) else self._model

    def _finish(self, message: Json) -> Iterator[Json]:
        yield from self._open()
        message["id"], streamed = self._message_id, set(self._kinds)
        for block in message["content"]:
            if (kind := block["type"]) == "tool_use":
                yield from self._begin(block | {"input": {}})
                arguments = json.dumps(block["input"], ensure_ascii=False)
                yield self._delta({"type": "input_json_delta", "partial_json": arguments})
            elif kind not in streamed:
                yield from self._words(kind, block[kind])
        yield from self._close(message["stop_reason"], message["usage"])

    def _words(self, kind: str, text: str) -> Iterator[Json]:
        yield from self._open()
        if self._kinds[-1:] != [kind]:
            yield from self._begin({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))
        yield self._delta({"type": f"{kind}_delta", kind: text})

    def _open(self) -> Iterator[Json]:
        if not self._message_id:
            self._message_id = f"msg_{uuid.uuid4().hex}"
            head = {"id": self._message_id, "type": "message", "role": "assistant", "model": self._model}
            rest: Json = {"content": [], "stop_reason": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
            yield {"type": "message_start", "message": head | rest}

    def _begin(self, block: Json) -> Iterator[Json]:
        yield from self._end_block()
        yield {"type": "content_block_start", "index": len(self._kinds), "content_block": block}
        self._kinds.append(block["type"])

    def _delta(self, delta: Json) -> Json:
        return {"type": "content_block_delta", "index": len(self._kinds) - 1, "delta": delta}

    def _end_block(self) -> Iterator[Json]:
        if self._kinds:
            yield {"type": "content_block_stop", "index": len(self._kinds) - 1}

    def _close(self, stop_reason: str | None, usage: Json) -> Iterator[Json]:
        yield from self._end_block()
        yield {"type": "message_delta", "delta": {"stop_reason": stop_reason, "stop_sequence": None}, "usage": usage}
        yield {"type": "message_stop"}
        self._message_id, self._kinds = "", []
