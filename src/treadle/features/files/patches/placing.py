"""Finds the lines that each hunk means. A hunk that could mean two places is refused."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from treadle.core.errors import ToolError
from treadle.core.text import one_line
from treadle.features.files.matching import bare, indent_of, nearest, reindenter, with_legend
from treadle.features.files.patches.parsing import Hunk, Row


class Place(NamedTuple):
    hunk: Hunk
    start: int
    is_loose: bool = False
    reindent: Callable[[str], str] = str
    remark: str = ""  # what the model should check

    @property
    def end(self) -> int:
        return self.start + len(self.hunk.old)

    @property
    def end_of_change(self) -> int:
        return self.end - next((n for n, row in enumerate(reversed(self.hunk.rows)) if row.sign != " "), 0)


def places_of(hunks: Sequence[Hunk], lines: list[str]) -> list[Place]:
    """`lines` have no endings. Each hunk takes the first place after the one before, and must have no other."""
    file = _File(lines, hunks)
    places: list[Place] = []
    for number, hunk in enumerate(hunks, 1):
        previous = places[-1] if places else None
        try:
            places.append(file.place(hunk, previous, is_last=number == len(hunks)))
        except ToolError as error:
            raise ToolError(f"Hunk {number} {error}", fault=error.fault) from None
    limit = len(lines)
    for number, place in reversed(list(enumerate(places, 1))):
        if place.hunk.changes_something:
            if (rival := file.rival(place, max(limit, place.end))) is not None:
                raise ToolError(f"Hunk {number} {_fits_twice(place.start, rival)}")
            limit = place.start
    return places


class _Runs:
    """Finds runs of lines. Each line stands as one character, so that `str.find` does it in linear time."""

    def __init__(self, lines: Sequence[str], sought: Sequence[str]) -> None:
        self._letters = {line: chr(n) for n, line in enumerate(dict.fromkeys(sought), 1)}
        self._text = "".join([self._letters.get(line, "\0") for line in lines])
        self._last = {letter: n for n, letter in enumerate(self._text)}

    def starts(self, run: Sequence[str], start: int, end: int) -> Iterator[int]:
        word = "".join(self._letters[line] for line in run)
        end = min(end, min(self._last.get(letter, -len(word)) for letter in word) + len(word))
        while (start := self._text.find(word, start, end)) >= 0:
            yield start
            start += 1


class _File:
    def __init__(self, lines: list[str], hunks: Sequence[Hunk]) -> None:
        self._lines = lines
        self._sought = [line for hunk in hunks for line in hunk.old]
        self._exact = _Runs(lines, self._sought)
        self._anchors: dict[str, list[int]] = {}

    def place(self, hunk: Hunk, previous: Place | None, *, is_last: bool) -> Place:
        if not hunk.old:
            return self._place_addition(hunk, previous.end if previous else 0, is_last=is_last)
        # Two hunks may share context, and a file's last line break may have been taken for an empty line.
        cursors = dict.fromkeys((previous.end, previous.end_of_change) if previous else (0,))
        for form in (hunk, *_without_last_blank(hunk)):
            for cursor in cursors:
                if place := self._first_place(form, cursor, previous):
                    return place
        raise ToolError(self._why_missed(hunk), fault="no_text")

    def rival(self, place: Place, limit: int) -> int | None:
        """Where else the hunk could start, with the next one still in its place at `limit`."""
        hunk, after = place.hunk, place.start + 1
        if hunk.at_end or hunk.number == after or not (hunk.old or hunk.anchors):
            return None
        anchors = self._anchors_in_file(hunk.anchors)
        again = self._follow(anchors, after if hunk.old else place.start) if anchors else None
        if not hunk.old:
            return again + 1 if again is not None and again < limit else None
        other = self._fit(hunk, after, limit, loosely=place.is_loose)
        if other and anchors:
            # The first fit under an anchor is meant, unless its block has a second, or the anchor comes again.
            tops = self._lines_with(anchors[-1])
            if not self._is_in_block(tops[bisect_left(tops, after) - 1], other.start):
                other = None if again is None else self._fit(hunk, again, limit, loosely=place.is_loose)
        return other.start if other else None

    def _first_place(self, hunk: Hunk, cursor: int, previous: Place | None) -> Place | None:
        size, end = len(hunk.old), len(self._lines)
        if hunk.number and hunk.number > cursor and self._lines[hunk.number - 1 : hunk.number - 1 + size] == hunk.old:
            return Place(hunk, hunk.number - 1)
        anchors = self._anchors_in_file(hunk.anchors)
        top = None  # the line of the innermost anchor
        if anchors and not (previous and previous.hunk.anchors == hunk.anchors):
            top = self._follow(anchors, cursor)
            if top is None and not self._is_under(anchors, hunk, cursor, previous):
                return None
        start = max(cursor if top is None else top, end - size if hunk.at_end else 0)
        place = self._fit(hunk, start, end) or self._fit(hunk, start, end, loosely=True)
        if place and top is not None and not place.is_loose and not self._is_in_block(top, place.start):
            nearer = self._fit(hunk, start, place.end - 1, loosely=True)  # an exact fit may be another function's
            if nearer:
                raise ToolError(_fits_twice(nearer.start, place.start))
        if place and anchors != hunk.anchors:
            return place._replace(remark="its @@ line is not in the file")
        return place

    def _is_under(self, anchors: list[str], hunk: Hunk, cursor: int, previous: Place | None) -> bool:
        """For anchors above the cursor: whether nothing that the patch has skipped there fits the hunk."""
        top = self._follow(anchors, 0)
        skipped_until = previous.start if previous else cursor
        return top is not None and not self._fit(hunk, top, skipped_until, loosely=True)

    def _place_addition(self, hunk: Hunk, cursor: int, *, is_last: bool) -> Place:
        end = len(self._lines)
        if hunk.at_end or not end:
            return Place(hunk, end)
        if hunk.number is not None and cursor <= hunk.number <= end:
            return Place(hunk, hunk.number, remark="it has only a line number to go by")
        if hunk.anchors and (top := self._follow(hunk.anchors, max(cursor - 1, 0))) is not None:
            return Place(hunk, top + 1, remark="it has no kept lines, so it went right under its @@ line")
        if is_last and not hunk.anchors:
            return Place(hunk, end, remark="it has no kept lines, so it went at the end")
        raise ToolError("has nothing to place it by. Put some kept lines of the file around its + lines.")

    def _fit(self, hunk: Hunk, start: int, end: int, *, loosely: bool = False) -> Place | None:
        old = hunk.old
        if not loosely:
            return next((Place(hunk, at) for at in self._exact.starts(old, start, end)), None)
        for at in self._loose.starts([bare(line) for line in old], start, end):
            if reindent := _reindenter(hunk, self._lines[at : at + len(old)]):
                return Place(hunk, at, True, reindent, "it matched except for whitespace, quotes or dashes")
        return None

    def _is_in_block(self, top: int, line: int) -> bool:
        """Whether all the lines after `top`, down to `line`, are indented more than it."""
        depth = len(indent_of(self._lines[top]))
        below = (self._lines[n] for n in range(top + 1, line + 1))
        return all(len(indent_of(one)) > depth for one in below if one.strip())

    def _anchors_in_file(self, anchors: list[str]) -> list[str]:
        return [anchor for anchor in anchors if self._lines_with(anchor)]

    def _follow(self, anchors: list[str], start: int) -> int | None:
        """The line of the last anchor, with each taken at its first place after the one before."""
        at = start - 1
        for lines in map(self._lines_with, anchors):
            if (index := bisect_left(lines, at + 1)) == len(lines):
                return None
            at = lines[index]
        return at

    def _lines_with(self, anchor: str) -> list[int]:
        """The numbers of the lines that are the anchor, or else of those that hold it as whole words."""
        if anchor not in self._anchors:
            self._anchors[anchor] = self._by_text.get(bare(anchor)) or list(self._lines_holding(bare(anchor)))
        return self._anchors[anchor]

    def _lines_holding(self, words: str) -> Iterator[int]:
        text, starts = self._joined
        at = text.find(words)
        while at >= 0:
            edges = (text[at - 1] + words[0], words[-1] + text[at + len(words)])
            if not any(edge.replace("_", "a").isalnum() for edge in edges):
                yield bisect_left(starts, at + 1) - 1
            at = text.find(words, at + len(words))

    def _why_missed(self, hunk: Hunk) -> str:
        if elsewhere := self._fit(hunk, 0, len(self._lines), loosely=True):
            where = "at the end of the file" if hunk.at_end else "after its @@ line and the hunk before it"
            return f"fits at line {elsewhere.start + 1}, which is not {where}. Give hunks in the order of the file."
        text = "\n".join(self._lines)
        new = "\n".join(row.text for row in hunk.rows if row.sign != "-")
        is_there = len(new.strip()) > 10 and new in text and any(row.sign == "+" for row in hunk.rows)
        done = " Its result is already there, so it may be done." if is_there else ""
        if lines := nearest(text, "\n".join(hunk.old)):
            return f"was not found.{done} Copy its kept and - lines exactly from {with_legend(lines)}"
        first = one_line(next(filter(str.strip, hunk.old), ""), 80)
        return f"was not found, nor anything like `{first}`.{done} Read the file, and copy the lines from there."

    @cached_property
    def _bare(self) -> list[str]:
        return [bare(line) for line in self._lines]

    @cached_property
    def _loose(self) -> _Runs:
        return _Runs(self._bare, [bare(line) for line in self._sought])

    @cached_property
    def _by_text(self) -> dict[str, list[int]]:
        lines: dict[str, list[int]] = {}
        for n, text in enumerate(self._bare):
            lines.setdefault(text, []).append(n)
        return lines

    @cached_property
    def _joined(self) -> tuple[str, list[int]]:
        """The bare lines as one text, and where each starts in it."""
        return "\n".join([*self._bare, ""]), list(accumulate((len(line) + 1 for line in self._bare), initial=0))


def _reindenter(hunk: Hunk, real: list[str]) -> Callable[[str], str] | None:
    rows = (row for row in hunk.rows if row.sign != "+")
    # Context that lacks its sign has given up a space of its indentation for one. The other lines are right.
    if all(line == text or (sign == " " and line == f" {text}") for (sign, text), line in zip(rows, real, strict=True)):
        return str
    return reindenter(hunk.old, real)


def _without_last_blank(hunk: Hunk) -> list[Hunk]:
    if hunk.rows[-1] != Row(" ", "") or len(hunk.old) < 2:
        return []
    return [replace(hunk, rows=hunk.rows[:-1])]


def _fits_twice(first: int, second: int) -> str:
    return (
        f"fits at both line {first + 1} and line {second + 1}. Give it more kept lines, "
        "or after its @@ a line that is above only the place that you mean."
    )
