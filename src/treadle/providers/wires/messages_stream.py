"""Reads a stream from Anthropic's Messages API."""

import json
import re
from collections import defaultdict

from msgspec.structs import replace

from treadle.core.errors import ContextFullError, ModelError
from treadle.core.events import CallDelta, Progress, TextDelta, ThinkingDelta
from treadle.core.json_values import parse_json
from treadle.core.messages import Block, Citation, Json, Opaque, Reply, Stop, Text, Thinking, ToolCall, Usage
from treadle.core.protocols import Publish
from treadle.providers.failures import stream_failure
from treadle.providers.prices import Extras
from treadle.providers.wires.calls import finished_call, token_count

_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}
_TOKENS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "stop_sequence": "stop_sequence",
    "pause_turn": "paused",
    "compaction": "paused",
    "server_timeout": "paused",
}
_CALL_FIELDS = ("type", "id", "name", "input")


def usage_in(reported: Json) -> tuple[Usage, Extras]:
    fresh, output, cache_read, cache_write = (token_count(reported.get(name)) for name in _TOKENS)
    extras = Extras(
        long_cache_write_tokens=token_count((reported.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")),
        searches=token_count((reported.get("server_tool_use") or {}).get("web_search_requests")),
        service_tier="fast" if reported.get("speed") == "fast" else str(reported.get("service_tier") or ""),
    )
    return Usage(fresh, output, cache_read, cache_write, None), extras


class MessagesReader:
    def __init__(self, model: str, publish: Publish) -> None:
        self.pieces, self.ended = 0, False
        self.usage, self.extras = usage_in({})
        self._model, self._publish = model, publish
        self._openings: dict[int, Json] = {}
        self._parts: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._citations: dict[int, list[Json]] = defaultdict(list)
        self._reported: Json = {}
        self._message: Json = {}

    def feed(self, data: str) -> None:
        event = parse_json(data)
        match event.get("type"):
            case "message_start":
                self._update(event["message"], event["message"].get("usage"))
            case "content_block_start":
                self._open(event["index"], dict(event["content_block"]))
            case "content_block_delta":
                self._add(event["index"], event["delta"])
            case "message_delta":
                self._update(event["delta"], event.get("usage"))
            case "message_stop":
                self.ended = True
            case "error":
                raise stream_failure(event.get("error"))

    def reply(self) -> Reply | None:
        if not self.ended:
            return None
        reason = self._message.get("stop_reason", "")
        if reason == "refusal":
            details = self._message.get("stop_details") or {}
            why = ": ".join(str(details[key]).rstrip(".") for key in ("category", "explanation") if details.get(key))
            why = f" ({why})" if why else ""
            raise ModelError(
                f"The model declined to go on{why}. Reword the task, or try another model.", fault="refusal"
            )
        if reason == "model_context_window_exceeded":
            raise ContextFullError("The reply ran into the end of the model's context window.")
        stop = _STOPS.get(reason, "end")
        last = max(self._openings, default=0)
        blocks = [self._block(index, cut=stop != "end" and index == last) for index in sorted(self._openings)]
        if reason == "schema_enforcement_failed":
            problem = "Not run: the arguments broke the tool's schema. Send them again."
            blocks = [replace(block, problem=problem) if isinstance(block, ToolCall) else block for block in blocks]
        used = tuple(str(one.get("name")) for one in self._openings.values() if one.get("type") == "server_tool_use")
        extra = {"container": container} if (container := self._message.get("container")) else None
        return Reply(self._model, tuple(blocks), stop, self.usage, used, extra)

    def _update(self, message: Json, usage: Json | None) -> None:
        self._message |= {key: value for key, value in message.items() if value}
        self._reported |= {key: value for key, value in (usage or {}).items() if value}
        self.usage, self.extras = usage_in(self._reported)

    def _open(self, index: int, block: Json) -> None:
        if "tool_use_id" in block:  # the result of the provider's own tool, so that a slow search is no stall
            self.pieces += 1
        self._openings[index] = block
        if block.get("type") == "server_tool_use":
            self._publish(Progress(f"The provider is running {block.get('name')}"))

    def _add(self, index: int, delta: Json) -> None:
        self.pieces += 1
        if delta["type"] == "citations_delta":
            self._citations[index].append(dict(delta["citation"]))
        elif (field := _DELTA_FIELDS.get(delta["type"])) and (piece := str(delta[field] or "")):
            self._parts[index, field].append(piece)
            if field in ("text", "thinking"):
                self._publish(TextDelta(piece) if field == "text" else ThinkingDelta(piece))
            elif field == "partial_json":
                self._publish(CallDelta(str(self._openings.get(index, {}).get("name")), piece))

    def _block(self, index: int, *, cut: bool) -> Block:
        opening = self._openings[index]

        def whole(field: str) -> str:
            return str(opening.get(field) or "") + "".join(self._parts[index, field])

        match opening.get("type"):
            case "text":
                cited = [*(opening.get("citations") or ()), *self._citations[index]]
                sealed = [one for one in cited if "encrypted_index" in one]  # a document's number can go stale
                return Text(whole("text"), tuple(map(_citation, cited)), {"citations": sealed} if sealed else None)
            case "thinking":
                return Thinking(whole("thinking"), whole("signature"))
            case "tool_use":
                raw = whole("partial_json") or (json.dumps(opening["input"]) if opening.get("input") else "")
                extra = {key: value for key, value in opening.items() if key not in _CALL_FIELDS and value}
                return finished_call(whole("id"), whole("name"), raw, cut=cut, extra=extra or None)
            case "compaction":
                return Opaque(opening | {"content": whole("content")})
        arguments = whole("partial_json")
        return Opaque(opening | {"input": finished_call("", "", arguments).input} if arguments else opening)


def _citation(cited: Json) -> Citation:
    place = cited.get("url") or cited.get("source") or ""
    title = str(cited.get("title") or cited.get("document_title") or "")
    if first := cited.get("start_page_number"):
        last = (cited.get("end_page_number") or first) - 1  # the end is exclusive
        if part := re.fullmatch(r"(.*), pages (\d+)-\d+", title):  # of a file, and it counts from that part's start
            title = part[1]
            skipped = int(part[2]) - 1
            first, last = first + skipped, last + skipped
        place = f"pages {first}-{last}" if last > first else f"page {first}"
    return Citation(title, str(place), str(cited.get("cited_text") or "").strip())
