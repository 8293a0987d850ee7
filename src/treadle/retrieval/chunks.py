"""Cuts text into passages: code at its definitions, documents at their headings, and the rest between lines."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from msgspec import Struct

from treadle.retrieval.outline import MINOR_KINDS, Symbol

LONGEST = 1_500  # characters
_SHORTEST = 350  # a shorter piece joins the next
_LONGEST_TITLE = 200
_LEADS_IN = ("#", "//", "/*", "*", "@", "template")  # comments, decorators and the like, above a definition
_HEADING = re.compile(r"(#{1,6}|={1,6}) +(\S.*)")
_UNDERLINE = re.compile(r"([=\-~^])\1{2,}\s*")


class Chunk(Struct):
    start: int  # in characters
    end: int
    line: int  # from 1
    title: str = ""
    page: int = 0


def code_chunks(text: str, symbols: Sequence[Symbol]) -> list[Chunk]:
    lines = _Lines(text)
    titles, whole_until = {0: ""}, -1
    around: list[Symbol] = []
    for symbol in symbols:
        if symbol.kind in MINOR_KINDS or symbol.first <= whole_until:
            continue
        around = [outer for outer in around if outer.last > symbol.last]
        first = symbol.first
        while first - 1 > whole_until and lines.texts[first - 1].lstrip().startswith(_LEADS_IN):
            first -= 1
        titles[first] = symbol.full_name
        titles[symbol.last + 1] = around[-1].full_name if around else ""
        if lines.size(symbol.first, symbol.last + 1) <= LONGEST:
            whole_until = symbol.last
        else:
            whole_until = symbol.first
            around.append(symbol)
    return _joined(text, lines.pieces(titles), _SHORTEST)


def document_chunks(text: str) -> list[Chunk]:
    """For Markdown, reStructuredText and AsciiDoc. A passage's title holds each heading above it."""
    lines = _Lines(text)
    titles = {0: ""}
    trail: dict[int, str] = {}  # the headings above the line, by level
    is_fenced = False
    for number, (line, below) in enumerate(pairwise([*lines.texts, ""])):
        is_fenced ^= line.startswith("```")
        if is_fenced:
            continue
        if marked := _HEADING.match(line):
            level, heading = len(marked[1]), marked[2].rstrip("# ")
        elif line[:1].isalnum() and _UNDERLINE.fullmatch(below):
            level, heading = "=-~^".index(below[0]) + 1, line.strip()
        else:
            continue
        trail = {above: words for above, words in trail.items() if above < level} | {level: heading}
        titles[number] = " > ".join(trail.values())[-_LONGEST_TITLE:]
    return _joined(text, lines.pieces(titles), 0)


def plain_chunks(text: str) -> list[Chunk]:
    return _joined(text, _Lines(text).pieces({0: ""}), 0)


class _Lines:
    def __init__(self, text: str) -> None:
        self.texts = text.split("\n")
        self._starts = list(accumulate((len(line) + 1 for line in self.texts), initial=0))

    def size(self, first: int, end: int) -> int:
        return self._starts[min(end, len(self.texts))] - self._starts[first]

    def pieces(self, titles: dict[int, str]) -> Iterator[Chunk]:
        """One from each titled line to the next, or several of about the same size if that would be too long."""
        for first, end in pairwise(sorted({*titles, len(self.texts)})):
            start, stop = self._starts[first], self._starts[min(end, len(self.texts))]
            while start < stop:
                parts = math.ceil((stop - start) / LONGEST)
                cut = stop if parts == 1 else self._cut_near(start, start + (stop - start) // parts)
                yield Chunk(start, cut, bisect_right(self._starts, start), titles[first])
                start = cut

    def _cut_near(self, start: int, wish: int) -> int:
        """After a blank line if there is one, else after a line, else after a word."""
        low = bisect_left(self._starts, (start + wish) // 2 + 1)
        high = bisect_right(self._starts, min(start + LONGEST, wish + LONGEST // 5))
        if lines := range(low, high):
            best = min(lines, key=lambda line: (bool(self.texts[line - 1].strip()), abs(self._starts[line] - wish)))
            return self._starts[best]
        line = bisect_right(self._starts, wish) - 1
        column = wish - self._starts[line]
        space = self.texts[line].rfind(" ", max(column - 100, 0), column)
        return self._starts[line] + space + 1 if space >= 0 else wish


def _joined(text: str, pieces: Iterator[Chunk], shortest: int) -> list[Chunk]:
    """Without blank edges. A short piece, or a heading with nothing under it, joins the next."""
    chunks: list[Chunk] = []
    for piece in pieces:
        body = text[piece.start : piece.end].rstrip()
        if not body:
            continue
        blank = body.rfind("\n", 0, len(body) - len(body.lstrip())) + 1
        piece.start, piece.end = piece.start + blank, piece.start + len(body)
        piece.line += body.count("\n", 0, blank)
        last = chunks[-1] if chunks else None
        if not last or piece.end - last.start > LONGEST:
            chunks.append(piece)
        elif last.end - last.start < shortest:
            names = dict.fromkeys(filter(None, [*last.title.split(", "), piece.title]))
            last.end, last.title = piece.end, ", ".join(names)[:_LONGEST_TITLE]
        elif not shortest and _HEADING.fullmatch(text, last.start, last.end):
            last.end, last.title = piece.end, piece.title
        else:
            chunks.append(piece)
    return chunks
