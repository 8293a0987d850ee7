"""Reads a stream of Chat Completions, in any of its dialects."""

import json
from collections.abc import Iterator
from typing import Any, Literal

from treadle.core.errors import ContextFullError, ModelError, TransientError
from treadle.core.events import CallDelta, TextDelta, ThinkingDelta
from treadle.core.json_values import parse_json
from treadle.core.messages import Block, Citation, Json, Reply, Text, Thinking, Usage
from treadle.core.protocols import Publish
from treadle.providers.failures import stream_failure
from treadle.providers.prices import Extras
from treadle.providers.wires.calls import finished_call, token_count

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_FILTERED = ("content_filter", "sensitive")
_BROKEN_OFF = ("error", "network_error", "insufficient_system_resource", "abort", "malformed_function_call")
_THINK, _THINK_END = "<think>", "</think>"


class _PartialCall:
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


class _Content:
    """Parts the thought from the answer, where a server leaves it at the start of the text between tags."""

    def __init__(self, publish: Publish) -> None:
        self.thought: list[str] = []
        self.text: list[str] = []
        self._publish = publish
        self._held = ""  # what may yet turn out to be a part of a tag
        self._state: Literal["undecided", "thought", "text"] = "undecided"

    def add(self, piece: str) -> None:
        self._held += piece
        if self._state == "undecided":
            start = self._held.lstrip()
            if _THINK.startswith(start):
                return
            if start.startswith(_THINK):
                self._state = "thought"
                self._held = start.removeprefix(_THINK)
            else:
                self._state = "text"
        if self._state == "thought" and _THINK_END in self._held:
            self._held, _, answer = self._held.partition(_THINK_END)
            self.flush()
            self._state = "text"
            self._held = answer
        self.flush(keep=len(_THINK_END) if self._state == "thought" else 0)

    def flush(self, keep: int = 0) -> None:
        end = max(len(self._held) - keep, 0)
        piece, self._held = self._held[:end], self._held[end:]
        if not piece:
            return
        if self._state == "thought":
            self.thought.append(piece)
            self._publish(ThinkingDelta(piece))
        else:
            self.text.append(piece)
            self._publish(TextDelta(piece))


class ChatReader:
    def __init__(self, model: str, publish: Publish) -> None:
        self.pieces, self.ended = 0, False
        self.usage, self.extras = Usage(cost_usd=None), Extras()
        self._model, self._publish = model, publish
        self._content = _Content(publish)
        self._citations: list[Citation] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._extra: Json = {}
        self._calls: list[_PartialCall] = []
        self._finish_reason = ""

    def feed(self, data: str) -> None:
        if data.strip() == "[DONE]":
            self.ended = True
            return
        self.take(parse_json(data))

    def take(self, chunk: Json) -> None:
        if chunk.get("error"):
            raise stream_failure(chunk["error"])
        for choice in (chunk.get("choices") or [])[:1]:
            self._add(choice.get("delta") or {})
            self._finish_reason = str(choice.get("finish_reason") or self._finish_reason).lower()
            self._read_usage(choice.get("usage"))  # where Kimi puts it
        self._read_usage(chunk.get("usage"))
        if tier := chunk.get("service_tier"):
            self.extras = Extras(service_tier=str(tier))

    def reply(self) -> Reply | None:
        reason = self._finish_reason
        lacks_arguments = self._calls and not self._calls[-1].pieces
        if not reason and (lacks_arguments or not self.ended):
            return None
        if reason.endswith(_BROKEN_OFF):
            raise TransientError(f"The provider broke off the reply ({reason}).")
        if reason.startswith(_FILTERED):
            raise ModelError("The provider's content filter stopped the reply. Reword the task.", fault="refusal")
        if reason == "model_context_window_exceeded":
            raise ContextFullError("The reply ran into the end of the model's context window.")
        self._content.flush()
        cut = reason == "length"
        blocks = tuple(self._blocks(cut=cut))
        used = ("web_search",) if self._citations else ()
        return Reply(self._model, blocks, "length" if cut else "end", self.usage, used, self._extra or None)

    def _blocks(self, *, cut: bool) -> Iterator[Block]:
        if self._reasoning_field:
            yield Thinking("".join(self._reasoning), self._reasoning_field)
        if self._content.thought:
            yield Thinking("".join(self._content.thought))
        if text := "".join(self._content.text):
            yield Text(text.lstrip("\n") if self._content.thought else text, tuple(self._citations))
        for call in self._calls:
            is_cut = cut and call is self._calls[-1]
            yield finished_call(call.id, call.name, "".join(call.pieces), cut=is_cut, extra=call.extra or None)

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
            self._content.add(str(text))
        for piece in delta.get("tool_calls") or ():
            self.pieces += 1
            self._add_to_call(piece)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(dict(detail))
        for cited in filter(None, (note.get("url_citation") for note in delta.get("annotations") or ())):
            self._citations.append(Citation(str(cited.get("title") or ""), str(cited.get("url") or "")))
        if delta.get("extra_content"):  # Gemini's thought signature, on a reply with no call
            self._extra["extra_content"] = delta["extra_content"]

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter's record of the reasoning, with its signatures. It streams in pieces, and goes back whole."""
        details: list[Json] = self._extra.setdefault("reasoning_details", [])
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        last = details[-1] if details else {}
        if field and all(last.get(key) == detail.get(key) for key in ("type", "index")) and not last.get("signature"):
            whole = (last.get(field) or "") + (detail.get(field) or "")
            last |= {key: value for key, value in detail.items() if value} | {field: whole}
        else:
            details.append(detail)

    def _add_to_call(self, piece: Json) -> None:
        """Servers leave out the index, repeat it, or send the id late or never."""
        function, index = piece.get("function") or {}, piece.get("index")
        call_id, name = str(piece.get("id") or ""), str(function.get("name") or "")
        at_index = [call for call in self._calls if index in (None, call.index)]
        with_id = [call for call in at_index if call_id and call.id == call_id]
        call = next(reversed(with_id or at_index), None)
        if call is None or not call.goes_on_with(call_id, name, bool(function.get("arguments"))):
            call = _PartialCall(index)
            self._calls.append(call)
        call.id = call.id or call_id
        call.name = call.name or name
        if arguments := function.get("arguments"):
            call.pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
            self._publish(CallDelta(call.name, call.pieces[-1]))
        if "extra_content" in piece:  # Gemini's thought signature
            call.extra["extra_content"] = piece["extra_content"]

    def _read_usage(self, usage: Json | None) -> None:
        if not usage:
            return
        details = usage.get("prompt_tokens_details") or {}
        cache_read = token_count(
            details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
        )
        cache_write = token_count(details.get("cache_write_tokens") or details.get("cache_creation_input_tokens"))
        prompt, total = token_count(usage.get("prompt_tokens")), token_count(usage.get("total_tokens"))
        # Gemini's thinking is only in the total.
        output = max(token_count(usage.get("completion_tokens")), total - prompt)
        cost = usage.get("cost")  # OpenRouter's, which leaves out what the user's own key has paid
        if isinstance(cost, int | float) and usage.get("is_byok"):
            cost += (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
        cost = float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e6 else None
        self.usage = Usage(max(prompt - cache_read - cache_write, 0), output, cache_read, cache_write, cost)
