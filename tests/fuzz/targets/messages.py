"""A stream from Anthropic's Messages API."""

from fuzz.replies import reply_to, stream, with_odd_values
from treadle.providers.wires.messages_stream import MessagesReader

_USAGE = {"input_tokens": 9, "cache_creation": {"ephemeral_1h_input_tokens": 1}, "server_tool_use": {}}


def _block(block, *deltas, stop="end_turn"):
    return stream(
        {"type": "message_start", "message": {"usage": _USAGE, "container": {"id": "c"}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "message_delta", "delta": {"stop_reason": stop, "stop_details": {}}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    )


_CITED = {"document_title": "a, pages 3-4", "start_page_number": 1, "end_page_number": 3, "encrypted_index": "x"}
_INPUT = {"type": "input_json_delta", "partial_json": '{"a":1}'}
SEEDS = [
    _block({"type": "text"}, {"type": "text_delta", "text": "你好"}, {"type": "citations_delta", "citation": _CITED}),
    _block({"type": "thinking"}, {"type": "thinking_delta", "thinking": "a"}, stop="refusal"),
    _block({"type": "tool_use", "id": "c", "name": "Read", "input": {}, "caller": "x"}, _INPUT, stop="max_tokens"),
    _block({"type": "server_tool_use", "name": "web_search"}, _INPUT, stop="pause_turn"),
    _block({"type": "compaction"}, {"type": "compaction_delta", "content": "a"}),
    stream({"type": "error", "error": {"type": "overloaded_error", "message": "a"}}),
]
WORDS = [
    '"signature_delta"',
    '"schema_enforcement_failed"',
    '"model_context_window_exceeded"',
    '"citations"',
    "\\ud83d",
]
FINDS = [
    *with_odd_values(SEEDS[0], '"input_tokens":9'),
    *with_odd_values(SEEDS[0], '"text":"你好"'),
    *with_odd_values(SEEDS[2], '"caller":"x"'),
]


def check(data):
    reply_to(data, MessagesReader)
