"""Reads a stream of Chat Completions, in any of its dialects."""

import json
from typing import Any

from treadle.core.errors import ContextFullError, ModelError, TransientError
from treadle.core.events import CallDelta, TextDelta, ThinkingDelta
from treadle.core.json_values import parse_json
from treadle.core.messages import Block, Citation, Json, Reply, Text, Thinking, Usage
from treadle.core.protocols import Publish
from treadle.providers.failures import stream_failure
from treadle.providers.prices import Extras
from treadle.providers.wires.calls import finished_call, tokens

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_FILTERED = ("content_filter", "sensitive")
_BROKEN_OFF = ("error", "network_error", "insufficient_system_resource", "abort", "malformed_function_call")
_THINK, _THINK_END = "<think>", "</think>"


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


class _Content:
    """Parts the thought from the answer, where a server leaves it at the start of the text between tags."""

    def __init__(self, publish: Publish) -> None:
        self.thought: list[str] = []
        self.text: list[str] = []
        self._publish, self._held = publish, ""
        self._into: list[str] | None = None

    def add(self, piece: str) -> None:
        self._held += piece
        if self._into is None:
            if _THINK.startswith(start := self._held.lstrip()):
                return
            self._into = self.thought if start.startswith(_THINK) else self.text
            self._held = start.removeprefix(_THINK) if self._into is self.thought else self._held
        if self._into is self.thought and _THINK_END in self._held:
            self._held, _, answer = self._held.partition(_THINK_END)
            self.flush()
            self._into, self._held = self.text, answer
        self.flush(keep=len(_THINK_END) if self._into is self.thought else 0)

    def flush(self, keep: int = 0) -> None:
        end = max(len(self._held) - keep, 0)
        piece, self._held = self._held[:end], self._held[end:]
        if piece:
            (self.thought if self._into is self.thought else self.text).append(piece)
            self._publish(ThinkingDelta(piece) if self._into is self.thought else TextDelta(piece))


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
        self._drafts: list[_Draft] = []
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
            self._count(choice.get("usage"))  # where Kimi puts it
        self._count(chunk.get("usage"))
        if tier := chunk.get("service_tier"):
            self.extras = Extras(service_tier=str(tier))

    def reply(self) -> Reply | None:
        reason, lacks_arguments = self._finish_reason, self._drafts and not self._drafts[-1].pieces
        if not reason and (lacks_arguments or not self.ended):
            return None
        if reason.endswith(_BROKEN_OFF):
            raise TransientError(f"The provider broke off the reply ({reason}).")
        if reason.startswith(_FILTERED):
            raise ModelError("The provider's content filter stopped the reply. Reword the task.", fault="refusal")
        if reason == "model_context_window_exceeded":
            raise ContextFullError("The reply ran into the end of the model's context window.")
        self._content.flush()
        blocks, text, cut = list[Block](), "".join(self._content.text), reason == "length"
        if self._reasoning_field:
            blocks.append(Thinking("".join(self._reasoning), self._reasoning_field))
        if self._content.thought:
            blocks.append(Thinking("".join(self._content.thought)))
        if text:
            blocks.append(Text(text.lstrip("\n") if self._content.thought else text, tuple(self._citations)))
        for draft in self._drafts:
            raw, last = "".join(draft.pieces), draft is self._drafts[-1]
            blocks.append(finished_call(draft.id, draft.name, raw, cut=cut and last, extra=draft.extra or None))
        used = ("web_search",) * bool(self._citations)
        return Reply(self._model, tuple(blocks), "length" if cut else "end", self.usage, used, self._extra or None)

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
        if not usage:
            return
        details = usage.get("prompt_tokens_details") or {}
        read = tokens(
            details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
        )
        stored = tokens(details.get("cache_write_tokens") or details.get("cache_creation_input_tokens"))
        prompt, total = tokens(usage.get("prompt_tokens")), tokens(usage.get("total_tokens"))
        written = max(tokens(usage.get("completion_tokens")), total - prompt)  # Gemini's thinking is only in the total
        cost = usage.get("cost")  # OpenRouter's, which leaves out what the user's own key has paid
        if isinstance(cost, int | float) and usage.get("is_byok"):
            cost += (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
        cost = float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e6 else None
        self.usage = Usage(max(prompt - read - stored, 0), written, read, stored, cost)
