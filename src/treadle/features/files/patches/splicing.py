"""Applies hunks to a text. Every line that they keep, or do not reach, stays as it is."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from treadle.core.diffs import lines_of
from treadle.features.files.patches.parsing import Hunk
from treadle.features.files.patches.placing import Place, places_of
from treadle.features.files.replacing import rewritten, split_ending

_MOST_REMARKS = 5


class Patched(NamedTuple):
    text: str
    remarks: list[str]  # on hunks that the model should check


def patched(text: str, hunks: Sequence[Hunk]) -> Patched:
    if not text.endswith("\r"):
        return _patched(text, hunks)
    # Read does not show a lone CR at the very end, and it must not pass for half of a borrowed CRLF.
    result, remarks = _patched(text[:-1], hunks)
    has_lost_its_line = result[-1:] in ("", "\n") and text[-2:-1] not in ("", "\n")
    return Patched(result if has_lost_its_line else result + "\r", remarks)


def _patched(text: str, hunks: Sequence[Hunk]) -> Patched:
    lines = lines_of(text)
    bodies = [split_ending(line)[0] for line in lines]
    is_unended = bool(lines) and not text.endswith("\n")
    borrowed = ""
    if is_unended:  # a last line with no ending borrows one, so that lines can follow it
        borrowed = split_ending(lines[-2])[1] if len(lines) > 1 else "\n"
        lines[-1] += borrowed
    places = places_of(hunks, bodies)

    parts: list[str] = []
    position = 0
    for place in places:
        for start, end, new in _changes(place, lines):
            parts += [*lines[position:start], new]
            position = end
    ends_in_new_text = position == len(lines) and bool(parts and parts[-1])
    result = "".join(parts + lines[position:])

    final_newline = next((hunk.final_newline for hunk in reversed(hunks) if hunk.final_newline is not None), None)
    if final_newline is False or (final_newline is None and is_unended and ends_in_new_text):
        result = split_ending(result)[0]
    elif final_newline is None and position < len(lines):
        result = result.removesuffix(borrowed)
    remarks = [f"Hunk {n}: {place.remark}." for n, place in enumerate(places, 1) if place.remark]
    return Patched(result, remarks[:_MOST_REMARKS])


def _changes(place: Place, lines: list[str]) -> list[tuple[int, int, str]]:
    """For each run of - and + rows, the lines that go and the text that takes their place."""
    changes, start = [], place.start
    for is_kept, group in groupby(place.hunk.rows, key=lambda row: row.sign == " "):
        rows = list(group)
        end = start + sum(row.sign != "+" for row in rows)
        if not is_kept:
            old, new = ("".join(f"{row.text}\n" for row in rows if row.sign == sign) for sign in "-+")
            newline = split_ending(lines[max(end - 1, 0)])[1] if lines else "\n"
            changes.append((start, end, rewritten("".join(lines[start:end]), old, new, newline, place.reindent)))
        start = end
    return changes
