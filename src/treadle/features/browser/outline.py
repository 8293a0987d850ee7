"""A page's accessibility tree as short lines, and the part of them that a result has room for."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from typing import Any
from urllib.parse import unquote

from treadle.core.errors import ToolError
from treadle.core.text import one_line

Node = dict[str, Any] | str

LONGEST_LINE = 1_000

_WRAPPERS = ("generic", "paragraph", "rowgroup", "none", "presentation")
_CELLS = ("cell", "gridcell", "columnheader", "rowheader")
_STATES = ("checked", "selected", "pressed", "expanded", "disabled", "invalid", "active")
_MOST_COMPARED = 2_000  # lines
_FOCUS = r'^( *\[\w+\] \w+(?: "(?:[^"\\]|\\.)*")?[\w =]*) focused'


def outline(nodes: Sequence[Node], depth: int = 0) -> Iterator[str]:
    """What is there only for the layout gets no line."""
    indent = " " * min(depth, 20)
    for node in nodes:
        if isinstance(node, str):
            yield from _folded(indent, node)
        elif node["role"] == "row" and (cells := _plain_cells(node)):
            yield from _folded(indent, f"{_heading(node)}: {' | '.join(cells)}")
        elif _is_wrapper(node) and "text" not in node:
            yield from outline(node.get("children", ()), depth)
        else:
            text = node.get("text", "")
            yield from _folded(indent, f"{_heading(node)}: {text}" if text else _heading(node))
            yield from outline([child for child in node.get("children", ()) if child != node.get("name")], depth + 1)


def layout(nodes: Sequence[Node], width: int, height: int) -> Iterator[str]:
    """Where each thing in view lies, for a model that cannot see."""
    for node in (node for node in nodes if isinstance(node, dict)):
        x, y, wide, high = (node.get("box", {}).get(key, 0) for key in ("x", "y", "width", "height"))
        is_in_view = wide and high and -wide < x < width and -high < y < height
        if is_in_view and ("text" in node or not _is_wrapper(node)):
            yield (
                f"{one_line(_heading(node))} {one_line(node.get('text', ''), 60)}".strip() + f" @{x},{y} {wide}x{high}"
            )
        if node["role"] != "iframe":  # what is in one is measured from its own corner
            yield from layout(node.get("children", ()), width, height)


def pages_of(lines: Sequence[str], size: int) -> list[str]:
    pages, room = [list[str]()], size
    for line in lines:
        if pages[-1] and len(line) > room:
            pages.append([])
            room = size
        pages[-1].append(line)
        room -= len(line) + 1
    return ["\n".join(page) for page in pages]


def page_of(lines: Sequence[str], number: int, size: int) -> str:
    pages = pages_of(lines, size)
    if number > len(pages):
        raise ToolError(f"There is no page {number}. The last is {len(pages)}.")
    text = pages[number - 1] or "[The page shows nothing.]"
    if number < len(pages):
        text += f"\n[Page {number} of {len(pages)}. For more, read with page={number + 1}, or with a text to find.]"
    return text


def lines_with(text: str, lines: Sequence[str]) -> list[str]:
    """With their neighbours, since a button is often beside the words that it is about."""
    hits = [number for number, line in enumerate(lines) if text.casefold() in line.casefold()]
    kept = sorted({near for hit in hits for near in range(max(hit - 1, 0), min(hit + 3, len(lines)))})
    return [lines[number] for number in kept] or [f"[No line holds {text!r}.]"]


def changes(before: Sequence[str], after: Sequence[str], size: int) -> str:
    """Empty if the whole would serve as well. That an element has lost the focus is no news."""
    kept = set(after)
    before = [line if line in kept else re.sub(_FOCUS, r"\1", line) for line in before]
    if before == list(after):
        return "[The outline has not changed.]"
    if len(set(before) ^ kept) > _MOST_COMPARED:
        return ""
    differences = list(unified_diff(before, after, n=0, lineterm=""))[2:]
    text = "\n".join(f"{line[0]} {line[1:].strip()}" for line in differences if not line.startswith("@@"))
    return f"[What changed in the outline:]\n{text}" if len(text) < min(size, sum(map(len, after))) else ""


def legible(url: str, limit: int = 200) -> str:
    """With its letters, such as Chinese ones, in place of their escapes."""

    def letters(escapes: re.Match[str]) -> str:
        text = unquote(escapes[0])
        return text if text.isprintable() and "\ufffd" not in text else escapes[0]

    return one_line(re.sub(r"(?i)(%[89a-f][0-9a-f])+", letters, url), limit)


def _is_wrapper(node: dict[str, Any]) -> bool:
    return node["role"] in _WRAPPERS and not (node.get("name") or node.get("cursor"))


def _plain_cells(row: dict[str, Any]) -> list[str]:
    """The text of each cell. Empty if any of them holds more than words."""
    cells = row.get("children", ())
    if all(
        isinstance(cell, dict) and cell["role"] in _CELLS and not {"children", "cursor"} & {*cell} for cell in cells
    ):
        return [cell.get("name") or cell.get("text", "") for cell in cells]
    return []


def _heading(node: dict[str, Any]) -> str:
    role = node["role"]
    words = [f"[{node['ref']}]"] if "ref" in node else []
    if role in _WRAPPERS:
        role = "clickable" if node.get("cursor") else "text"
    words.append(f"h{node['level']}" if role == "heading" and "level" in node else role)
    if name := node.get("name"):
        words.append(json.dumps(name, ensure_ascii=False))
    for state in filter(node.get, _STATES):
        word = state.replace("active", "focused")
        words.append(f"{word}=mixed" if node[state] == "mixed" else word)
    if url := node.get("url"):
        words.append(f"url={legible(url, 150)}")
    if placeholder := node.get("placeholder"):
        words.append(f"placeholder={one_line(placeholder, 150)}")
    return " ".join(words)


def _folded(indent: str, text: str) -> Iterator[str]:
    return (indent + text[start : start + LONGEST_LINE] for start in range(0, len(text), LONGEST_LINE))
