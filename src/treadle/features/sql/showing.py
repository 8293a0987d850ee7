"""Rows, masked, for the model and for people."""

from collections.abc import Sequence

from msgspec import Struct

from treadle.core.context import Context
from treadle.core.databases import LONGEST_CELL, Outcome, Row
from treadle.core.display import Table
from treadle.core.text import count, fair_share, one_line, some
from treadle.core.tool import ToolOutput
from treadle.features.sql.contents import masked_in_json, masked_in_pair
from treadle.features.sql.sensitivity import MASK, Sensitivity
from treadle.features.sql.shapes import Shape, Taint

_NARROWEST_CELL = 60
_CELL_ON_SCREEN = 200
_ROOM_FOR_NOTES = 600


class Rows(Struct, frozen=True):
    """All of it is safe to show."""

    names: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    has_more: bool = False
    masked: Sequence[str] = ()

    def as_table(self, remark: str, context: Context) -> Table:
        rows = (tuple(one_line(context.redact(cell), _CELL_ON_SCREEN) for cell in row) for row in self.rows)
        return Table(tuple(rows), tuple(self.names), remark)


def masked(outcome: Outcome, shape: Shape, sensitivity: Sensitivity) -> Rows:
    taints = shape.matched_to(outcome.names)

    def cells(row: Row) -> list[str]:
        row = masked_in_pair(outcome.names, row, sensitivity)
        return [_cell(value, taint, sensitivity) for value, taint in zip(row, taints, strict=True)]

    hidden = [name for name, taint in zip(outcome.names, taints, strict=True) if taint]
    return Rows(outcome.names, list(map(cells, outcome.rows)), outcome.has_more, hidden)


def _cell(value: str | None, taint: Taint, sensitivity: Sensitivity) -> str:
    if value is None and taint is not Taint.DERIVED:  # an expression can be NULL for some values and not for others
        return "NULL"
    return MASK if taint or value is None else masked_in_json(value, sensitivity)


def shown(result: Rows, context: Context, heading: str = "") -> ToolOutput:
    """Long cells are cut before any row is left out."""
    rows = [[_on_one_line(context.redact(cell)) for cell in row] for row in result.rows]
    lines = [" | ".join(map(_on_one_line, result.names))]
    room = context.output_limit - len(heading) - len(lines[0]) - _ROOM_FOR_NOTES
    sizes = [len(cell) for row in rows for cell in row]
    width = min(max(fair_share(sizes, room - 4 * len(sizes)), _NARROWEST_CELL), LONGEST_CELL)
    for row in rows:
        line = " | ".join(cell if len(cell) <= width else f"{cell[:width]}…" for cell in row)
        room -= len(line) + 1
        if room < 0 and lines[1:]:
            break
        lines.append(line)
    number = len(lines) - 1
    has_more = result.has_more or number < len(rows)
    remark = f"The first {count(number, 'row')}; there are more." if has_more else f"{count(number, 'row')}."
    notes = [remark]
    if has_more:
        notes.append("Narrow the query, or page with LIMIT and OFFSET.")
    if max(sizes, default=0) > width:
        notes.append(f"Cells are cut at {width:,} characters: read on with substr.")
    if result.masked:
        notes.append(f"Masked as sensitive: {some([one_line(name, 40) for name in result.masked])}.")
    text = "\n".join(filter(None, [heading, *lines, f"[{' '.join(notes)}]"]))
    table = Rows(result.names, result.rows[:number]).as_table(heading or remark, context)
    return ToolOutput(text, display=table)


def _on_one_line(cell: str) -> str:
    return cell.replace("\r", "\\r").replace("\n", "\\n").replace(" | ", " \\| ")
