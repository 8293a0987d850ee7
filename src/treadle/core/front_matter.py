"""The fields at the top of a Markdown file.

They look like YAML, but real ones often are not: Cursor writes `globs: *.ts`, and people leave colons unquoted.
"""

import re

Fields = dict[str, str | list[str]]


def split_front_matter(text: str) -> tuple[Fields, str]:
    """The fields, each a text or a list of them, and the body."""
    first, _, rest = text.lstrip().partition("\n")
    if first.rstrip() != "---":
        return {}, text
    lines: dict[str, list[str]] = {}
    current: list[str] = []
    start = 0
    while start < len(rest):  # with no regular expression, since each run reads every skill's
        end = rest.find("\n", start) + 1 or len(rest)
        line, start = rest[start:end].rstrip(), end
        if line == "---":
            is_prose = not lines and any(one and not one.startswith("#") for one in current)  # between two rules
            return ({}, text) if is_prose else ({key: _value(raw) for key, raw in lines.items()}, rest[end:])
        key = line.replace("：", ":").partition(":")[0]
        if key != line and key.rstrip().replace("-", "a").replace("_", "a").isalnum():
            current = lines[key.rstrip()] = [line[len(key) + 1 :].strip()]
        else:
            current.append(line.strip())
    return {}, text


def items_of(value: str | list[str]) -> list[str]:
    """A list, or a text cut at its commas, but not at those between braces or quotes."""
    if isinstance(value, list):
        return value
    items = re.findall(r"""(?:"[^"]*"|'[^']*'|\{[^{}]*\}|[^,，])+""", value)
    return list(filter(None, map(_unquoted, items)))


def _value(lines: list[str]) -> str | list[str]:
    kept = list(filter(None, map(_without_comment, lines)))
    if kept and kept[0].startswith("- "):
        return [_unquoted(line.removeprefix("- ")) for line in kept]
    text = " ".join(kept[1:] if kept and kept[0].rstrip("+-") in ("|", ">") else kept)
    return items_of(text[1:-1]) if text.startswith("[") and text.endswith("]") else _unquoted(text)


def _unquoted(text: str) -> str:
    text = text.strip()
    is_quoted = text[:1] in ("'", '"') and text.find(text[0], 1) == len(text) - 1
    return text[1:-1] if is_quoted else text


def _without_comment(line: str) -> str:
    return re.sub(r"""("[^"]*"|'[^']*')|(?:^|\s)#.*""", r"\1", line).strip() if "#" in line else line
