"""Shows progress on stderr."""

import sys

from treadle.core.events import LiveEvent, Progress
from treadle.core.text import harmless

_BAR_WIDTH = 24


class Meter:
    """A bar on a terminal, and else a line for each quarter."""

    def __init__(self) -> None:
        self._is_live = sys.stderr.isatty()
        self._last = ("", 0)  # the label, and the quarter

    def show(self, event: LiveEvent) -> None:
        if not isinstance(event, Progress):
            return
        label = harmless(event.label)
        share = min(event.done / event.total, 1) if event.total else 0
        if self._is_live:
            bar = f" [{('#' * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, '.')}] {share:.0%}" if event.total else ""
            print(f"\r{label[:45]}{bar}\x1b[K", end="", file=sys.stderr, flush=True)
        elif self._last != (label, int(share * 4)):
            print(f"{label} {share:.0%}" if event.total else label, file=sys.stderr)
        self._last = label, int(share * 4)

    def clear(self) -> None:
        if self._is_live and self._last[0]:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
