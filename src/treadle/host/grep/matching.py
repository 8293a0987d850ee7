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
            if "\0" not in block:  # a binary file may have no end of line for gigabytes
                block += file.read() if whole else "" if block.endswith("\n") else file.readline()
            on_block()
            yield block


def count_in(block: str, pattern: Pattern) -> int:
    if not pattern.clue.search(block):
        return 0
    lines = block.replace("\r\n", "\n").removesuffix("\n").split("\n")
    return sum(map(bool, map(pattern.whole.search, filter(pattern.clue.search, lines))))


def lines_of(blocks: Iterable[str], pattern: Pattern) -> Iterator[Line]:
    texts = (text for block in blocks for text in block.replace("\r\n", "\n").removesuffix("\n").split("\n"))
    for number, text in enumerate(texts, 1):
        yield Line(
            number, text, [one.span() for one in pattern.whole.finditer(text)] if pattern.clue.search(text) else []
        )


def lines_across(text: str, pattern: Pattern) -> Iterator[Line]:
    """For matches that may span lines, each of which gets its part."""
    matches = pattern.whole.finditer(text)
    if not (pattern.clue.search(text) and (match := next(matches, None))):
        return
    start = 0
    for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
        end, spans = start + len(line) + 1, []
        while match and match.start() < end:
            spans.append((max(match.start() - start, 0), match.end() - start))
            if match.end() > end:
                break
            match = next(matches, None)
        yield Line(number, line.removesuffix("\r"), spans)
        start = end


def in_context(lines: Iterable[Line], before: int, after: int, most: int | None) -> Iterator[Line]:
    """The first `most` that match, with those around them."""
    earlier, owed, matched = deque[Line](maxlen=before), 0, 0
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
