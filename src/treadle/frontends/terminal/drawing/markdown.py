"""Markdown as it streams. A row is handed over as soon as nothing that follows can change it, and only once."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from rich.text import Text

from treadle.frontends.terminal.drawing.markup import is_closed, marked_up
from treadle.frontends.terminal.drawing.tables import Align, boxed
from treadle.frontends.terminal.drawing.text import Rows, broken, folded, line, plain, wrapped

if TYPE_CHECKING:
    from treadle.frontends.terminal.drawing.code import Highlighter

_FENCE = (
    r"(?P<lead>\s*+(?P<quote>(?>> ?)*+)\s*+(([-*+]|\d{1,9}[.)]) +)?)"
    r"(?P<mark>`{3,}+(?=[^`]*$)|~{3,}+(?=[^~]*$)) *(?P<name>[^\s{,:]*)"
)
_OPENING = r"(?P<indent>\s*)(?P<quote>(>( |$))*)((?P<heading>#{1,6}) +|(?P<mark>[-*+]|\d{1,9}[.)]) +)?"
_RULE = r" {0,3}([-*_])( *\1){2,} *"
_DIVIDER_CELL = r":?-+:?"
_LONGEST_UNCLOSED = 600  # characters to wait for the end of some markup
_MOST_TABLE_ROWS = 200  # a longer table is drawn in parts
_RULE_WIDTH = 24


class _Prose(NamedTuple):
    """A line of text, or what is left of one whose first rows have been handed over."""

    first: Text
    margin: Text
    style: str
    text: Text


class _Fence(NamedTuple):
    indent: int
    is_quoted: bool
    mark: str
    highlighter: "Highlighter"
    may_nest: bool  # models quote Markdown with fences in it, and use no longer mark for that
    depth: int = 0


def markdown(source: str, width: int) -> Rows:
    stream = MarkdownStream(lambda: width)
    return stream.feed(source) + stream.finish()


class MarkdownStream:
    def __init__(self, width: Callable[[], int]) -> None:
        self._width = width
        self._done: Rows = []
        self._source = ""  # of the unfinished line
        self._prose: _Prose | None = None
        self._fence: _Fence | None = None
        self._code: list[str] = []
        self._table: list[str] = []  # a lone line here may yet turn out to be no table
        self._in_list = False
        self._has_begun = self._gap = False

    def feed(self, text: str) -> Rows:
        *ended, self._source = (self._source + text).split("\n")
        for source in ended:
            self._take_line(source.removesuffix("\r"))
        self._end_code()
        if len(self._source) > self._width() and not (self._fence or self._may_be_table(self._source)):
            self._end_table()
            self._settle()
        return self._take_done()

    def finish(self) -> Rows:
        if self._source or self._prose:
            self._take_line(self._source)
        self._source = ""
        self._end_code()
        self._end_table()
        return self._take_done()

    def unfinished(self) -> Rows:
        """A sketch of the few rows that are not settled."""
        width = self._width()
        rows = [row for source in self._table[-3:] for row in folded(plain(source, "dim"), width)[:1]]
        if self._fence or self._table:
            rows += folded(plain(self._source[-2 * width :]), width)[-2:] if self._source else []
        elif self._source or self._prose:
            prose = self._extended(self._source[-2 * _LONGEST_UNCLOSED :])
            rows += wrapped(prose.text, width, prose.first, prose.margin)
        return [Text(), *rows] if rows and self._gap else rows

    def _take_line(self, source: str) -> None:
        if self._fence:
            self._take_code(source, self._fence)
        elif self._prose:
            self._add_prose(source)
        elif not self._take_table_row(source):
            self._take_plain_line(source)

    def _take_plain_line(self, source: str) -> None:
        if not source.strip():
            self._gap = self._has_begun
        elif fence := re.match(_FENCE, source):
            from treadle.frontends.terminal.drawing.code import Highlighter

            lead = fence["lead"]
            mark = fence["mark"]
            name = fence["name"]
            self._fence = _Fence(len(lead), bool(fence["quote"]), mark, Highlighter(name), name in ("md", "markdown"))
            label = source[len(lead) :].strip(" `~")
            self._add([line(lead, ((f"── {label} " if label else "").ljust(_RULE_WIDTH, "─"), "dim"))])
        elif re.fullmatch(_RULE, source):
            self._add([plain("─" * _RULE_WIDTH, "dim")])
        elif source.startswith(("    ", "\t")) and not self._in_list:
            self._add([plain(source)])
        else:
            self._add_prose(source)

    def _take_code(self, source: str, fence: _Fence) -> None:
        if fence.is_quoted:
            source = re.sub(r"^\s*> ?", "", source)
        mark = source.strip()
        is_fence = mark.startswith(fence.mark) and len(source) - len(source.lstrip()) < fence.indent + 4
        is_closing = is_fence and not mark.strip(fence.mark[0])
        if is_closing and not fence.depth:
            self._end_code()
            self._add([line(" " * fence.indent, ("─" * _RULE_WIDTH, "dim"))])
            self._fence = None
            return
        if is_fence and fence.may_nest:
            self._fence = fence._replace(depth=fence.depth + (-1 if is_closing else 1))
        self._code.append(source)

    def _end_code(self) -> None:
        """Code is left for the terminal to wrap, so that it can be copied whole."""
        if self._fence:
            self._add(self._fence.highlighter.add(self._code))
        self._code = []

    def _may_be_table(self, source: str) -> bool:
        return not self._prose and (source.lstrip().startswith("|") or (bool(self._table) and "|" in source))

    def _take_table_row(self, source: str) -> bool:
        if len(self._table) == 1 and not _divides(self._table[0], source):
            self._end_table()
        if self._fence:  # which the line before has just opened
            self._take_code(source, self._fence)
            return True
        if self._table and self._table[0].lstrip().startswith("|") and not source.lstrip().startswith("|"):
            self._end_table()
        if "|" not in source:
            self._end_table()
            return False
        if len(self._table) > _MOST_TABLE_ROWS:
            heading = self._table[:2]
            self._end_table()
            self._table = heading
        self._table.append(source)
        return True

    def _end_table(self) -> None:
        sources, self._table = self._table, []
        if len(sources) == 1:
            self._take_plain_line(sources[0])
        elif sources:
            names, dividers, *rows = map(_cells, sources)
            body = [[_marked_up_cell(cell) for cell in _fitted(cells, len(names))] for cells in rows]
            self._add(boxed([marked_up(name, "bold") for name in names], body, [*map(_align, dividers)], self._width()))

    def _extended(self, source: str) -> _Prose:
        if self._prose:
            spaces = source[: len(source) - len(source.lstrip())]
            return self._prose._replace(
                text=line(self._prose.text, spaces, marked_up(source.lstrip(), self._prose.style))
            )
        opening = re.match(_OPENING, source)
        assert opening
        indent = opening["indent"].expandtabs(4)[: self._width() // 3]
        margin = line(indent, ("│ " * min(opening["quote"].count(">"), 3), "dim"))
        mark = ""
        if opening["mark"]:
            mark = "• " if opening["mark"] in "-*" else f"{opening['mark']} "
        style = "heading" if opening["heading"] else ""
        return _Prose(
            line(margin, mark), line(margin, " " * len(mark)), style, marked_up(source[opening.end() :], style)
        )

    def _add_prose(self, source: str) -> None:
        prose = self._extended(source)
        self._prose = None
        self._in_list = bool(prose.margin) and (self._in_list or prose.first != prose.margin)
        self._add(wrapped(prose.text, self._width(), prose.first, prose.margin))

    def _settle(self) -> None:
        """Hand over all but the last row of a long line, as far as its markup is closed."""
        source = self._source
        ends = [match.end() for match in re.finditer(r"\S(?= )|[^\x00-\x7f](?=[^\x00-\x7f])", source)]
        end = next((end for end in reversed(ends[-4:]) if end > 12 and is_closed(source[:end])), 0)
        if not end and len(source) > _LONGEST_UNCLOSED:
            end = len(source) - 1
        if not end:
            return
        prose = self._extended(source[:end])
        self._source = source[end:]
        *rows, last = broken(prose.text, self._width() - prose.margin.cell_len)
        for row in rows:
            row.rstrip()
            self._add([prose.first + row])
            prose = prose._replace(first=prose.margin)
        self._prose = prose._replace(text=last)

    def _add(self, rows: Rows) -> None:
        if rows:
            self._done += [Text(), *rows] if self._gap else rows
            self._has_begun = True
            self._gap = False

    def _take_done(self) -> Rows:
        done, self._done = self._done, []
        return done


def _cells(source: str) -> list[str]:
    inside = re.sub(r"^\||(?<!\\)\|$", "", source.strip())
    cells = re.findall(r"((?:`[^`]{1,200}`|\\\||[^|])*)\|", f"{inside}|")  # a pipe in code divides nothing
    return [cell.strip().replace("\\|", "|") for cell in cells] or [""]


def _marked_up_cell(cell: str) -> Text:
    """A <br> breaks the line, unless it is in code."""
    return marked_up(re.sub(r"(`[^`]*`)|<br ?/?>", lambda found: found[1] or "\n", cell))


def _divides(heading: str, source: str) -> bool:
    cells = _cells(source)
    return "|" in source and len(cells) == len(_cells(heading)) and all(re.fullmatch(_DIVIDER_CELL, c) for c in cells)


def _fitted(cells: list[str], number: int) -> list[str]:
    """Exactly `number` cells: missing ones are empty, and extra ones join the last."""
    return [*cells[: number - 1], *[""] * (number - 1 - len(cells)), " | ".join(cells[number - 1 :])]


def _align(divider: str) -> Align:
    if not divider.endswith(":"):
        return "left"
    return "center" if divider.startswith(":") else "right"
