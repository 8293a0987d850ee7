"""A stream of Chat Completions."""

from fuzz.replies import reply_to, stream, with_odd_values
from treadle.providers.wires.chat_stream import ChatReader


def _deltas(*deltas, finish="stop", **rest):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return stream(*chunks, {"choices": [{"delta": {}, "finish_reason": finish}], **rest}) + "[DONE]\n"


def _call(arguments, **fields):
    return {"tool_calls": [{"index": 0, "function": {"name": "Read", "arguments": arguments}, **fields}]}


_USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11, "prompt_tokens_details": {"cached_tokens": 4}}
_DETAIL = {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "a"}]}
SEEDS = [
    _deltas({"content": "<think>hm"}, {"content": "</think>\n你好"}, usage=_USAGE, service_tier="flex"),
    _deltas({"reasoning_content": "a"}, _call('{"a":', id="c"), _call("1}", extra_content={"s": "x"}), finish="length"),
    _deltas(_call({"a": 1}), _call("{}"), usage={"cost": 0.1, "is_byok": True, "cost_details": {}}),
    _deltas(_DETAIL, _DETAIL, {"content": [{"text": "a"}], "extra_content": {"s": 1}}),
    _deltas({"content": "a", "annotations": [{"url_citation": {"title": "t", "url": "u"}}]}),
    stream({"error": {"code": 400, "type": "server_error", "message": "prompt is too long: 9 tokens > 8"}}),
]
WORDS = ["<think>", "</think>", '"refusal"', '"reasoning"', '"content_filter"', '"error"', '"signature"', "\\ud83d"]
FINDS = [
    SEEDS[-1].replace("8", "8" * 200_000).replace("9", "x"),
    *with_odd_values(SEEDS[0], '"prompt_tokens":9'),
    *with_odd_values(SEEDS[1], '"s":"x"'),
]


def check(data):
    if read := reply_to(data, ChatReader):
        reply, shown = read
        assert reply.text.lstrip("\n") == shown.lstrip("\n")
