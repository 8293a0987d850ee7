"""A file that is open for completion."""

import os
import time

from treadle.app.completing.buffer import Buffer, Point
from treadle.app.completing.definitions import Definitions
from treadle.app.completing.links import Links
from treadle.app.completing.window import Window, window_at
from treadle.core.effects import ReadPath

_PREFIX_SHARE, _SUFFIX_SHARE = 0.5, 0.2  # of the room; excerpts.py shares out the rest


class Document:
    def __init__(self, path: str, text: str, root: str, in_project: bool) -> None:
        """`path` is absolute, or empty for a buffer that has no file."""
        self.path, self.buffer = path, Buffer(text)
        self.edited_at = time.monotonic()
        self.move_to(root, in_project)
        self._opened_as = Links().file_at(path or os.path.join(root, self.name))
        self._start = Point(0, 0)

    def move_to(self, root: str, in_project: bool) -> None:
        folder, base = os.path.split(self.path)
        self.root, self.in_project = root, in_project
        self.name = os.path.relpath(os.path.join(os.path.realpath(folder), base), root) if self.path else "untitled"
        self.definitions = Definitions(self.name)

    def files(self, links: Links) -> list[ReadPath]:
        """The text may be from where a link led when it was opened, or from where it leads now."""
        return [self._opened_as, links.file_at(self.path)] if self.path else [self._opened_as]

    def window(self, cursor: Point, room: int) -> Window:
        window = window_at(self.buffer, cursor, self._start, int(room * _PREFIX_SHARE), int(room * _SUFFIX_SHARE))
        self._start = window.start
        return window
