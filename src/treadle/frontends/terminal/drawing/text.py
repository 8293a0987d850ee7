"""Rows of styled text, measured in the terminal's cells."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from rich.cells import cell_len, chop_cells
from rich.text import Text

from treadle.app.language import tr
from treadle.core.text import count, harmless, well_formed

Rows = list[Text]

_WIDE = "\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef"
# A line may break after any wide character, but not before a closing mark.
_PIECE = rf"[（《“「]*[^\s{_WIDE}]+[，。、；：！？）》]* *|[（《「]*[{_WIDE}][，。、；：！？）》」”]* *|\s+"


def plain(text: str, style: str = "") -> Text:
    """The way in for all text that is not Treadle's own."""
    return Text.assemble((harmless(well_formed(text)).expandtabs(4), style))


def line(*parts: str | Text | tuple[str, str]) -> Text:
    """One row. A pair is text and its style."""
    pieces = (part if isinstance(part, Text) else plain(*_styled(part)) for part in parts)
    return Text.assemble(*pieces)


def more_lines(number: int, hint: str = " (Ctrl+O)") -> Text:
    """The row that stands for the lines that are left out."""
    return line((f"… {tr(count(number, 'more line'))}{hint}", "dim"))


def unbroken(text: str) -> str:
    """For a name, in which a line break could start a forged row."""
    return text.replace("\n", "\\n")


def clipped(text: Text, width: int) -> Text:
    text = text[: max(width, 1) * 4]
    text.plain = text.plain.replace("\n", " ")
    text.truncate(max(width, 1), overflow="ellipsis")
    return text


def wrapped(text: Text, width: int, first: str | Text = "", rest: str | Text | None = None) -> Rows:
    """All of the text, behind `first` and then `rest`, which by default is as many spaces."""
    opening = line(first)
    margin = Text(" " * opening.cell_len) if rest is None else line(rest)
    rows = [row for part in text.split(allow_blank=True) for row in broken(part, width - opening.cell_len)]
    for row in rows:
        row.rstrip()
    return [(margin if number else opening) + row for number, row in enumerate(rows)]


def broken(text: Text, width: int) -> Rows:
    """One line as rows, each with the spaces at its end."""
    return [text.copy()] if text.cell_len <= width else list(text.divide(_breaks(text.plain, max(width, 2))))


def folded(text: Text, width: int) -> Rows:
    """Cut at the edge and not between words, as suits code, where each space counts."""
    pieces = chop_cells(text.plain, max(width, 2))
    return list(text.divide(accumulate(map(len, pieces[:-1])))) or [Text()]


def paragraph(text: str, width: int, style: str = "", first: str | Text = "") -> Rows:
    return wrapped(plain(text, style), width, first)


def indented(rows: Sequence[Text], margin: str = "  ") -> Rows:
    return [Text(margin) + row for row in rows]


def _styled(part: str | tuple[str, str]) -> tuple[str, str]:
    return (part, "") if isinstance(part, str) else part


def _breaks(text: str, width: int) -> Iterator[int]:
    used = 0
    for piece in re.finditer(_PIECE, text):
        word, position = piece[0].rstrip(), piece.start()
        if word and used and used + cell_len(word) > width:
            yield position
            used = 0
        if cell_len(word) > width:
            for part in chop_cells(word, width)[:-1]:
                position += len(part)
                yield position
        used += cell_len(text[position : piece.end()])
