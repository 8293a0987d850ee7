"""Tables that fit any width and lose no cell."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal

from rich.text import Text

from treadle.frontends.terminal.drawing.text import Rows, line, wrapped

Align = Literal["left", "center", "right"]
Cells = Sequence[Text]

_NARROWEST = 8


def boxed(heading: Cells, body: Sequence[Cells], aligns: Sequence[Align], width: int) -> Rows:
    widths = _widths([heading, *body], width - 3 * len(heading) - 1)
    if widths is None:
        return _as_records(heading, body, width)

    def rule(left: str, middle: str, right: str) -> Text:
        return line((left + middle.join("─" * (one + 2) for one in widths) + right, "dim"))

    def rows(cells: Cells) -> Rows:
        bar, laid_out = line((" │ ", "dim")), _laid_out(cells, widths, aligns)
        return [line(("│ ", "dim"), bar.join(parts), (" │", "dim")) for parts in laid_out]

    inside = [row for cells in body for row in rows(cells)]
    return [rule("┌", "┬", "┐"), *rows(heading), rule("├", "┼", "┤"), *inside, rule("└", "┴", "┘")]


def columns(body: Sequence[Cells], width: int) -> Rows:
    """With no borders."""
    widths = _widths(body, width - 2 * (len(body[0]) - 1)) if body else []
    if widths is None:
        return [row for cells in body for row in wrapped(Text("  ").join(cells), width)]
    rows = [Text("  ").join(parts) for cells in body for parts in _laid_out(cells, widths, ["left"] * len(widths))]
    for row in rows:
        row.rstrip()
    return rows


def _widths(table: Sequence[Cells], room: int) -> list[int] | None:
    """Narrow columns get all that they want, and the others share the rest. None if that is too little."""
    wanted = [
        max([2, *(part.cell_len for cell in column for part in cell.split())]) for column in zip(*table, strict=True)
    ]
    widths = list(wanted)
    for done, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[index] = min(wanted[index], room // (len(wanted) - done))
        room -= widths[index]
    return widths if all(got >= min(want, _NARROWEST) for got, want in zip(widths, wanted, strict=True)) else None


def _laid_out(cells: Cells, widths: Sequence[int], aligns: Sequence[Align]) -> list[Rows]:
    stacks = [wrapped(cell, width) for cell, width in zip(cells, widths, strict=True)]
    rows = [[part or Text() for part in parts] for parts in zip_longest(*stacks)]
    for parts in rows:
        for part, width, align in zip(parts, widths, aligns, strict=True):
            part.align(align, width)
    return rows


def _as_records(heading: Cells, body: Sequence[Cells], width: int) -> Rows:
    if not body:
        return wrapped(Text(" | ").join(heading), width)
    rows: Rows = []
    for cells in body:
        for position, (name, cell) in enumerate(zip(heading, cells, strict=True)):
            rows += wrapped(line(name, ": ", cell), width, "  " if position else "• ")
    return rows
