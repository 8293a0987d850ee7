"""`treadle workflow run` on stderr: a line for each step that ends, and on a terminal, those that are running."""

import asyncio
import time
from typing import TextIO

from treadle.core import events
from treadle.core.text import harmless, one_line
from treadle.frontends.headless.progress import Console
from treadle.workflows.orders import Report
from treadle.workflows.watching import Watcher

_MARKS = {
    "done": ("✓", "32"),
    "failed": ("✗", "31"),
    "skipped": ("-", "2"),
    "blocked": ("-", "2"),
    "waiting": ("?", "33"),
}
_MOST_ROWS = 8
_FRAME_SECONDS = 0.1
_CLOCK_SECONDS = 1


class Board(Watcher):
    def __init__(self, stream: TextIO) -> None:
        self._console = Console(stream)
        self._running: dict[str, float] = {}
        self._doing: dict[str, str] = {}
        self._places: dict[str, str] = {}  # by agent
        self._rows = 0
        self._held: list[str] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def started(self, place: str) -> None:
        self._running[place] = time.monotonic()
        if self._console.can_redraw:
            self._draw_in(_FRAME_SECONDS)
        else:
            self.line(f"▸ {place}")

    def settled(self, place: str, report: Report) -> None:
        began = self._running.pop(place, None)
        self._doing.pop(place, None)
        if report.status == "failed":  # at a group's time limit, those inside it never settle
            for inner in [one for one in self._running if one.startswith(f"{place}/")]:
                del self._running[inner]
        mark, colour = _MARKS[report.status]
        status = f"{report.status}:" if report.error else report.status
        details = [
            report.expert and f"→ {report.expert}",
            "" if began is None or report.status == "waiting" else _duration(time.monotonic() - began),
            "" if report.status in ("done", "failed") else status,
            one_line(report.error.partition("\n")[0], 160),
        ]
        self.line(" ".join(filter(None, (f"{mark} {place}", *details))), colour)

    def retrying(self, place: str, report: Report, seconds: float) -> None:
        self._running.pop(place, None)
        why = one_line(report.error.partition("\n")[0], 160)
        self.line(f"↻ {place} {why} Trying again in {seconds:g} s.", "33")

    def show(self, event: events.Event) -> None:
        match event:
            case events.AgentStarted(agent_id, label):
                self._places[agent_id] = self._places.get(event.parent_id, label)
            case events.Relayed(agent_id, events.ToolDecided(call, allowed=True) as decided):
                self._doing[self._places.get(agent_id, "")] = one_line(f"{call.name} {decided.subject}")

    def line(self, text: str, colour: str = "") -> None:
        text = self._console.painted(text, colour)
        if self._held is not None:
            self._held.append(text)
        else:
            self._console.write(self._erased() + text + self._region())

    def hold(self, question: str) -> None:
        """Show this, and then nothing until `release`, so that the answer can be typed in peace."""
        self._console.write(self._erased() + harmless(question))
        self._held = self._held or []

    def release(self) -> None:
        held, self._held = self._held or [], None
        self._console.write(self._erased() + "".join(held) + self._region())

    def close(self) -> None:
        self._running.clear()
        self.release()
        if self._timer:
            self._timer.cancel()

    def _region(self) -> str:
        """Wrapping is off while it is drawn, so each row takes one line."""
        if not (self._console.can_redraw and self._running):
            return ""
        now, rows = time.monotonic(), list[str]()
        for place, began in self._running.items():
            if len(rows) == _MOST_ROWS - 1 and len(self._running) > _MOST_ROWS:
                rows.append(f"  and {len(self._running) - len(rows):,} more")
                break
            rows.append(f"▸ {place} {_duration(now - began, 0)}  {self._doing.get(place, '')}".rstrip())
        self._rows = len(rows)
        self._draw_in(_CLOCK_SECONDS)
        return "\x1b[?7l" + "".join(f"{harmless(row)}\n" for row in rows) + "\x1b[?7h"

    def _erased(self) -> str:
        rows, self._rows = self._rows, 0
        return f"\r\x1b[{rows}A\x1b[J" if rows else ""

    def _draw_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._timer and self._timer.when() <= loop.time() + seconds:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = loop.call_later(seconds, self._draw)

    def _draw(self) -> None:
        self._timer = None
        if self._held is None:
            self._console.write(self._erased() + self._region())


def _duration(seconds: float, decimals: int = 1) -> str:
    return f"{seconds:.{decimals}f} s" if seconds < 60 else f"{int(seconds // 60)} min {int(seconds % 60)} s"
