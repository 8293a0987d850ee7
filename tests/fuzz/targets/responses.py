"""A stream from OpenAI's Responses API."""

from fuzz.replies import reply_to, stream, with_odd_values
from treadle.providers.wires.responses_stream import ResponsesReader

_USAGE = {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}}


def _item(item, delta="output_text", status="completed"):
    return stream(
        {"type": "response.output_item.added", "item": {"type": item["type"]}},
        {"type": f"response.{delta}.delta", "delta": "a"},
        {"type": "response.output_item.done", "item": item},
        {"type": f"response.{status}", "response": {"status": status, "usage": _USAGE, "output": []}},
    )


SEEDS = [
    _item({"type": "message", "id": "m", "content": [{"text": "你好", "annotations": [{"title": "t", "url": "u"}]}]}),
    _item({"type": "function_call", "call_id": "c", "name": "Read", "arguments": '{"a":1}'}, "function_call_arguments"),
    _item({"type": "custom_tool_call", "name": "apply_patch", "input": "a"}, "custom_tool_call_input", "incomplete"),
    _item({"type": "reasoning", "encrypted_content": "x", "summary": [{"text": "a"}]}, "reasoning_summary_text"),
    _item({"type": "web_search_call", "action": {"query": "a"}}, status="failed"),
    stream({"type": "error", "code": "rate_limit_exceeded", "message": "a"}),
]
WORDS = ['"incomplete_details":{"reason":"content_filter"},', '"refusal"', '"phase"', "[DONE]\n", "\\ud83d"]
FINDS = [*with_odd_values(SEEDS[0], '"output_tokens":2'), *with_odd_values(SEEDS[4], '"query":"a"')]


def check(data):
    reply_to(data, ResponsesReader)
