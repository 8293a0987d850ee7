"""What each named style looks like, and rows as escape sequences."""

import os
import sys
from typing import Literal

from rich.color import ColorSystem
from rich.console import Console
from rich.text import Text
from rich.theme import Theme

from treadle.core.text import harmless

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"

Background = Literal["light", "dark", "unknown"]

# The terminal's own colours, less yellow, blue, black and white, each of which vanishes on some background.
_ANYWHERE = {
    "accent": "cyan",
    "chosen": "bold cyan",
    "good": "green",
    "bad": "red",
    "caution": "magenta",
    "heading": "bold",
    "code": "cyan",
    "keyword": "magenta",
    "string": "green",
    "number": "cyan",
    "comment": "dim",
    "name": "bold",
    "added": "green",
    "removed": "red",
    "added.word": "reverse",
    "removed.word": "reverse",
}
_TINTS: dict[Background, dict[str, str]] = {
    "unknown": {},
    "dark": {
        "caution": "yellow",
        "added": "on color(22)",
        "removed": "on color(52)",
        "added.word": "bold on color(28)",
        "removed.word": "bold on color(124)",
    },
    "light": {
        "accent": "blue",
        "chosen": "bold blue",
        "code": "blue",
        "number": "blue",
        "added": "on color(194)",
        "removed": "on color(224)",
        "added.word": "bold on color(120)",
        "removed.word": "bold on color(217)",
    },
}
_STAND_INS = {
    "❯›▸↳→↵": ">",
    "●•∴·": "*",
    "○": "o",
    "█": "#",
    "▓": "%",
    "▒": ":",
    "■": "=",
    "▲": "^",
    "✓": "+",
    "✗×": "x",
    "─━": "-",
    "│┆⋮": "|",
    "┌┬┐├┼┤└┴┘": "+",
    "…": "~",
}


def stand_ins() -> dict[int, str]:
    """For the marks that the locale's encoding lacks, as GBK does several."""
    marks = {mark: plain for marks, plain in (_STAND_INS | {SPINNER: "*"}).items() for mark in marks}
    return {ord(mark): plain for mark, plain in marks.items() if not mark.encode(sys.stdout.encoding, "ignore")}


def background_from(setting: str) -> Background:
    """Without asking the terminal."""
    if setting.startswith(("light", "dark")):
        return "light" if setting.startswith("light") else "dark"
    colour = os.environ.get("COLORFGBG", "").rpartition(";")[2]
    if not colour.isdigit():
        return "unknown"
    return "light" if colour in ("7", "15") else "dark"


class Palette:
    def __init__(self, background: Background) -> None:
        self._stand_ins = stand_ins()
        self._coloured = not os.environ.get("NO_COLOR")
        self.has_256 = os.environ.get("TERM", "") not in ("linux", "ansi", "vt100", "vt220")
        tints = _TINTS[background] if self._coloured and self.has_256 else {}
        self._console = Console(theme=Theme(_ANYWHERE | tints, inherit=False), color_system=None)

    def paint(self, row: Text) -> str:
        """Text is made harmless once more here, so that no slip elsewhere can reach the terminal."""
        painted = []
        for text, style, _ in row.render(self._console):
            if style and not self._coloured:
                style = style.without_color
            text = harmless(text).replace("\n", " ").translate(self._stand_ins)
            painted.append(style.render(text, color_system=ColorSystem.EIGHT_BIT) if style else text)
        return "".join(painted)
