"""A bare prompt that takes and shows keys while the app loads. It imports nothing slow."""

import os
import select
import signal
import sys
import termios
import threading
import time
from contextlib import suppress

from treadle.core.version import __version__

ERASE_FROM_THIS_ROW = "\r\x1b[K\x1b[C\x1b[J\r"  # in two steps, as tmux saves the screen on an erase from its corner

_ROWS_ABOVE = 4  # as under the app's own title, so that the prompt does not jump


def is_dumb() -> bool:
    return os.environ.get("TERM", "") in ("dumb", "unknown", "")


class HeadStart:
    def __init__(self) -> None:
        self._typed: list[tuple[float, bytes]] = []
        self._listener: threading.Thread | None = None

    def __enter__(self) -> "HeadStart":
        if is_dumb():
            return self
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, lambda number, _: sys.exit(128 + number))
        self._modes, modes = termios.tcgetattr(0), termios.tcgetattr(0)
        modes[0] &= ~termios.ICRNL
        modes[3] &= ~(termios.ECHO | termios.ICANON)
        termios.tcsetattr(0, termios.TCSANOW, modes)
        _write(f"\x1b[?2004h\r\x1b[K\nTreadle {__version__}" + "\n" * (_ROWS_ABOVE - 1) + "❯ ")
        self._woken, self._wake = os.pipe()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._listener:
            self.hand_over()
            _write(f"{ERASE_FROM_THIS_ROW}\x1b[?2004l")

    def hand_over(self) -> list[tuple[float, bytes]]:
        """What has been typed, and when. The cursor is left where the prompt began, for the caller to draw over."""
        if self._listener:
            os.close(self._wake)
            self._listener.join()
            os.close(self._woken)
            self._listener = None
            _write(f"\r\x1b[{_ROWS_ABOVE}A")
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, self._modes)
        return self._typed

    def _listen(self) -> None:
        shown = ""
        with suppress(OSError):
            while self._woken not in select.select([0, self._woken], [], [])[0] and (data := os.read(0, 1 << 16)):
                self._typed.append((time.monotonic(), data))
                text = "" if b"\x1b" in data else data[-200:].decode(errors="ignore")
                for char in text:
                    if char in "\x7f\b":
                        shown = shown[:-1]
                    elif char.isprintable():
                        shown += char
                room = max(os.get_terminal_size().columns // 2 - 2, 1)  # even if every character is wide
                _write(f"\r❯ {shown[-room:]}\x1b[K")


def _write(text: str) -> None:
    with suppress(OSError):
        os.write(1, text.encode(sys.stdout.encoding, "replace"))
