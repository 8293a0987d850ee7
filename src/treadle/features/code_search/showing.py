"""Hits as compact text: where each is, and the few lines of it that matter."""

import os
from collections import Counter
from collections.abc import Sequence
from textwrap import dedent

from treadle.core.retrieval import Hit
from treadle.core.text import one_line, well_formed
from treadle.core.words import terms

_LINES_BY_PLACE = (8, 5, 5, 3)  # and the last of these for the rest
_WIDEST = 200
_STEM = 5  # letters, a rough way to let "refreshed" find "refresh"


def passages(hits: Sequence[Hit], query: str, *, whole: bool = False) -> str:
    """What is outside the project, or in a PDF, is shown `whole`, since a Read could not simply fetch the rest."""
    stems = {word[:_STEM] for word in terms(query) if len(word) > 2 or not word.isascii()}
    parts = []
    for place, hit in enumerate(hits):
        if whole or hit.page or os.path.isabs(hit.path):
            parts.append(f"{_heading(hit, hit.line)}\n{hit.text}")
            continue
        rows = hit.text.split("\n")
        size = _LINES_BY_PLACE[min(place, len(_LINES_BY_PLACE) - 1)]
        start = _best_start(rows, stems, size)
        shown = dedent("\n".join(row for row in rows[start : start + size] if row.strip())).split("\n")
        parts.append("\n".join([_heading(hit, hit.line + start), *(f"  {_cut(row, stems)}" for row in shown)]))
    return "\n".join(parts)


def definitions(hits: Sequence[Hit]) -> str:
    """The more there are, the less of each."""
    size = max(30 // (len(hits) or 1), 3)
    parts = []
    for hit in hits:
        rows = dedent(hit.text).split("\n")
        parts.append(_heading(hit, hit.line))
        parts += (f"  {_cut(row, set())}" for row in rows[:size])
        if len(rows) > size:
            parts.append("  …")
    return "\n".join(parts)


def lines(hits: Sequence[Hit]) -> str:
    return "\n".join(f"{_heading(hit, hit.line)}: {one_line(hit.text, _WIDEST)}" for hit in hits)


def _heading(hit: Hit, line: int) -> str:
    path = well_formed(hit.path).replace("\n", "\\n")
    place = f"{path} page {hit.page}" if hit.page else f"{path}:{line}"
    return f"{place} ({one_line(hit.title, 120)})" if hit.title else place


def _best_start(rows: list[str], stems: set[str], size: int) -> int:
    """Of the window with the most of the query's words. A word that is on few lines counts for more."""
    found = [stems.intersection(word[:_STEM] for word in terms(row)) for row in rows]
    spread = Counter(stem for row in found for stem in row)

    def worth(start: int) -> float:
        return sum(1 + 1 / spread[stem] for stem in sorted(set[str]().union(*found[start : start + size])))

    return max((start for start in range(len(rows)) if not start or found[start]), key=worth)


def _cut(row: str, stems: set[str]) -> str:
    if len(row) <= 2 * _WIDEST:
        return row
    folded = row.lower()
    rarest = min((stem for stem in sorted(stems) if stem in folded), key=folded.count, default="")
    start = max(folded.find(rarest) - _WIDEST // 2, 0)
    end = start + 2 * _WIDEST
    return ("…" if start else "") + row[start:end] + ("…" if end < len(row) else "")
