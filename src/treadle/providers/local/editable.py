"""A small model edits by naming a whole line that it has seen, and the line's number.

Left to copy text itself, it picks a fragment that stands in two places, or one that it imagines.
"""

import re
from collections.abc import Iterable

from treadle.core.messages import Json, ToolCall, ToolResult


def files_as_seen(steps: Iterable[tuple[ToolCall, ToolResult]]) -> dict[str, str]:
    """What was last read of each file, with the model's own edits applied."""
    texts: dict[str, str] = {}
    for call, result in steps:
        path = str(call.input.get("file_path"))
        if result.is_error or not call.input:
            continue
        if call.name == "Read":
            texts[path] = "\n".join(re.findall(r"(?m)^\d+\t(.*)", result.text))
        elif call.name == "Edit" and path in texts:
            texts[path] = texts[path].replace(call.input["old_string"], call.input["new_string"], 1)
    return texts


def lines_in(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split("\n")))))


def made_unique(arguments: Json, text: str) -> Json:
    """An edit of one `line`, as an edit that Edit can place: with as many lines above it as that takes."""
    old, new, lines = str(arguments.get("old_string")), str(arguments.get("new_string")), text.split("\n")
    numbers = [number for number, line in enumerate(lines) if line.strip() == old]
    plain = {name: value for name, value in arguments.items() if name != "line"}
    if not numbers or text.count(old) == 1 or not isinstance(arguments.get("line"), int):
        return plain
    number = min(numbers, key=lambda number: abs(number + 1 - arguments["line"]))
    above = lines[number].partition(old)[0]
    for line in reversed(lines[:number]):
        above = f"{line}\n{above}"
        if text.count(above + old) == 1:
            break
    return plain | {"old_string": above + old, "new_string": above + new}
