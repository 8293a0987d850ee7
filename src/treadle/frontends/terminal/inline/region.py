"""The few rows at the bottom that are redrawn, and the way past them into the scrollback."""

import os
from collections.abc import Sequence

from prompt_toolkit.data_structures import Point
from prompt_toolkit.renderer import Renderer

from treadle.frontends.terminal.head_start import ERASE_FROM_THIS_ROW

BEGIN_FRAME, END_FRAME = "\x1b[?2026h", "\x1b[?2026l"  # a terminal that knows these shows nothing in between


class Region(Renderer):
    @property
    def was_resized(self) -> bool:
        return self._last_size is not None and self._last_size != self.output.get_size()

    def give_way(self, lines: Sequence[str]) -> None:
        """Erase the region and put these where it was. The next frame draws it anew, in the same write."""
        output = self.output
        output.hide_cursor()
        output.cursor_up(self._rows_above_cursor())
        output.write_raw(ERASE_FROM_THIS_ROW)
        output.write_raw("".join(f"{line}\r\n" for line in lines))
        self._cursor_pos, self._last_screen, self._last_size = Point(0, 0), None, None

    def _rows_above_cursor(self) -> int:
        """Most terminals wrap long rows anew when they get narrower, which moves the region's top."""
        cursor, screen, width = self._cursor_pos, self._last_screen, self.output.get_size().columns
        if not (screen and self.was_resized) or "XTERM_VERSION" in os.environ:
            return cursor.y
        rows = (screen.data_buffer[y] for y in range(cursor.y))
        ends = (max((x for x, cell in row.items() if cell.char != " "), default=0) for row in rows)
        return sum(end // width + 1 for end in ends) + max(cursor.x - 1, 0) // width
