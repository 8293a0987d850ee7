"""Splits a diff into parts that one reviewer can read. Every character of it is in some part."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.text import harmless
from treadle.features.review.changes import FileDiff, Row, label

_GAP = "   ...\n"
_NARROWEST = 200  # characters of a line that are never divided
_CONTINUED = "continued from another part"


class Part(NamedTuple):
    text: str
    paths: tuple[str, ...]


def split(diffs: Iterable[FileDiff], room: int) -> list[Part]:
    """`room` is in bytes. A file is kept whole if it fits in a part, and so is a hunk."""
    pieces = [(diff.path, text) for diff in diffs for text in _pieces(diff, room)]
    groups = _packed([_size(text) for _, text in pieces], room)
    return [
        Part("".join(pieces[n][1] for n in group), tuple(dict.fromkeys(pieces[n][0] for n in group)))
        for group in groups
    ]


def redacted(diff: FileDiff, redact: Callable[[str], str]) -> FileDiff:
    """Before it is split, since half of a secret would not be known for one."""

    def clean(row: Row) -> Row:
        return row._replace(text=redact(row.text)) if len(row.text) > _NARROWEST else row

    return replace(diff, hunks=tuple(tuple(map(clean, hunk)) for hunk in diff.hunks))


def excerpt(diff: FileDiff, line: int, room: int) -> str:
    """As much of the file's diff as fits around a line."""
    rows = [row for hunk in diff.hunks for row in (*hunk, None)][:-1]
    centre = next((n for n, row in enumerate(rows) if row and row.line == line), 0)

    def reach(side: Iterable[Row | None]) -> Iterator[str]:
        left = room // 2
        for row in side:
            text = "".join(_written(row, room)) if row else _GAP
            if _size(text) > left:
                yield f"{text[: left // 4]}\n   [The rest is not shown here.]\n"
                return
            left -= _size(text)
            yield text

    return "".join([_heading(diff), *list(reach(reversed(rows[:centre])))[::-1], *reach(rows[centre:])])


def _pieces(diff: FileDiff, room: int) -> Iterator[str]:
    later = _heading(diff, _CONTINUED)
    room -= _size(later)
    runs: list[str] = []
    for number, hunk in enumerate(diff.hunks):
        rows = [_GAP] if number else []
        rows += (text for row in hunk for text in _written(row, room))
        runs += ("".join(rows[n] for n in group) for group in _packed(list(map(_size, rows)), room))
    for number, group in enumerate(_packed(list(map(_size, runs)), room) or [range(0)]):
        yield (later if number else _heading(diff)) + "".join(runs[n] for n in group)


def _packed(sizes: Sequence[int], room: int) -> list[range]:
    starts, used = list[int](), 0
    for place, size in enumerate(sizes):
        if not starts or used + size > room:
            starts.append(place)
            used = 0
        used += size
    return [range(start, end) for start, end in zip(starts, [*starts[1:], len(sizes)], strict=False)]


def _heading(diff: FileDiff, *more: str) -> str:
    remarks = "; ".join((*diff.remarks, *more))
    return f"\n=== {label(diff.path)}{f' ({remarks})' if remarks else ''}\n"


def _written(row: Row, room: int) -> Iterator[str]:
    """A very long line takes several rows, each with its number."""
    width = max(room // 8, _NARROWEST)
    text = row.text if row.text.isascii() and row.text.isprintable() else harmless(row.text)
    for start in range(0, len(text) or 1, width):
        yield f"{row.line or '':>5} {row.mark} {text[start : start + width]}\n"


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
