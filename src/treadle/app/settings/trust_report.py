"""A project's config in a form that is quick to check."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from treadle.app.language import tr
from treadle.app.settings.layers import Layer
from treadle.core.text import count
from treadle.host.sandbox.credentials import small_text

_MOST_SCRIPT_LINES = 40


def what_it_would_do(layers: Sequence[Layer], runnable: Sequence[Path]) -> Iterator[tuple[str, list[str]]]:
    """Each file, with a line for each of its settings, or the start of its code."""
    for layer in layers:
        yield layer.source, list(_flattened(layer.values))
    for path in runnable:
        text = small_text(str(path))
        lines = [one[:500] for one in text.rstrip().split("\n")]
        if rest := lines[_MOST_SCRIPT_LINES:]:
            lines = [*lines[:_MOST_SCRIPT_LINES], f"… {tr(count(len(rest), 'more line'))}"]
        if path.suffix == ".json":
            with suppress(ValueError, RecursionError):
                lines = list(_flattened(json.loads(text)))
        yield str(path), lines


def _flattened(value: Any, place: str = "") -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _flattened(item, f"{place}.{key}".removeprefix("."))
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for item in value:
            yield from _flattened(item, place)
    else:
        yield f"{place}: {json.dumps(value, ensure_ascii=False)}"
