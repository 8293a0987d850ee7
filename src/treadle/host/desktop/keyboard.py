"""Finds the keys for a character or a name, and borrows unused ones for what the layout lacks, such as Chinese."""

import re
import time
import unicodedata
from functools import cache

from Xlib import XK
from Xlib.display import Display

from treadle.core.errors import ToolError
from treadle.core.text import suggestion

_UNICODE = 0x1000000  # plus a code point, the keysym of any character
_HAN = range(_UNICODE + 0x3000, _UNICODE + 0xA000)  # no layout has these, so a killed session has left them
_READING_SECONDS = 0.5  # a program looks up what a key means only when it gets round to the event
_CONTROLS = {"\n": "Return", "\t": "Tab"}
_ALIASES = {
    **dict.fromkeys(("ctrl", "control"), "Control_L"),
    **dict.fromkeys(("super", "meta", "win", "cmd"), "Super_L"),
    **{f"arrow{way.lower()}": way for way in ("Up", "Down", "Left", "Right")},
    "shift": "Shift_L",
    "alt": "Alt_L",
    "enter": "Return",
    "esc": "Escape",
    "del": "Delete",
}


def keysym_named(name: str) -> int:
    if len(name) == 1:
        return keysym_of(name)
    if (plain := name.lower().replace("_", "")) not in _keysyms():
        hint = suggestion(plain, _keysyms())
        raise ToolError(f"There is no key named {name!r}.{hint} To enter text, use the action type.")
    return _keysyms()[plain]


def keysym_of(character: str) -> int:
    if character in _CONTROLS:
        return keysym_named(_CONTROLS[character])
    if unicodedata.category(character) in ("Cc", "Cs"):
        raise ToolError(f"{character!a} cannot be typed. For a key such as Escape, use the action key.")
    return ord(character) if ord(character) < 0x100 else _UNICODE + ord(character)


def chord_of(text: str) -> list[int]:
    """`ctrl+S` is written for `ctrl+s`, so a capital beside other keys takes no shift."""
    names = re.split(r"(?<=[^+])\+", text.lower() if "+" in text else text) if text else []
    return [keysym_named(name) for name in names]


@cache
def _keysyms() -> dict[str, int]:
    named = {name[3:]: keysym for name, keysym in vars(XK).items() if name.startswith("XK_")}
    aliases = {alias: named[name] for alias, name in _ALIASES.items()}
    return {name.lower().replace("_", ""): keysym for name, keysym in named.items()} | aliases


class Keyboard:
    """Every method blocks."""

    def __init__(self, display: Display) -> None:
        self._display = display
        self._layout: dict[int, list[int]] = {}  # by keycode, the keysyms without and with shift
        self._spare: list[int] = []
        self._borrowed: dict[int, float] = {}  # by keycode, when it was last pressed

    def read_layout(self) -> None:
        info = self._display.display.info
        rows = self._display.get_keyboard_mapping(info.min_keycode, info.max_keycode - info.min_keycode + 1)
        self._layout = {code: list(row[:2]) for code, row in enumerate(rows, info.min_keycode)}
        unused = (code for code, row in enumerate(rows, info.min_keycode) if not any(row) or row[0] in _HAN)
        self._spare = [code for code in {*unused, *self._borrowed} if code > 8]  # toolkits take 8 for no key

    def keycodes(self, keysym: int) -> list[int]:
        """The keys to press together. Press them at once, since a borrowed key may be lent again."""
        for level in (0, 1):
            if code := next((code for code, row in self._layout.items() if row[level] == keysym), 0):
                if code in self._borrowed:
                    self._borrowed[code] = time.monotonic()
                return [*self.keycodes(keysym_named("shift")), code] if level else [code]
        return [self._borrow(keysym)]

    def give_back(self) -> None:
        self._wait_until_read(max(self._borrowed.values(), default=0))
        while self._borrowed:
            self._display.change_keyboard_mapping(self._borrowed.popitem()[0], [(0, 0)])
        self._display.sync()

    def _borrow(self, keysym: int) -> int:
        if not self._spare:
            raise ToolError("The keyboard's layout lacks a character, and has no unused key that could stand for it.")
        code = min(self._spare, key=lambda code: self._borrowed.get(code, 0))
        self._wait_until_read(self._borrowed.get(code, 0))
        self._display.change_keyboard_mapping(code, [(keysym, keysym)])
        self._display.sync()
        self._layout[code], self._borrowed[code] = [keysym, keysym], time.monotonic()
        return code

    def _wait_until_read(self, pressed: float) -> None:
        time.sleep(max(pressed + _READING_SECONDS - time.monotonic(), 0))
