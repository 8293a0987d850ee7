"""Treadle's own words and a result's display, as Markdown in which text stays text."""

import re

from treadle.app.language import tr
from treadle.core.display import Checklist, Diff, Diffs, Display, Printed, Shares, Summary, Table
from treadle.core.text import fenced, harmless, without_escapes

# Code that is one short line between single backticks stays code. Any other mark could start a link or a tag.
_CODE_OR_MARK = r"((?<![`\\])`[^`\n|]{1,500}`(?!`))|([\\`*_\[\]<>|~#&])"


def escaped(text: str) -> str:
    return re.sub(_CODE_OR_MARK, lambda found: found[1] or f"\\{found[2]}", harmless(text)).replace("\n", "  \n")


def quoted(text: str) -> str:
    """A remark, set apart from what the model says."""
    return "> " + escaped(text.strip()).replace("\n", "\n> ")


def code(text: str, language: str = "") -> str:
    return fenced(harmless(text.strip("\n")), language)


def output(text: str) -> str:
    return code(without_escapes(text))


def shown(display: Display) -> str:
    match display:
        case Summary(text):
            return escaped(tr(text))
        case Printed(text):
            return output(text)
        case Diff():
            return f"{escaped(display.heading)}\n\n{code(display.patch, 'diff')}"
        case Diffs(files):
            return "\n\n".join(map(shown, files))
        case Checklist(items):
            return "\n".join(f"- [{'x' if one.status == 'completed' else ' '}] {_cell(one.text)}" for one in items)
        case Table():
            return "\n\n".join(
                filter(None, [_table(display), *(escaped(tr(one)) for one in display.remark.split("\n"))])
            )
        case Shares():
            rows = tuple((tr(label), *figures) for label, *figures in display.as_table().rows)
            return shown(Table(rows, remark=display.remark))


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    width = max(map(len, (table.heading, *table.rows)))
    heading, *rows = ([*map(_cell, row), *[""] * (width - len(row))] for row in (table.heading, *table.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * width, *rows))


def _cell(text: str) -> str:
    return escaped(" ".join(text.split()))
