"""The fields at the top of a Markdown file.

They look like YAML, but real ones often are not: Cursor writes `globs: *.ts`, and people leave colons unquoted.
"""

import re

Fields = dict[str, str | list[str]]


def split_front_matter(text: str) -> tuple[Fields, str]:
    """The fields, each a text or a list of them, and the body."""
    if not text.lstrip().startswith("---"):
        return {}, text
    if not (match := re.match(r"(?s)\s*---[ \t]*\n(|.*?\n)---[ \t]*(?:\n|$)", text)):
        return {}, text
    _, *parts = re.split(r"(?m)^([\w-]+)[ \t]*[:：]", match[1])
    if not parts and re.search(r"(?m)^\s*[^#\s]", match[1]):  # prose between two rules
        return {}, text
    return {key: _value(raw) for key, raw in zip(parts[::2], parts[1::2], strict=True)}, text[match.end() :]


def items_of(value: str | list[str]) -> list[str]:
    """A list, or a text cut at its commas, but not at those between braces or quotes."""
    if isinstance(value, list):
        return value
    items = re.findall(r"""(?:"[^"]*"|'[^']*'|\{[^{}]*\}|[^,，])+""", value)
    return list(filter(None, map(_unquoted, items)))


def _value(raw: str) -> str | list[str]:
    lines = (re.sub(r"""("[^"]*"|'[^']*')|(?:^|\s)#.*""", r"\1", line).strip() for line in raw.split("\n"))
    kept = list(filter(None, lines))
    if kept and kept[0].startswith("- "):
        return [_unquoted(line.removeprefix("- ")) for line in kept]
    text = " ".join(kept[1:] if kept and re.fullmatch(r"[|>][+-]?", kept[0]) else kept)
    return items_of(text[1:-1]) if text.startswith("[") and text.endswith("]") else _unquoted(text)


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if re.fullmatch(r""""[^"]*"|'[^']*'""", text) else text
