"""Line differences, in time that follows the size of the change rather than of the file."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from treadle.core.display import Diff

_CONTEXT = 3
_LONGEST_ROW = 1_000
_MOST_COMPARED = 4_000  # difflib is quadratic at worst


class Block(NamedTuple):
    """`old[old_start:old_end]` became `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def lines_of(text: str) -> list[str]:
    """Split at LF only, keeping the ends. `str.splitlines` also splits at form feeds and U+2028."""
    *ended, rest = text.split("\n")
    return [line + "\n" for line in ended] + ([rest] if rest else [])


def shared_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """How many items are alike at the start, and how many of the rest at the end."""
    most = min(len(old), len(new))
    head = next((n for n in range(most) if old[n] != new[n]), most)
    tail = next((n for n in range(most - head) if old[-1 - n] != new[-1 - n]), most - head)
    return head, tail


def changed_blocks(old: Sequence[str], new: Sequence[str]) -> list[Block]:
    head, tail = shared_ends(old, new)
    old_end, new_end = len(old) - tail, len(new) - tail
    if max(old_end, new_end) - head <= _MOST_COMPARED:
        return _compared(old, new)
    # Changes far apart in a long file are compared one by one, between lines that cannot be mistaken.
    landmarks = [(head + a, head + b) for a, b in _landmarks(old[head:old_end], new[head:new_end])]
    blocks: list[Block] = []
    old_at = new_at = head
    for old_stop, new_stop in (*landmarks, (old_end, new_end)):
        if (before := old[old_at:old_stop]) != (after := new[new_at:new_stop]):
            blocks += (Block(a + old_at, b + old_at, c + new_at, d + new_at) for a, b, c, d in _compared(before, after))
        old_at, new_at = old_stop + 1, new_stop + 1
    return blocks


def _landmarks(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """As in patience diff: the places of the most lines that each side has once, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: n for n, line in enumerate(new) if in_new[line] == 1 and in_old[line] == 1}
    pairs = [(n, places[line]) for n, line in enumerate(old) if line in places]
    ends: list[int] = []  # of the best rising chain of each length
    lengths = []
    for _, place in pairs:
        length = bisect_left(ends, place)
        lengths.append(length)
        ends[length : length + 1] = [place]
    chain: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(chain) - 1:
            chain.append(pair)
    return chain[::-1]


def _compared(old: Sequence[str], new: Sequence[str]) -> list[Block]:
    head, tail = shared_ends(old, new)
    old_end, new_end = len(old) - tail, len(new) - tail
    if old_end - head == new_end - head == 1:
        return [Block(head, old_end, head, new_end)]
    if max(old_end, new_end) - head <= _MOST_COMPARED:
        opcodes = SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_opcodes()
        return [Block(a + head, b + head, c + head, d + head) for kind, a, b, c, d in opcodes if kind != "equal"]
    if old_end == new_end:
        return [Block(n, n + 1, n, n + 1) for n in range(head, old_end) if old[n] != new[n]]
    return [Block(head, old_end, head, new_end)]


def kept_runs(old: str, new: str) -> list[tuple[int, int, int]]:
    """The start in `old`, the start in `new` and the length of each stretch that is in both."""
    head, tail = shared_ends(old, new)
    runs = [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]
    if max(len(old), len(new)) - head - tail <= _MOST_COMPARED:
        matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail], autojunk=False)
        middle = [(head + a, head + b, size) for a, b, size in matcher.get_matching_blocks()]
        runs += [(a, b, size) for a, b, size in middle if any(map(str.isalnum, old[a : a + size]))]  # not a lone quote
    return runs


def unified(before: str, after: str, limit: int = 30_000) -> str:
    """The hunks of a unified diff, cut at `limit` characters."""
    return diff_of("", before, after, limit).patch


def diff_of(path: str, before: str, after: str, limit: int = 30_000, *, whole_lines: bool = False) -> Diff:
    old, new = lines_of(before), lines_of(after)
    blocks = changed_blocks(old, new)
    rows, size = [], 0
    for row in _rows(old, new, blocks):
        row = row.removesuffix("\n")
        is_kept = len(row) <= _LONGEST_ROW or (whole_lines and not row.startswith(" "))
        rows.append(row if is_kept else f"{row[:_LONGEST_ROW]}… [{len(row) - _LONGEST_ROW:,} more characters]")
        size += len(rows[-1]) + 1
        if size > limit:
            rows[-1] = "[The rest of the change is not shown.]"
            break
    added = sum(block.new_end - block.new_start for block in blocks)
    removed = sum(block.old_end - block.old_start for block in blocks)
    return Diff(path, "\n".join(rows), added, removed)


def _rows(old: list[str], new: list[str], blocks: list[Block]) -> Iterator[str]:
    hunks: list[list[Block]] = []
    for block in blocks:
        if hunks and block.old_start - hunks[-1][-1].old_end <= 2 * _CONTEXT:
            hunks[-1].append(block)
        else:
            hunks.append([block])
    for hunk in hunks:
        first, last = hunk[0], hunk[-1]
        lead, trail = min(_CONTEXT, first.old_start), min(_CONTEXT, len(old) - last.old_end)
        position = first.old_start - lead
        yield f"@@ -{_range(position, last.old_end + trail)} +{_range(first.new_start - lead, last.new_end + trail)} @@"
        for block in hunk:
            yield from (" " + line for line in old[position : block.old_start])
            yield from ("-" + line for line in old[block.old_start : block.old_end])
            yield from ("+" + line for line in new[block.new_start : block.new_end])
            position = block.old_end
        yield from (" " + line for line in old[position : position + trail])


def _range(start: int, end: int) -> str:
    """Lines count from 1, but an empty range names the line before it."""
    first = start + 1 if end > start else start
    return f"{first},{end - start}"
