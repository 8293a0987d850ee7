"""Reads a YAML file into plain data, and remembers the line of each part."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from treadle.core.encoding import read_text
from treadle.core.errors import TreadleError, describe
from treadle.core.spelling import Trail

_MOST_VALUES = 200_000
_MOST_CHARACTERS = 10_000_000
_DEEPEST = 60
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_HINTS = {
    r"(?m)^ *\t": "Indent with spaces, not tabs.",
    r"```": "Take away the Markdown fence.",
    r"(?m)(^ *|:)[\xa0\u3000]|^ *[\w-]+：": "A space or a colon here or just above is not the ASCII one.",
    r"\{\{|: .*: ": "Put a text in quotes if it starts with {{, holds a colon and a space, or stands in { }.",
}


class Document:
    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self._lines: dict[Trail, int] = {}
        self._blocks: dict[Trail, str] = {}
        try:
            if not path.is_file() and path.exists():
                raise TreadleError("It is not a file.")
            with open(path, "rb") as file:
                text = read_text(file)
        except (OSError, TreadleError, ValueError) as error:
            raise TreadleError(f"Cannot read {name}: {getattr(error, 'strerror', '') or describe(error)}") from None
        try:
            top = yaml.compose(text, yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            line = mark.line + 1 if mark else 1
            began = error.context_mark and error.context_mark.line + 1
            since = f", {error.context} from line {began}" if began and began != line else ""
            near = "\n".join(text.split("\n")[max(line - 2, 0) : line])
            hint = next((f" {hint}" for sign, hint in _HINTS.items() if re.search(sign, near)), "")
            raise TreadleError(f"{name}, line {line}: not YAML: {error.problem}{since}.{hint}") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise TreadleError(
                f"{name}, line {line}: YAML does not allow the character {error.character:#x}."
            ) from None
        except (RecursionError, ValueError, OverflowError):
            raise TreadleError(f"{name} is nested too deeply, or has an escape that means nothing.") from None
        self._values = self._characters = 0
        self.data = top and self._plain(top, ())

    def where(self, trail: Trail, fragment: str = "") -> str:
        """In a text of many lines, the line that holds the `fragment`."""
        while trail and trail not in self._lines:
            trail = trail[:-1]
        line, block = self._lines.get(trail, 1), self._blocks.get(trail, "")
        if fragment and fragment in block:
            line += 1 + block.partition(fragment)[0].count("\n")
        return f"{self.name}, line {line}"

    def _plain(self, node: yaml.Node, trail: Trail) -> Any:
        self._lines.setdefault(trail, node.start_mark.line + 1)
        self._values += 1
        if self._values > _MOST_VALUES or len(trail) > _DEEPEST:
            raise self._error(node, f"with its aliases, this is over {_MOST_VALUES:,} values or {_DEEPEST} levels.")
        if node.tag.rpartition(":")[2] not in ("str", "seq", "map"):
            raise self._error(node, f"a tag such as {node.tag} means nothing here. Put the text in quotes.")
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(one, (*trail, at)) for at, one in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, trail)
        assert isinstance(node, yaml.ScalarNode)
        self._characters += len(node.value)
        if self._characters > _MOST_CHARACTERS:
            raise self._error(node, f"with its aliases, this is over {_MOST_CHARACTERS:,} characters.")
        if node.style == "|":
            self._blocks[trail] = node.value
        if not node.style and re.fullmatch("“[^“”]*”|‘[^‘’]*’", node.value):
            raise self._error(node, "curly quotes do not quote. Use straight ones, or put those around them.")
        return node.value if node.style else _scalar(node.value)

    def _mapping(self, node: yaml.MappingNode, trail: Trail) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "YAML takes this for a mapping. Put a text in quotes if it starts with {{.")
            if key.value in own:
                raise self._error(key, f"{key.value} is already given, on line {self._lines[*trail, key.value]}.")
            self._lines[*trail, key.value] = key.start_mark.line + 1
            own[key.value] = self._plain(value, (*trail, key.value))
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self._error(node, "<< takes a mapping, or a list of them.")
            own |= {key: value for key, value in other.items() if key not in own}
        return own

    def _error(self, node: yaml.Node, text: str) -> TreadleError:
        return TreadleError(f"{self.name}, line {node.start_mark.line + 1}: {text}")


def _scalar(text: str) -> Any:
    """Only what would be written back the same is a number, so `no`, `1.10` and `010` stay text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    is_float = re.fullmatch(r"-?[0-9]+\.[0-9]+", text) and math.isfinite(float(text)) and repr(float(text)) == text
    return float(text) if is_float else text
