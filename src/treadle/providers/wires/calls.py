"""Turns streamed arguments into a call. Unfinished JSON is never completed by guessing."""

import json
import math
from typing import Any

from treadle.core.messages import Json, ToolCall, ToolResult

CUT_OFF = (
    "Not run: your reply reached the output limit in the middle of this call. "
    "Do it in smaller parts: write the start of the file, then add the rest with Edit."
)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


def _parse(text: str) -> Any:
    return json.loads(text, strict=False, parse_float=_finite, parse_constant=_finite)


def result_text(result: ToolResult) -> str:
    """For a wire with no flag for a failure."""
    return f"Error: {result.text}" if result.is_error else result.text


def finished_call(call_id: str, name: str, raw: str, *, cut: bool = False, extra: Json | None = None) -> ToolCall:
    """`cut` says that the reply ran into the output limit. A broken call keeps valid, empty arguments."""
    name = name.strip() or "unnamed"
    try:
        arguments = _parse(raw) if raw.strip() or cut else {}
        if isinstance(arguments, str):  # some models encode twice
            arguments = _parse(arguments)
    except (ValueError, RecursionError) as error:
        broken = (
            f"Not run: the arguments are not complete, valid JSON ({error}). "
            "Send the call again; if it is long, do it in smaller parts."
        )
        return ToolCall(call_id, name, {}, CUT_OFF if cut else broken, extra)
    if not isinstance(arguments, dict | None):
        return ToolCall(call_id, name, {}, "Not run: the arguments must be one JSON object. Send them again.", extra)
    return ToolCall(call_id, name, arguments or {}, "", extra)
