"""The few rows at the bottom that are redrawn, and the way past them into the scrollback."""

import os
import re
from collections.abc import Sequence

from prompt_toolkit.data_structures import Point
from prompt_toolkit.renderer import Renderer
from rich.text import Text

from treadle.frontends.terminal.head_start import ERASE_FROM_THIS_ROW

_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"  # a terminal that knows these shows nothing in between
_OF_UNSURE_WIDTH = re.compile("[\u200d\ufe0f\U0001f1e6-\U0001f1ff\U0001f3fb-\U0001f3ff]")


class Region(Renderer):
    _lengths_above: Sequence[int] = ()
    _was_unsure = False

    @property
    def was_resized(self) -> bool:
        return self._last_size is not None and self._last_size != self.output.get_size()

    def end_frame(self) -> None:
        """The column is set afresh, in case the terminal has measured some emoji otherwise."""
        self.output.write_raw("\r")
        self.output.cursor_forward(self._cursor_pos.x)
        self.output.write_raw(_END_FRAME)
        self.output.flush()

    def forget(self) -> None:
        """Something else has written to the terminal, so the next frame starts wherever the cursor is."""
        self._cursor_pos = Point(0, 0)
        self._last_screen = None
        self._last_size = None
        self._bracketed_paste_enabled = False

    def begin_frame(self, lines: Sequence[str], rows_above: Sequence[Text], field: str) -> None:
        """`lines` go to the scrollback. The rest is what the frame will hold."""
        # tmux remembers the length of a row that was only partly erased, and would wrap its blanks on a resize.
        lengths, before = [row.cell_len for row in rows_above], self._lengths_above
        has_shrunk = len(lengths) != len(before) or any(now < then for now, then in zip(lengths, before, strict=True))
        is_unsure = bool(_OF_UNSURE_WIDTH.search("".join([field, *(row.plain for row in rows_above)])))
        self.output.write_raw(_BEGIN_FRAME)
        if lines or has_shrunk or is_unsure or self._was_unsure or self.was_resized:
            self._give_way(lines)
        self._lengths_above, self._was_unsure = lengths, is_unsure

    def _give_way(self, lines: Sequence[str]) -> None:
        """Erase the region and put these where it was. The next frame draws it anew, in the same write."""
        output = self.output
        output.hide_cursor()
        output.cursor_up(self._rows_above_cursor())
        output.write_raw(ERASE_FROM_THIS_ROW)
        output.write_raw("".join(f"{line}\r\n" for line in lines))
        self._cursor_pos = Point(0, 0)
        self._last_screen = None
        self._last_size = None

    def _rows_above_cursor(self) -> int:
        """Most terminals wrap long rows anew when they get narrower, which moves the region's top."""
        cursor = self._cursor_pos
        screen = self._last_screen
        width = self.output.get_size().columns
        if not (screen and self.was_resized) or "XTERM_VERSION" in os.environ:
            return cursor.y
        rows = (screen.data_buffer[y] for y in range(cursor.y))
        ends = (max((x for x, cell in row.items() if cell.char != " "), default=0) for row in rows)
        return sum(end // width + 1 for end in ends) + max(cursor.x - 1, 0) // width
