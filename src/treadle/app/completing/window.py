"""The text around the cursor that the model is shown."""

import re
import string
from collections.abc import Iterable
from typing import NamedTuple

from treadle.app.completing.buffer import Buffer, Point
from treadle.core.text import with_lf

_CLOSERS = ")]}>\"'`"
_TOP = Point(0, 0)
_OPENS_A_BLOCK = re.compile(r"(?:[:{(\[]|[=-]>|\b(?:do|then|else|begin))\s*\Z")
_OF_A_TOKEN = string.ascii_letters + string.digits + "_+/=.-"


class Window(NamedTuple):
    start: Point
    cursor: Point
    prefix: str
    rest: str  # of the cursor's line
    below: str  # from the end of that line

    @property
    def line(self) -> str:
        """Up to the cursor."""
        return self.prefix[self.prefix.rfind("\n") + 1 :]

    @property
    def opens_a_block(self) -> bool:
        return _OPENS_A_BLOCK.search(self.line.rstrip()[-8:]) is not None

    @property
    def wants_several_lines(self) -> bool:
        """On an empty line, or where a block has begun and has no body yet."""
        if self.rest.strip():
            return False
        return not self.line.strip() or (self.opens_a_block and indent_of(self.next_line) <= indent_of(self.line))

    @property
    def next_line(self) -> str:
        """The next line that is not blank."""
        return next(filter(str.strip, self.below.split("\n")), "")

    def typed_since(self, earlier: "Window", buffer: Buffer) -> str | None:
        """None if more has happened than typing on, and the editor closing brackets."""
        if self.start == earlier.start:
            typed = self.prefix[len(earlier.prefix) :] if self.prefix.startswith(earlier.prefix) else None
        elif self.start <= earlier.cursor <= self.cursor:
            typed = buffer.between(earlier.cursor, self.cursor)
            typed = typed if (earlier.prefix + typed).endswith(self.prefix) else None
        else:
            return None
        if typed is None or self.below != earlier.below or earlier.cursor.after(typed) != self.cursor:
            return None
        is_same = self.rest.endswith(earlier.rest) and not self.rest.removesuffix(earlier.rest).strip(_CLOSERS)
        return typed if is_same else None


def window_at(buffer: Buffer, cursor: Point, start: Point, room_before: int, room_after: int) -> Window:
    """Room is in bytes. It keeps its earlier `start` for as long as it can, so that prompt caches hit."""
    prefix = _prefix_from(buffer, start, cursor, room_before)
    if prefix is None:
        start = _fresh_start(buffer, cursor, room_before * 3 // 4)
        prefix = buffer.between(start, cursor)
    if start.column:
        prefix = prefix.lstrip(_OF_A_TOKEN)  # half of a secret would not be known for one
    line = buffer.line(cursor.line)
    rest = line[cursor.column : cursor.column + room_after]
    if size_of(rest) > room_after // 3:
        rest = rest[: _characters_in(rest, room_after // 3)].rstrip(_OF_A_TOKEN)
        return Window(start, cursor, prefix, rest, "")
    return Window(start, cursor, prefix, rest, _below(buffer, cursor.line, room_after * 2 // 3))


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def indent_of(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(4))


def lines_within(lines: Iterable[str], room: int) -> list[str]:
    kept = []
    for line in lines:
        if (room := room - (len(line) if line.isascii() else size_of(line))) < 0:
            break
        kept.append(line)
    return kept


def _prefix_from(buffer: Buffer, start: Point, cursor: Point, room: int) -> str | None:
    """None if it would be too long, or needlessly short."""
    if start > cursor or cursor.line - start.line > room or buffer.nearest(start) != start:
        return None
    if sum(map(len, buffer.lines[start.line : cursor.line])) + cursor.column - start.column > room:
        return None
    size = size_of(prefix := buffer.between(start, cursor))
    return prefix if size <= room and (start == _TOP or size >= room // 2) else None


def _fresh_start(buffer: Buffer, cursor: Point, room: int) -> Point:
    line = buffer.lines[cursor.line][max(cursor.column - room - 1, 0) : cursor.column]
    if size_of(line) > room:
        return Point(cursor.line, cursor.column - _characters_in(line[::-1], room))
    above = map(buffer.lines.__getitem__, reversed(range(cursor.line)))
    return Point(cursor.line - len(lines_within(above, room - size_of(line))), 0)


def _below(buffer: Buffer, line: int, room: int) -> str:
    following = range(line + 1, len(buffer.lines))
    kept = lines_within(map(buffer.lines.__getitem__, following), room - 1)
    return "\n" + with_lf("".join(kept)) if following else ""


def _characters_in(text: str, room: int) -> int:
    return len(text.encode(errors="replace")[:room].decode(errors="ignore"))
