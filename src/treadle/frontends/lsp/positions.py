"""An editor counts a column in bytes, in UTF-16 units or in characters, as agreed at the start."""

from collections.abc import Sequence

_UNITS = {"utf-32": ("utf-32-le", 4), "utf-16": ("utf-16-le", 2), "utf-8": ("utf-8", 1)}  # the cheapest first


class PositionEncoding:
    def __init__(self, offered: Sequence[str] = ()) -> None:
        self.name = next((name for name in _UNITS if name in offered), "utf-16")
        self._codec, self._width = _UNITS[self.name]

    def column(self, line: str, units: int) -> int:
        """From the editor's units to characters. A place inside a character counts as its start."""
        start = line[:units]
        if start.isascii():
            return len(start)
        return len(start.encode(self._codec, "replace")[: units * self._width].decode(self._codec, "ignore"))

    def units(self, line: str, column: int) -> int:
        return len(line[:column].encode(self._codec, "replace")) // self._width
