"""Lays one JSON object over another."""

from treadle.core.messages import Json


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
