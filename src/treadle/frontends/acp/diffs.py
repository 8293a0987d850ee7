"""A change as an editor wants it: the old text and the new, where a display has only hunks."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from acp.schema import FileEditToolCallContent

from treadle.core.diffs import lines_of
from treadle.core.display import Diff
from treadle.core.text import well_formed

LARGEST_WHOLE = 500_000  # characters of a file that is sent whole


class Hunk(NamedTuple):
    start: int  # in the old text, from 0
    lead: int  # unchanged lines at its start
    old: list[str]
    new: list[str]


def hunks_of(patch: str) -> list[Hunk]:
    hunks: list[Hunk] = []
    for place, size, body in re.findall(r"(?m)^@@ -(\d+),(\d+) .*((?:\n[-+ ].*)*)", patch):
        rows = [row.removesuffix("\r") for row in body.split("\n")[1:]]
        lead = next((at for at, row in enumerate(rows) if row[0] != " "), 0)
        old, new = ([row[1:] for row in rows if row[0] != other] for other in "+-")
        hunks.append(Hunk(int(place) - (size != "0"), lead, old, new))
    return hunks


def first_line(diff: Diff) -> int | None:
    return next((hunk.start + hunk.lead + 1 for hunk in hunks_of(diff.patch)), None)


def whole(path: str, old: str | None, new: str) -> FileEditToolCallContent:
    """`old` is None for a new file."""
    return FileEditToolCallContent(path=path, old_text=old and _tidy(old), new_text=_tidy(new))


def in_pieces(path: str, diff: Diff, *, is_new: bool) -> Iterator[FileEditToolCallContent]:
    for hunk in hunks_of(diff.patch):
        yield whole(path, None if is_new else _joined(hunk.old), _joined(hunk.new))


def patched(text: str, diff: Diff) -> str | None:
    """None unless the diff is complete, and was made from this text."""
    lines = [line.removesuffix("\n") for line in lines_of(_tidy(text))]
    hunks = hunks_of(diff.patch)
    rows = diff.patch.split("\n")
    if [sum(row.startswith(mark) for row in rows) for mark in "+-"] != [diff.added, diff.removed]:
        return None
    result, position = list[str](), 0
    for hunk in hunks:
        if lines[hunk.start : hunk.start + len(hunk.old)] != hunk.old:
            return None
        result += (*lines[position : hunk.start], *hunk.new)
        position = hunk.start + len(hunk.old)
    new = _joined(result + lines[position:])
    return new if not text or text.endswith("\n") else new.removesuffix("\n")


def _joined(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _tidy(text: str) -> str:
    return well_formed(text.replace("\r\n", "\n"))
