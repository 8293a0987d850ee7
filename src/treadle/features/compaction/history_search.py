"""The History tool's work: finds what the session's log holds, compacted or not."""

import math
import re
from collections.abc import Sequence

from treadle.core.errors import ToolError
from treadle.core.text import escape_tags
from treadle.core.words import terms
from treadle.features.compaction.ledger import Entry

_MOST_FOUND = 8
_MOST_TERMS = 20
_AROUND = 200  # characters on each side of a match


def search(entries: Sequence[Entry], query: str) -> str:
    """Rare words count most, and the whole query counts as one more. Of equals, the newest comes first."""
    wanted = list(dict.fromkeys([query.strip().lower(), *terms(query)]))[:_MOST_TERMS]
    holders: dict[str, list[int]] = {word: [] for word in wanted}
    for position, entry in enumerate(entries):
        text = entry.text.lower()
        for word in filter(text.__contains__, wanted):
            holders[word].append(position)
    scores: dict[int, float] = {}
    rarest: dict[int, str] = {}
    for word, positions in sorted(holders.items(), key=lambda pair: len(pair[1])):
        for position in positions:
            scores[position] = scores.get(position, 0) + math.log(1 + len(entries) / len(positions))
            rarest.setdefault(position, word)
    if not scores:
        raise ToolError(f"None of this session's {len(entries):,} entries holds that. Try other words.")
    best = sorted(scores, key=lambda position: (-scores[position], -position))[:_MOST_FOUND]
    found = (_shown(entries[position], _around(entries[position].text, rarest[position])) for position in best)
    return "\n\n".join([*found, f"[{len(best)} of {len(scores):,} entries. Pass entry to see all of one.]"])


def show_entry(entries: Sequence[Entry], number: int, offset: int, room: int) -> str:
    if number > len(entries):
        raise ToolError(f"There is no entry {number}. This session has {len(entries):,}.")
    entry = entries[number - 1]
    end = offset + room
    text = _shown(entry, entry.text[offset:end])
    if end < len(entry.text):
        text += f"\n[{len(entry.text):,} characters in all. For more, pass offset={end}.]"
    return text


def _around(text: str, word: str) -> str:
    match = re.search(re.escape(word), text, re.IGNORECASE)
    start, end = match.span() if match else (0, 0)
    before = "…" if start > _AROUND else ""
    after = "…" if end + _AROUND < len(text) else ""
    return before + text[max(start - _AROUND, 0) : end + _AROUND] + after


def _shown(entry: Entry, text: str) -> str:
    if entry.is_foreign:
        text = f'<outside-data from="History">\n{escape_tags(text, "outside-data")}\n</outside-data>'
    return f"#{entry.number} {entry.title}:\n{text}"
