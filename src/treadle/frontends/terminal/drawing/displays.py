"""The closed set of displays that tools and commands give."""

from collections.abc import Sequence

from rich.text import Text

from treadle.app.language import tr
from treadle.core.display import Checklist, Diff, Diffs, Display, Item, Printed, Shares, Summary, Table
from treadle.frontends.terminal.drawing.tables import boxed, columns
from treadle.frontends.terminal.drawing.text import Rows, clipped, indented, line, more_lines, paragraph, plain, wrapped

_MARKS = {"completed": ("✓ ", "good"), "in_progress": ("▸ ", "accent"), "pending": ("○ ", "dim")}
_STYLES = {"completed": "dim", "in_progress": "bold", "pending": ""}
_BAR_CELLS = 10
_ITEMS_AT_A_GLANCE = 4


def display_rows(display: Display, width: int, most_lines: int | None = None) -> Rows:
    match display:
        case Summary(text):
            return paragraph(tr(text), width)
        case Diff(path, patch):
            from treadle.frontends.terminal.drawing.diffs import diff_rows

            return diff_rows(path, patch, width, most_lines)
        case Diffs(files):
            from treadle.frontends.terminal.drawing.diffs import named_diff_rows

            return [row for diff in files for row in named_diff_rows(diff, width, most_lines)]
        case Printed(last_lines):
            return paragraph(last_lines, width)
        case Checklist(items):
            return [row for item in items for row in wrapped(_words(item), width, line(_MARKS[item.status]))]
        case Shares():
            from treadle.frontends.terminal.drawing.shares import share_rows

            return share_rows(display, width)
        case Table(remark=remark):
            remarks = [row for text in remark.splitlines() for row in paragraph(tr(text), width)]
            return remarks + _table_rows(display, width, most_lines)


def bar(share: float) -> Text:
    full = round(min(share, 1) * _BAR_CELLS)
    return line(("━" * full, "accent"), ("─" * (_BAR_CELLS - full), "dim"))


def progress_of(items: Sequence[Item]) -> Text:
    done = sum(item.status == "completed" for item in items)
    return line(bar(done / len(items) if items else 0), f" {done}/{len(items)}")


def next_items(items: Sequence[Item], width: int) -> Rows:
    """A checklist while the work goes on. Nothing, once all is done."""
    left = [item for item in items if item.status != "completed"][:_ITEMS_AT_A_GLANCE]
    rows = [clipped(line(_MARKS[item.status], _words(item)), width - 2) for item in left]
    return indented([progress_of(items), *rows]) if rows else []


def _table_rows(table: Table, width: int, most_lines: int | None) -> Rows:
    if not table.heading:
        return columns([[plain(row[0], "bold"), *map(plain, row[1:])] for row in table.rows], width)
    heading = [plain(name, "bold") for name in table.heading]
    body = [list(map(plain, row)) for row in table.rows]
    rows = boxed(heading, body, ["left"] * len(heading), width)
    if most_lines is None or len(rows) <= most_lines:
        return rows
    return [*rows[:most_lines], more_lines(len(rows) - most_lines)]


def _words(item: Item) -> Text:
    return plain(item.text, _STYLES[item.status])
