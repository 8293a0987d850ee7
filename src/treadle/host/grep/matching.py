"""The lines of one file that match, read a block at a time."""

import codecs
import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from treadle.host.grep.patterns import Pattern

_BLOCK = 1 << 20  # characters
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_ENCODINGS = {"auto": "utf-8", "latin1": "cp1252"}  # as a browser takes that name


class Line(NamedTuple):
    number: int
    text: str
    spans: list[tuple[int, int]]  # of its matches


def blocks_of(path: str, encoding: str, *, whole: bool, on_block: Callable[[], object]) -> Iterator[str]:
    """Each ends with a line. A byte order mark outweighs `encoding`."""
    with open(path, "rb") as raw:
        start = raw.peek(3)
        name = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
        name = name or _ENCODINGS.get(encoding, encoding)
        file = io.TextIOWrapper(raw, name, "surrogateescape" if name.startswith("utf-8") else "replace", newline="\n")
        while block := file.read(_BLOCK):
            is_text = "\0" not in block  # a binary file may have no end of line for gigabytes
            if is_text and whole:
                block += file.read()
            elif is_text and not block.endswith("\n"):
                block += file.readline()
            on_block()
            yield block


def count_in(block: str, pattern: Pattern) -> int:
    if not pattern.clue.search(block):
        return 0
    return sum(map(bool, map(pattern.whole.search, filter(pattern.clue.search, _split(block)))))


def lines_of(blocks: Iterable[str], pattern: Pattern, margin: int = 0) -> Iterator[Line]:
    """Each line that matches, and at least `margin` lines on either side of it."""
    first = 1
    for block in blocks:
        texts = _split(block)
        places: Iterable[int] = range(len(texts))
        if len(texts) > 2 * margin and not count_in(block, pattern):
            places = (*range(margin), *range(len(texts) - margin, len(texts)))
        for place in places:
            matches = pattern.whole.finditer(texts[place]) if pattern.clue.search(texts[place]) else ()
            yield Line(first + place, texts[place], [match.span() for match in matches])
        first += len(texts)


def lines_across(text: str, pattern: Pattern, margin: int = 0) -> Iterator[Line]:
    """Likewise for matches that may span lines. Each line gets its part of the match."""
    matches = pattern.whole.finditer(text)
    match = next(matches, None) if pattern.clue.search(text) else None
    start, number, owed = 0, 1, 0
    while match or owed:
        if match and not owed:
            ahead = _line_above(text, start, match.start(), margin)
            number += text.count("\n", start, ahead)
            start = ahead
        if start >= len(text):
            return
        end = text.find("\n", start) + 1 or len(text) + 1
        spans = []
        while match and match.start() < end:
            spans.append((max(match.start() - start, 0), match.end() - start))
            if match.end() > end:
                break
            match = next(matches, None)
        yield Line(number, text[start : end - 1].removesuffix("\r"), spans)
        owed = margin if spans else max(owed - 1, 0)
        start, number = end, number + 1


def in_context(lines: Iterable[Line], before: int, after: int, most: int | None) -> Iterator[Line]:
    """The first `most` that match, with those around them."""
    earlier = deque[Line](maxlen=before)
    owed = matched = 0
    for line in lines:
        if matched == most and (line.spans or not owed):
            return
        if line.spans:
            yield from (*earlier, line)
            earlier.clear()
            owed, matched = after, matched + 1
        elif owed:
            owed -= 1
            yield line
        else:
            earlier.append(line)


def _split(block: str) -> list[str]:
    return block.replace("\r\n", "\n").removesuffix("\n").split("\n")


def _line_above(text: str, earliest: int, at: int, lines: int) -> int:
    """The start of the line that is so many `lines` above the offset `at`."""
    for _ in range(lines + 1):
        if (at := text.rfind("\n", earliest, at)) < 0:
            return earliest
    return at + 1
