"""A patch with line numbers, highlighting, and the changed words marked."""

import re
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

from rich.text import Text

from treadle.app.language import tr
from treadle.core.display import Diff, Diffs
from treadle.frontends.terminal.drawing.code import Highlighter
from treadle.frontends.terminal.drawing.text import Rows, folded, line, more_lines, unbroken, wrapped

_STYLES = {"+": "added", "-": "removed", " ": ""}
_VISIBLE_SPACES = str.maketrans({"\t": "→   ", "\r": "␍", " ": "·"})
_MOST_WORDS = 300
_LEAST_LIKENESS = 0.4


def diff_rows(path: str, patch: str, width: int, most_lines: int | None = None, hint: str = " (Ctrl+O)") -> Rows:
    sources = patch.split("\n") if patch else []
    shown = sources[:most_lines]
    extension = path.rpartition("/")[2].rpartition(".")[2]
    rows: Rows = []
    starts = [position for position, source in enumerate(shown) if source.startswith("@@")]
    for start, end in pairwise([*starts, len(shown)]):
        if rows:
            rows.append(line(("   ⋮", "dim")))
        rows += _hunk(shown[start], shown[start + 1 : end], extension, width)
    if left := len(sources) - len(shown):
        rows.append(more_lines(left, hint))
    return rows


def named_diff_rows(diff: Diff, width: int, most_lines: int | None = None) -> Rows:
    fate = line((tr(diff.fate), "caution")) if diff.fate else Text()
    heading = Text(" ").join(filter(None, [line((unbroken(diff.names), "bold")), fate, tally(diff)]))
    return [*wrapped(heading, width), *diff_rows(diff.path, diff.patch, width, most_lines)]


def tally(diff: Diff | Diffs) -> Text:
    counts = (("+", diff.added, "good"), ("-", diff.removed, "bad"))
    return Text(" ").join(line((f"{sign}{number:,}", style)) for sign, number, style in counts if number)


def _hunk(header: str, sources: list[str], language: str, width: int) -> Rows:
    old, new = map(int, re.findall(r"[-+](\d+)", header)[:2])
    remarks = [line((tr(source), "caution")) for source in sources if source[:1] not in _STYLES]
    sources = [source for source in sources if source[:1] in _STYLES]
    signs = "".join(source[0] for source in sources)
    pairs = [
        pair
        for run in re.finditer(r"(-+)(\++)", signs)
        for pair in zip(range(*run.span(1)), range(*run.span(2)), strict=False)
    ]
    texts = Highlighter(language).add(_as_shown([source[1:] for source in sources], pairs))
    for text, sign in zip(texts, signs, strict=True):
        text.stylize_before(_STYLES[sign])
    for before, after in pairs:
        _mark_words(texts[before], texts[after])

    digits = max(len(str(max(old, new) + len(sources))), 3)
    room = width - digits - 3
    band = min(max((text.cell_len for text in texts), default=0) + 1, room)
    rows = []
    for sign, text in zip(signs, texts, strict=True):
        gutter = line((f"{old if sign == '-' else new:>{digits}} ", "dim"), (f"{sign} ", _STYLES[sign]))
        for part in folded(text, room):
            rows.append(line(gutter, part, (" " * (band - part.cell_len) if sign != " " else "", _STYLES[sign])))
            gutter = line(" " * (digits + 1), ("  ", _STYLES[sign]))
        if sign != "+":
            old += 1
        if sign != "-":
            new += 1
    return rows + remarks


def _as_shown(lines: list[str], pairs: list[tuple[int, int]]) -> list[str]:
    """Where a line and the one in its place would look the same, what differs is made visible."""
    shown = [text.removesuffix("\r") for text in lines]
    for before, after in pairs:
        if lines[before] == lines[after]:
            shown[after] += f"  [{tr('the line break at its end differs')}]"
        elif lines[before].rstrip().expandtabs(4) == lines[after].rstrip().expandtabs(4):
            for place in (before, after):
                shown[place] = lines[place].translate(_VISIBLE_SPACES)
    return shown


def _mark_words(before: Text, after: Text) -> None:
    old, new = (re.findall(r"[A-Za-z0-9_]+|\s+|.", text.plain) for text in (before, after))
    if max(len(old), len(new)) > _MOST_WORDS:
        return
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    if matcher.ratio() < _LEAST_LIKENESS:
        return
    old_at, new_at = (list(accumulate(map(len, words), initial=0)) for words in (old, new))
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            before.stylize("removed.word", old_at[old_start], old_at[old_end])
            after.stylize("added.word", new_at[new_start], new_at[new_end])
