"""Tells keys from pastes, whether the terminal marks a paste or not, and however its bytes are split."""

import asyncio
import codecs
import os
import re
import select
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.input.vt100_parser import Vt100Parser
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

ESCAPE = Keys.F24
"""Esc with nothing after it. Under a name of its own, it need not wait to see if it starts Alt+something."""
LIGHT_BACKGROUND, DARK_BACKGROUND = Keys.F23, Keys.F22
"""The terminal's answers to ASK_BACKGROUND."""
ASK_BACKGROUND = "\x1b]11;?\x1b\\"

_START, _END = "\x1b[200~", "\x1b[201~"
_UNFINISHED = re.compile(r"\x1b(\[[0-9;]{0,12}|O|\](1|11[^\x07\x1b]{0,40}\x1b?)?)?\Z")
_BACKGROUND = re.compile(r"\x1b\]11;rgba?:([0-9a-f]{2})\w*/([0-9a-f]{2})\w*/([0-9a-f]{2})[\w/]*(?:\x07|\x1b\\)", re.I)
_NEW_LINE_KEYS = re.compile(r"\x1b\[13;[235]u|\x1b\[27;[235];13~|\x1b\r")  # Enter with Shift, Alt or Ctrl
_SEQUENCES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|O[A-Z])")
_BY_CODE = re.compile(r"\x1b\[(?:(\d{2,3});2u|27;2;(\d{2,3})~)")  # a key with Shift, as some terminals send it
_ESCAPE_ALONE = re.compile(r"\x1b(?=\x1b*\Z|[^\[O\x00-\x1f\x7f][^\x1b])")  # Alt would come with one character
_LATE_SEQUENCE = re.compile(r"\[(200~|[A-D]\Z)")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_GOES_ON_AFTER_A_LINE = re.compile(r"[\r\n][^\r\n]|[^\r\n]\r?\n")
_LONGER_THAN_KEYS = 64

# How long to wait for more, in seconds.
_WAIT_FOR_KEYS = 0.025
_WAIT_IN_A_BURST = 0.2
_WAIT_IN_A_SEQUENCE = 0.2
_WAIT_IN_BRACKETS = 3.0
_ENTER_AFTER_A_BURST = 0.04


