"""Finds the span that `old_string` means. A loose match only ever finds a span; it never changes text."""

import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from heapq import nlargest
from itertools import accumulate
from typing import NamedTuple

# One character for one, so that positions in folded text are positions in the real text.
_FOLDS = str.maketrans("‘’‚‛“”„‟‐‑‒–—―−\u00a0\u2009\u202f\u3000，：；（）！？", "''''\"\"\"\"-------    ,:;()!?")
_TAB_SIZES = (4, 8, 2, 3)
_MOST_LINES_SHOWN = 12


class Match(NamedTuple):
    """A span with as many lines as the text that was sought."""

    start: int
    end: int
    tolerated: str = ""  # the kind of difference that was forgiven, if any
    reindent: Callable[[str], str] = str  # indents a new line as the file does


def find(text: str, sought: str) -> list[Match]:
    """The matches of the strictest kind that has any. Both texts have LF line ends. Matches may overlap."""
    return (
        list(_substrings(text, sought, ""))
        or list(_substrings(text.translate(_FOLDS), sought.translate(_FOLDS), "quotes, dashes or full-width marks"))
        or list(_whole_lines(text, sought))
    )


def bare(line: str) -> str:
    """The line without its outer whitespace, and with plain quotes and dashes: what a loose match compares."""
    return (line if line.isascii() else line.translate(_FOLDS)).strip()


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _substrings(text: str, sought: str, tolerated: str) -> Iterator[Match]:
    start = text.find(sought)
    while start >= 0:
        yield Match(start, start + len(sought), tolerated)
        start = text.find(sought, start + 1)


def _whole_lines(text: str, sought: str) -> Iterator[Match]:
    lines = text.split("\n")
    wanted = sought.removesuffix("\n").split("\n")
    bare_lines = [bare(line) for line in lines]
    bare_wanted = [bare(line) for line in wanted]
    if not any(bare_wanted):
        return
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    for first in range(len(lines) - len(wanted) + 1):
        after = first + len(wanted)
        if bare_lines[first] == bare_wanted[0] and bare_lines[first:after] == bare_wanted:
            end = starts[after] if sought.endswith("\n") else starts[after] - 1
            if end <= len(text) and (reindent := reindenter(wanted, lines[first:after])):
                yield Match(starts[first], end, "whitespace", reindent)


def reindenter(given: list[str], real: list[str]) -> Callable[[str], str] | None:
    """How to indent new lines as the file does. None unless one shift and one tab size explain every line."""
    pairs = [(indent_of(a), indent_of(b)) for a, b in zip(given, real, strict=True) if a.strip()]
    if all(a == b for a, b in pairs):
        return str
    shifts = {size: {len(b.expandtabs(size)) - len(a.expandtabs(size)) for a, b in pairs} for size in _TAB_SIZES}
    fits = [(size, shift.pop()) for size, shift in shifts.items() if len(shift) == 1]
    if not fits:
        return None
    size, shift = min(fits, key=lambda fit: fit[1] != 0)  # prefer a tab size that needs no shift
    with_tabs = any("\t" in b for _, b in pairs)

    def reindent(line: str) -> str:
        if not line.strip():
            return line
        width = max(len(indent_of(line).expandtabs(size)) + shift, 0)
        tabs, spaces = divmod(width, size) if with_tabs else (0, width)
        return "\t" * tabs + " " * spaces + line.lstrip(" \t")

    return reindent


def nearest(text: str, sought: str) -> str:
    """The numbered lines most like `sought`, with tabs and trailing spaces made visible. May be empty."""
    lines = text.removesuffix("\n").split("\n")
    wanted = sought.strip("\n").split("\n")
    anchor = max(range(len(wanted)), key=lambda n: len(wanted[n].strip()))  # the longest line says most
    words = set(re.findall(r"\w+|\S", wanted[anchor][:500]))

    def overlap(n: int) -> float:
        others = set(re.findall(r"\w+|\S", lines[n][:500]))
        return len(words & others) / (len(words | others) or 1)

    def likeness(first: int) -> float:
        return SequenceMatcher(None, "\n".join(lines[first : first + len(wanted)])[:1000], sought[:1000], False).ratio()

    # Shared words are cheap to count, so they choose the few places that are compared in full.
    candidates = [max(n - anchor, 0) for n in nlargest(10, range(len(lines)), key=overlap)]
    first = max(candidates, key=likeness)
    if likeness(first) < 0.35:
        return ""
    pairs = enumerate(zip(lines[first:], wanted, strict=False))
    first_miss = next((n for n, (line, other) in pairs if line != other), 0)
    start = max(first - 1, first + first_miss - _MOST_LINES_SHOWN // 2, 0)
    end = min(first + len(wanted) + 1, start + _MOST_LINES_SHOWN, len(lines))
    return "\n".join(f"{n + 1}\t{_visible(lines[n][:300])}" for n in range(start, end))


def with_legend(lines: str) -> str:
    """The end of a sentence that shows what `nearest` gave."""
    legend = " (→ is a tab, · a trailing space)" if "→" in lines or "·" in lines else ""
    return f"the nearest lines{legend}:\n{lines}"


def _visible(line: str) -> str:
    body = line.rstrip(" ")
    return body.replace("\t", "→") + "·" * (len(line) - len(body))
