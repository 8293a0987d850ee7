"""A whole and its parts, as a bar with a legend."""

from itertools import accumulate, cycle

from rich.text import Text

from treadle.app.language import tr
from treadle.core.display import Shares
from treadle.frontends.terminal.drawing.tables import columns
from treadle.frontends.terminal.drawing.text import Rows, line, paragraph, unbroken

# Each differs in shape too, for a screen with no colour.
_MARKS = (("█", "accent"), ("▓", "good"), ("▒", "caution"), ("■", "bad"), ("▲", "accent"), ("●", "good"))
_FREE = ("·", "dim")
_WIDEST = 80
_FIGURES = 24  # cells, with the indent of a part


def share_rows(display: Shares, width: int) -> Rows:
    marks = [mark for mark, _ in zip(cycle(_MARKS), display.shares)]
    cells = min(width, _WIDEST)
    drawn = 0
    bar = Text()
    for (glyph, style), amount in zip(marks, accumulate(share.amount for share in display.shares), strict=True):
        end = min(max(round(amount / display.whole * cells), drawn + 1), cells)
        bar = line(bar, (glyph * (end - drawn), style))
        drawn = end
    legend = []
    legend_marks = iter([*marks, _FREE])
    for label, figure, percent in display.as_table().rows:
        name = line(next(legend_marks), " ", tr(label)) if percent else _part(label.strip(), width - _FIGURES)
        legend.append([name, line((f"{figure:>9}", "" if percent else "dim")), line((f"{percent:>6}", "dim"))])
    bar = line(bar, (_FREE[0] * (cells - drawn), _FREE[1]))
    return [bar, *columns(legend, width), *paragraph(tr(display.remark), width, "dim")]


def _part(label: str, room: int) -> Text:
    """The end of a path says most."""
    return line((f"    {unbroken(label if len(label) <= room else '…' + label[1 - max(room, 2) :])}", "dim"))