class KeySorter:
    """No hand types a line and the start of the next within 25 ms, so what does is taken for a paste."""

    def __init__(self) -> None:
        self.keys: list[KeyPress] = []
        self._parser = Vt100Parser(self.keys.append)
        self._held: list[str] = []
        self._tail = ""  # the start of an escape sequence
        self._in_brackets = self._in_burst = self._after_escape = False

    @property
    def patience(self) -> float | None:
        """How long until `release` is due, if anything is held."""
        if self._in_brackets or self._in_burst:
            return _WAIT_IN_BRACKETS if self._in_brackets else _WAIT_IN_A_BURST
        if len(self._tail) > 1:
            return _WAIT_IN_A_SEQUENCE
        return _WAIT_FOR_KEYS if self._held or self._tail else None

    def feed(self, text: str, quiet_before: float) -> None:
        is_late = self._after_escape and quiet_before < _WAIT_IN_A_SEQUENCE and _LATE_SEQUENCE.match(text)
        text, self._after_escape = ("\x1b" if is_late else self._tail) + text, False
        cut = match.start() if (match := _UNFINISHED.search(text, max(len(text) - 50, 0))) else len(text)
        text, self._tail = text[:cut], text[cut:]
        while text:
            before, mark, text = text.partition(_END if self._in_brackets else _START)
            if self._in_brackets:
                self._held.append(before)
            else:
                self._sort(_BACKGROUND.sub(self._note_background, before), quiet_before)
            if mark:
                opens = not self._in_brackets
                self._release_held()
                self._in_brackets = opens

    def release(self) -> None:
        self._release_held()
        tail, self._tail = self._tail, ""
        self._after_escape = tail == "\x1b"
        self._press(tail)

    def _sort(self, text: str, quiet_before: float) -> None:
        is_enter = self._in_burst and text == "\r" and quiet_before > _ENTER_AFTER_A_BURST
        words = _CONTROL.sub("", _SEQUENCES.sub("", _NEW_LINE_KEYS.sub("", text)))
        is_paste = len(words) >= _LONGER_THAN_KEYS or _GOES_ON_AFTER_A_LINE.search(words) or (self._in_burst and words)
        is_key = _CONTROL.search(text) and not is_paste
        recent = self._held[-1][-2:] if self._held else ""
        is_typed = len(text) == 1 and not self._in_burst and "\r" not in recent + text  # however fast a key repeats
        if is_enter or is_key or is_typed:
            self._release_held()
            self._press(text)
        else:
            self._in_burst = self._in_burst or bool(_GOES_ON_AFTER_A_LINE.search(recent + text))
            self._held += [text] if text else []

    def _release_held(self) -> None:
        text = "".join(self._held)
        if self._in_brackets or self._in_burst:
            self.keys.append(KeyPress(Keys.BracketedPaste, text))
        elif len(text) >= _LONGER_THAN_KEYS:
            self.keys.append(KeyPress(Keys.BracketedPaste, text.rstrip("\r")))
            self._press(text[len(text.rstrip("\r")) :])
        else:
            self._press(text)
        self._held = []
        self._in_brackets = False
        self._in_burst = False

    def _press(self, text: str) -> None:
        text = _NEW_LINE_KEYS.sub("\n", text).replace("\x1bOM", "\r")
        text = _BY_CODE.sub(lambda key: chr(int(key[1] or key[2])), text)
        text = _SEQUENCES.sub(lambda sequence: sequence[0] if sequence[0] in ANSI_SEQUENCES else "", text)
        for position, keys in enumerate(_ESCAPE_ALONE.split(text)):
            self.keys += [KeyPress(ESCAPE, "")] if position else []
            self._parser.feed_and_flush(keys)

    def _note_background(self, reply: re.Match[str]) -> str:
        is_light = sum(int(part, 16) for part in reply.groups()) > 3 * 127
        self.keys.append(KeyPress(LIGHT_BACKGROUND if is_light else DARK_BACKGROUND, ""))
        return ""


class Keyboard(Vt100Input):
    def __init__(self, admits: Callable[[KeyPress], bool]) -> None:
        """A key reaches the bindings only if `admits` says so."""
        super().__init__(sys.stdin)
        self._admits = admits
        self._sorter = KeySorter()
        self._decoder = codecs.getincrementaldecoder(sys.stdin.encoding)("replace")
        self._read_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._has_ended = False

    @property
    def closed(self) -> bool:
        return self._has_ended

    def attach(self, input_ready_callback: Callable[[], None]) -> AbstractContextManager[None]:
        self._wake = input_ready_callback
        self._wait_for_more()
        asyncio.get_running_loop().call_soon(input_ready_callback)  # for any keys that were replayed
        return super().attach(input_ready_callback)

    def replay(self, reads: Iterable[tuple[float, bytes]]) -> None:
        """What was typed before the keyboard was there, each read with its time."""
        for when, data in reads:
            if when - self._read_at > (self._sorter.patience or 0):
                self._sorter.release()
            self._sort(when, data)

    def read_keys(self) -> list[KeyPress]:
        if self._has_input():
            self._read()
        keys = list(filter(self._admits, self._sorter.keys))
        self._sorter.keys.clear()
        return keys

    def flush_keys(self) -> list[KeyPress]:
        return []

    def _has_input(self) -> bool:
        return not self._has_ended and bool(select.select([self.fileno()], [], [], 0)[0])

    def _read(self) -> None:
        try:
            data = os.read(self.fileno(), 1 << 16)
        except OSError:
            data = b""
        self._has_ended = not data
        self._sort(time.monotonic(), data)
        self._wait_for_more()

    def _sort(self, when: float, data: bytes) -> None:
        self._sorter.feed(self._decoder.decode(data), when - self._read_at)
        self._read_at = when

    def _wait_for_more(self) -> None:
        if self._timer:
            self._timer.cancel()
        if (patience := self._sorter.patience) is not None:
            self._timer = asyncio.get_running_loop().call_later(patience, self._release)

    def _release(self) -> None:
        if not self._has_input():  # or it was we who were slow, and the next read sets a new timer
            self._sorter.release()
            self._wake()
