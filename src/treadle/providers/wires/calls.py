"""Reads the calls and counts in a reply. Unfinished JSON is never completed by guessing."""

from typing import Any

from treadle.core.json_values import parse_json
from treadle.core.messages import Json, ToolCall, ToolResult

CUT_OFF = (
    "Not run: your reply reached the output limit in the middle of this call. "
    "Do it in smaller parts: write the start of the file, then add the rest with Edit."
)


def token_count(reported: Any) -> int:
    """A count from a reply's usage. One that cannot be true counts as none, or it would lift or exhaust a budget."""
    count = int(reported or 0)
    return count if 0 <= count < 10**12 else 0


def result_text(result: ToolResult) -> str:
    """For a wire with no flag for a failure."""
    return f"Error: {result.text}" if result.is_error else result.text


def finished_call(call_id: str, name: str, raw: str, *, cut: bool = False, extra: Json | None = None) -> ToolCall:
    """`cut` says that the reply ran into the output limit. A broken call keeps valid, empty arguments."""
    name = name.strip() or "unnamed"
    try:
        arguments = parse_json(raw, exact=True) if raw.strip() or cut else {}
        if isinstance(arguments, str):  # some models encode twice
            arguments = parse_json(arguments, exact=True)
    except ValueError as error:
        broken = (
            f"Not run: the arguments are not complete, valid JSON ({error}). "
            "Send the call again; if it is long, do it in smaller parts."
        )
        return ToolCall(call_id, name, {}, CUT_OFF if cut else broken, extra)
    if not isinstance(arguments, dict | None):
        return ToolCall(call_id, name, {}, "Not run: the arguments must be one JSON object. Send them again.", extra)
    return ToolCall(call_id, name, arguments or {}, "", extra)
