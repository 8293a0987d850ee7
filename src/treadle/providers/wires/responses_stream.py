"""Reads a stream from OpenAI's Responses API. The deltas are only shown; the reply is made of the finished items."""

from collections.abc import Iterator, Mapping

from treadle.core.errors import ModelError
from treadle.core.events import CallDelta, Progress, TextDelta, ThinkingDelta
from treadle.core.json_values import parse_json
from treadle.core.messages import Block, Citation, Json, Opaque, Reply, Text, Thinking, ToolCall, Usage
from treadle.core.protocols import Publish
from treadle.providers.failures import stream_failure
from treadle.providers.prices import Extras
from treadle.providers.wires.calls import CUT_OFF, finished_call, token_count

FREEFORM = "custom_tool_call"

_CALLS = ("function_call", FREEFORM)
_KEPT_FIELDS = ("id", "phase", "namespace", "caller")


def usage_in(response: Json) -> tuple[Usage, Extras]:
    reported = response.get("usage") or {}
    details = reported.get("input_tokens_details") or {}
    cache_read, cache_write = (token_count(details.get(name)) for name in ("cached_tokens", "cache_write_tokens"))
    fresh = max(token_count(reported.get("input_tokens")) - cache_read - cache_write, 0)
    extras = Extras(
        long_cache_write_tokens=token_count((details.get("cache_write_tokens_details") or {}).get("ttl_12h_tokens")),
        searches=sum(item.get("type") == "web_search_call" for item in response.get("output") or ()),
        service_tier=str(response.get("service_tier") or ""),
    )
    return Usage(fresh, token_count(reported.get("output_tokens")), cache_read, cache_write, None), extras


class ResponsesReader:
    def __init__(self, model: str, publish: Publish, freeform_tools: Mapping[str, str] = {}) -> None:
        self.pieces, self.ended = 0, False
        self.usage, self.extras = usage_in({})
        self._model, self._publish, self._freeform_tools = model, publish, freeform_tools
        self._items: list[Json] = []
        self._response: Json = {}
        self._tool = ""

    def feed(self, data: str) -> None:
        if data.strip() == "[DONE]":  # from a gateway
            return
        event = parse_json(data)
        kind = str(event.get("type", "")).removeprefix("response.")
        if kind.endswith((".delta", ".done")):
            self.pieces += 1
        match kind:
            case "output_text.delta" | "refusal.delta":
                self._publish(TextDelta(str(event["delta"])))
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self._publish(ThinkingDelta(str(event["delta"])))
            case "reasoning_summary_part.added" if event.get("summary_index"):
                self._publish(ThinkingDelta("\n\n"))
            case "function_call_arguments.delta" | "custom_tool_call_input.delta":
                self._publish(CallDelta(self._tool, str(event["delta"])))
            case "output_item.added":
                self._tool = str(event["item"].get("name"))
                if name := _server_tool(event["item"]):
                    self._publish(Progress(f"The provider is running {name}"))
            case "output_item.done":  # the copy that was added may hold only a part of the sealed reasoning
                self._items.append(dict(event["item"]))
            case "completed" | "incomplete" | "failed":
                self._response, self.ended = dict(event["response"]), True
                self.usage, self.extras = usage_in(self._response)
                if kind == "failed":
                    raise stream_failure(self._response.get("error"))
            case _ if kind == "error" or event.get("error"):
                raise stream_failure(event.get("error") or event)

    def reply(self) -> Reply | None:
        if not self.ended:
            return None
        if (self._response.get("incomplete_details") or {}).get("reason") == "content_filter":
            raise ModelError("The provider's content filter stopped the reply. Reword the task.", fault="refusal")
        items = max(self._items, self._response.get("output") or [], key=len)  # some servers send only one of the two
        cut = self._response.get("status") == "incomplete"
        thoughts = [item for item in items if item.get("type") == "reasoning"]
        # Reasoning that is neither sealed nor in the clear was not stored, so neither it nor any id can go back.
        replays = all(item.get("encrypted_content") or item.get("content") for item in thoughts)
        blocks = (one for item in items for one in self._blocks(item, cut and item is items[-1], replays))
        used = tuple(filter(None, map(_server_tool, items)))
        return Reply(self._model, tuple(blocks), "length" if cut else "end", self.usage, used)

    def _blocks(self, item: Json, cut: bool, replays: bool) -> Iterator[Block]:
        extra = {key: item[key] for key in _KEPT_FIELDS if item.get(key) and (replays or key != "id")}
        match item.get("type"):
            case "message":
                parts = item.get("content") or ()
                text = "".join(str(part.get("text") or part.get("refusal") or "") for part in parts)
                cited = tuple(_citation(note) for part in parts for note in part.get("annotations") or ())
                yield Text(text, cited, extra | {"status": "completed"} if "id" in extra else extra or None)
            case "function_call":
                call_id, name, raw = (str(item.get(key) or "") for key in ("call_id", "name", "arguments"))
                yield finished_call(call_id, name, raw, cut=cut, extra=extra or None)
            case "custom_tool_call":
                name = str(item.get("name"))
                arguments = {self._freeform_tools.get(name, "input"): str(item.get("input") or "")}
                problem = CUT_OFF if cut else ""
                yield ToolCall(str(item.get("call_id") or ""), name, arguments, problem, extra | {"type": FREEFORM})
            case kind:
                parts = (item.get("summary") or item.get("content") or ()) if kind == "reasoning" else ()
                if thought := "\n\n".join(str(part.get("text") or "") for part in parts):
                    yield Thinking(thought)
                if replays:
                    yield Opaque({key: value for key, value in item.items() if value is not None})


def _server_tool(item: Json) -> str:
    kind = str(item.get("type"))
    return kind.removesuffix("_call") if kind.endswith("_call") and kind not in _CALLS else ""


def _citation(note: Json) -> Citation:
    return Citation(str(note.get("title") or note.get("filename") or ""), str(note.get("url") or ""))
