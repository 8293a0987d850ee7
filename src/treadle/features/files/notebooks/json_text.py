"""Changes JSON where it stands. Parsing it and writing it anew would respell all the rest."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n]*")


class Part(NamedTuple):
    """An item of an array, or a member of an object."""

    start: int  # of its key, if it has one
    value_start: int
    end: int
    key: str
    value: Any


class Container(NamedTuple):
    start: int
    end: int
    parts: list[Part]

    @classmethod
    def at(cls, text: str, start: int) -> "Container":
        """The array or object that starts there, in valid JSON."""
        start = _past_space(text, start)
        parts = []
        position = _past_space(text, start + 1)
        while text[position] not in "]}":
            key, value_start = "", position
            if text[start] == "{":
                key, key_end = _DECODER.raw_decode(text, position)
                value_start = _past_space(text, _past_space(text, key_end) + 1)
            value, end = _DECODER.raw_decode(text, value_start)
            parts.append(Part(position, value_start, end, key, value))
            position = _past_space(text, end)
            if text[position] == ",":
                position = _past_space(text, position + 1)
        return cls(start, position + 1, parts)

    def member(self, key: str) -> Part:
        """The last member with this key, which is the one that JSON readers take."""
        return {part.key: part for part in self.parts}[key]


class Splice(NamedTuple):
    start: int
    end: int
    text: str


def spliced(text: str, splices: Iterable[Splice]) -> str:
    pieces, position = [], 0
    for splice in sorted(splices):
        pieces += [text[position : splice.start], splice.text]
        position = splice.end
    return "".join(pieces) + text[position:]


class Style(NamedTuple):
    """How a file spells its JSON. A `depth` is how many containers a value lies in."""

    newline: str  # empty if all is on one line
    indent: str
    colon: str
    comma: str
    escapes: bool  # whether it keeps to ASCII

    @classmethod
    def of(cls, text: str, top: Container) -> "Style":
        first = top.parts[0]
        lead = re.search(r"(\r?\n)([ \t]*)\Z", text[top.start : first.start])
        colon = text[text.rindex('"', first.start, first.value_start) + 1 : first.value_start]
        escapes = text.isascii() and re.search(r"(?<!\\)(?>\\\\)*+\\u(?!00[0-7])", text) is not None
        if lead:
            return cls(lead[1], lead[2], colon, ",", escapes)
        return cls("", "", colon, ", " if colon.endswith(" ") else ",", escapes)

    def spell(self, value: Any, depth: int = 0) -> str:
        indent = self.indent if self.newline else None
        text = json.dumps(value, indent=indent, separators=(self.comma, self.colon), ensure_ascii=self.escapes)
        return text.replace("\n", self._break(depth))

    def replacing(self, text: str, container: Container, depth: int, old: range, new: Sequence[str]) -> Splice:
        """Put parts that are already spelt in the place of the `old` ones, of which there may be none."""
        parts = container.parts
        if not parts or (len(old) == len(parts) and not new):
            separator = self.comma + self._break(depth + 1)
            inside = self._break(depth + 1) + separator.join(new) + self._break(depth) if new else ""
            return Splice(container.start + 1, container.end - 1, inside)
        separator = self._separator(text, container)
        if old and new:
            return Splice(parts[old.start].start, parts[old.stop - 1].end, separator.join(new))
        if old.stop < len(parts):
            return Splice(parts[old.start].start, parts[old.stop].start, "".join(one + separator for one in new))
        return Splice(parts[old.start - 1].end, parts[-1].end, "".join(separator + one for one in new))

    def _separator(self, text: str, container: Container) -> str:
        parts = container.parts
        if len(parts) > 1:
            return text[parts[0].end : parts[1].start]
        lead = text[container.start + 1 : parts[0].start]
        if lead:
            return "," + lead
        return ", " if self.colon.endswith(" ") else ","

    def _break(self, depth: int) -> str:
        return self.newline + self.indent * depth


def _past_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position
