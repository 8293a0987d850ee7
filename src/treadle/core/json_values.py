"""JSON from outside: read into values that the log can give back unchanged, and laid over other JSON."""

import json
import math
from typing import Any

from treadle.core.messages import Json

DEEPEST = 100


def parse_json(text: str, *, exact: bool = False) -> Any:
    """Raises ValueError. NaN and infinities, which servers in Python send, are null, or with `exact` a fault."""
    try:
        value = (_EXACT if exact else _LENIENT).decode(text)
    except RecursionError:
        raise ValueError(f"it is nested over {DEEPEST} deep") from None
    if text.count("[") + text.count("{") > DEEPEST and is_too_deep(value):
        raise ValueError(f"it is nested over {DEEPEST} deep")
    return value


def is_too_deep(data: Any, deepest: int = DEEPEST) -> bool:
    level = [data]
    for _ in range(deepest):
        holders = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list))
        level = [inner for holder in holders for inner in holder]
    return bool(level)


def overlaid(lower: Json, upper: Json) -> Json:
    """Objects merge, a null removes its key, and any other value replaces. Neither argument is changed."""
    merged = dict(lower)
    for key, value in upper.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(below := merged.get(key), dict):
            merged[key] = overlaid(below, value)
        else:
            merged[key] = value
    return merged


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


def _finite_or_null(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


# Not strict, since models write raw line breaks in strings.
_EXACT = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite)
_LENIENT = json.JSONDecoder(strict=False, parse_float=_finite_or_null, parse_constant=_finite_or_null)
