"""The text of a file as an editor has it. An edit costs as much as the lines that it touches."""

import io
from typing import NamedTuple

from treadle.core.text import with_lf

LARGEST = 20_000_000  # characters

_KEY_MARK = "PRIVATE KEY-----"


class Point(NamedTuple):
    """Both count from 0, and the column counts characters."""

    line: int
    column: int

    def after(self, text: str) -> "Point":
        """Where the cursor is once this is typed here."""
        if breaks := text.count("\n"):
            return Point(self.line + breaks, len(text.rpartition("\n")[2]))
        return Point(self.line, self.column + len(text))


class Change(NamedTuple):
    """Whole lines that others have replaced."""

    line: int
    old: list[str]
    new: list[str]


class Buffer:
    def __init__(self, text: str) -> None:
        self.lines = _split(text)  # each with its own ending, but for the last, which has none
        self.size = len(text)
        self.has_held_a_key = _KEY_MARK in text

    @property
    def line_ending(self) -> str:
        return "\r\n" if self.lines[0].endswith("\r\n") else "\n"

    def line(self, number: int) -> str:
        """Without its ending."""
        return self.lines[number].rstrip("\r\n") if number < len(self.lines) else ""

    def nearest(self, point: Point) -> Point:
        if point.line >= len(self.lines):
            return Point(len(self.lines) - 1, len(self.lines[-1]))
        return Point(point.line, min(point.column, len(self.line(point.line))))

    def between(self, start: Point, end: Point) -> str:
        """With LF for each ending."""
        start, end = self.nearest(start), self.nearest(end)
        if start.line >= end.line:
            return self.lines[end.line][start.column : end.column] if start.line == end.line else ""
        first, last = self.lines[start.line][start.column :], self.lines[end.line][: end.column]
        return with_lf("".join([first, *self.lines[start.line + 1 : end.line], last]))

    def replace(self, start: Point, end: Point, text: str) -> Change:
        start, end = sorted((self.nearest(start), self.nearest(end)))
        first, beyond = start.line, end.line + 1
        joined = self.lines[first][: start.column] + text + self.lines[end.line][end.column :]
        if first and joined.startswith("\n") and self.lines[first - 1].endswith("\r"):  # now they are one ending
            first -= 1
            joined = self.lines[first] + joined
        new = _split(joined)
        old = self.lines[first:beyond]
        if beyond != len(self.lines):
            new.pop()  # the empty line after its last ending
        self.lines[first:beyond] = new
        self.size += len(joined) - sum(map(len, old))
        self.has_held_a_key |= _KEY_MARK in joined
        return Change(first, old, new)

    def replace_all(self, text: str) -> Change:
        return self.replace(Point(0, 0), Point(len(self.lines), 0), text)


def _split(text: str) -> list[str]:
    """`str.splitlines` would also split at a form feed, which no editor does."""
    lines = io.StringIO(text, newline="").readlines()
    return lines if lines and not text.endswith(("\n", "\r")) else [*lines, ""]
