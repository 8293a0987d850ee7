"""The fields at the top of a Markdown file.

They look like YAML, but real ones often are not: Cursor writes `globs: *.ts`, and people leave colons unquoted.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from treadle.core.spelling import slips_among

Fields = dict[str, str | list[str]]

_QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’"}
_QUOTED = r""""[^"]*"|'[^']*'|“[^“”]*”|‘[^‘’]*’"""


class _Head(NamedTuple):
    lines: dict[str, list[str]]  # of each field, by its name
    numbers: dict[str, int]  # of the line that each field starts on
    body: str | None  # None if the fields never end


def split_front_matter(text: str) -> tuple[Fields, str]:
    """The fields, each a text or a list of them, and the body."""
    lines, _, body = _head_of(text)
    return ({}, text) if body is None else ({key: _value(raw) for key, raw in lines.items()}, body)


def doubts_about_fields(text: str, known: Collection[str], name: str) -> Iterator[str]:
    """Warnings of fields that were surely meant to count, and do not."""
    _, numbers, body = _head_of(text)
    if body is not None:
        yield from slips_among(numbers, known, lambda trail: f"{name}, line {numbers[str(trail[0])]}")
    elif (first := next(iter(numbers), "")) in known:
        yield f"In {name}, line {numbers[first]}, the fields are read as text, since no line of --- ends them."


def _head_of(text: str) -> _Head:
    first, _, rest = text.lstrip().partition("\n")
    if first.rstrip() != "---":
        return _Head({}, {}, text)
    lines: dict[str, list[str]] = {}
    numbers: dict[str, int] = {}
    current: list[str] = []
    start = margin = 0
    number = text.count("\n", 0, text.index("---")) + 1
    while start < len(rest):  # with no regular expression, since each run reads every skill's
        end = rest.find("\n", start) + 1 or len(rest)
        whole = rest[start:end].rstrip()
        start = end
        number += 1
        line = whole.lstrip()
        indent = len(whole) - len(line)
        may_be_key = indent <= margin or not lines  # pasted fields may all be indented
        if line == "---" and may_be_key:
            is_prose = not lines and any(one and not one.startswith("#") for one in current)  # between two rules
            return _Head(lines, numbers, text if is_prose else rest[end:])
        key = line.replace("：", ":").partition(":")[0]
        if may_be_key and key != line and _is_field_name(name := _unquoted(key)):
            current = lines[name] = [line[len(key) + 1 :].strip()]
            numbers[name] = number
            margin = indent
        else:
            current.append(line)
    return _Head(lines, numbers, None)


def items_of(value: str | list[str]) -> list[str]:
    """A list, or a text cut at its commas, but not at those between braces or quotes."""
    if isinstance(value, list):
        return value
    items = re.findall(rf"(?:{_QUOTED}|\{{[^{{}}]*\}}|[^,，])+", value)
    return list(filter(None, map(_unquoted, items)))


def _value(lines: list[str]) -> str | list[str]:
    kept = list(filter(None, map(_without_comment, lines)))
    if kept and _is_item(kept[0]):
        return [_unquoted(line[1:] if _is_item(line) else line) for line in kept]
    text = " ".join(kept[1:] if kept and kept[0].rstrip("+-") in ("|", ">") else kept)
    return items_of(text[1:-1]) if text.startswith("[") and text.endswith("]") else _unquoted(text)


def _is_field_name(text: str) -> bool:
    """Letters, digits, hyphens and underscores."""
    return text.replace("-", "a").replace("_", "a").isalnum()


def _is_item(line: str) -> bool:
    return line.startswith("-") and line[1:2].isspace()


def _unquoted(text: str) -> str:
    text = text.strip()
    is_quoted = text[:1] in _QUOTES and text.find(_QUOTES[text[0]], 1) == len(text) - 1
    return text[1:-1] if is_quoted else text


def _without_comment(line: str) -> str:
    return re.sub(rf"({_QUOTED})|(?:^|\s)#.*", r"\1", line).strip() if "#" in line else line
