"""The region's parts: rows, one field with the cursor in it, and more rows."""

import re
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.layout import BufferControl, ConditionalContainer, Dimension, FormattedTextControl, HSplit, Window
from prompt_toolkit.layout import Layout as ToolkitLayout
from prompt_toolkit.layout.processors import Processor, TabsProcessor, Transformation, TransformationInput
from rich.cells import chop_cells

from treadle.core.text import harmless


class Layout(ToolkitLayout):
    def __init__(self, buffer: Buffer) -> None:
        self.above: list[str] = []  # as painted
        self.below: list[str] = []
        self.prompt = self.placeholder = ""
        self.field_rows = 1
        self._has_field = True
        self._look = _Look(lambda: self.placeholder)
        self._control = BufferControl(buffer, [self._look, TabsProcessor(4, " ", " ")])
        self._field = Window(
            self._control,
            height=lambda: Dimension(min=1, max=self.field_rows),
            wrap_lines=True,
            dont_extend_height=True,
            get_line_prefix=lambda number, wraps: "  " if number or wraps else _fragments(self.prompt),
        )
        self._above = _rows(lambda: self.above)
        field = ConditionalContainer(self._field, Condition(lambda: self._has_field))
        super().__init__(HSplit([self._above, field, _rows(lambda: self.below)]), self._field)

    def use(self, buffer: Buffer | None, *, secret: bool = False) -> None:
        """Keys go to this buffer from now on."""
        self._has_field, self._look.secret = buffer is not None, secret
        self._control.buffer = buffer or self._control.buffer
        self.focus(self._field if buffer else self._above)


def move_by_row(buffer: Buffer, step: int, width: int) -> bool:
    """Up or down among the rows that the text is wrapped to. False if there is none that way."""
    document = buffer.document
    rows = chop_cells(document.current_line, width) or [""]
    column = document.cursor_position_col
    starts = list(accumulate(map(len, rows[:-1]), initial=0))
    row = bisect_right(starts, column) - 1
    if 0 <= row + step < len(rows):
        buffer.cursor_position += starts[row + step] + min(column - starts[row], len(rows[row + step])) - column
    elif not (document.on_first_line if step < 0 else document.on_last_line):
        (buffer.cursor_up if step < 0 else buffer.cursor_down)()
    else:
        return False
    return True


class _Look(Processor):
    """One character for each, so that the cursor stays true."""

    def __init__(self, placeholder: Callable[[], str]) -> None:
        self.secret = False
        self._placeholder = placeholder

    def apply_transformation(self, transformation_input: TransformationInput) -> Transformation:
        if not transformation_input.document.text:
            return Transformation(_fragments(self._placeholder()))
        return Transformation([(style, self._shown(text)) for style, text, *_ in transformation_input.fragments])

    def _shown(self, text: str) -> str:
        if self.secret:
            return "•" * len(text)
        return re.sub(r"[^\t -~]", lambda char: char[0] if harmless(char[0]) == char[0] else "\ufffd", text)


def _rows(painted: Callable[[], list[str]]) -> Window:
    def text() -> StyleAndTextTuples:
        return [fragment for row in painted() for fragment in (*_fragments(row), ("", "\n"))][:-1]

    control = FormattedTextControl(text, focusable=True, show_cursor=False)
    return Window(control, height=lambda: Dimension.exact(len(painted())))


@lru_cache(maxsize=200)
def _fragments(painted: str) -> StyleAndTextTuples:
    return to_formatted_text(ANSI(painted))
