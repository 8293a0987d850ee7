"""A timeline for a terminal or a pipe."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from treadle.app.tracing.spans import Span
from treadle.core.text import harmless
from treadle.frontends.charts import fitted_to
from treadle.frontends.trace.summary import HEADINGS, Figures, Trace, figures_of, place_in

_FIRST_TO_GO = ("cached", "at", "written", "read", "cost", "took")
_NARROWEST_LABEL = 24
_LABEL_BESIDE_A_BAR = 44
_BAR_WIDTHS = (12, 40)
_COLOURS = {"failed": "31", "denied": "31", "interrupted": "33", "unfinished": "33"}
_KIND_COLOURS = {"model": "36", "agent": "35", "wait": "33", "retry": "33", "note": "2", "hook": "2", "cost": "2"}


class Screen(NamedTuple):
    width: int = 0  # none for a pipe, which gets every column and no bars
    colours: bool = False
    blocks: bool = True


def timeline(trace: Trace, screen: Screen) -> Iterator[str]:
    for line in (f"Session {trace.stored.id} in {trace.cwd}", *trace.totals()):
        for part in textwrap.wrap(harmless(line), screen.width or 10_000):
            yield _fit(part, screen.width, screen).rstrip()
    rows: list[tuple[int, Span, Span | None, Figures]] = []
    run = None
    for depth, span in trace.rows:
        if not depth:
            run = span if span.kind == "run" else None
        rows.append((depth, span, run, figures_of(span, run)))
    table = _Table([figures for _, span, _, figures in rows if span.kind != "run"], screen)
    was_in_run = False
    for depth, span, run, figures in rows:
        if was_in_run and not run:
            yield ""
        was_in_run = bool(run)
        if span is not run:
            yield table.row(figures, "  " * max(depth - 1, 0) + _words(trace, span), span, run)
            continue
        yield ""
        yield _painted(_fit(trace.heading(span), screen.width, screen).rstrip(), "1", screen)
        prompt = f"> {trace.line(span.detail)}" if span.detail else ""
        for line in filter(None, (prompt, trace.line(span.reason))):
            yield _fit(harmless(line), screen.width, screen).rstrip()
        yield table.row(HEADINGS, "", None, None)


class _Table:
    """As the screen narrows, the bars go first, and then one column after another."""

    def __init__(self, rows: Sequence[Figures], screen: Screen) -> None:
        self._screen = screen
        columns = zip(HEADINGS, *rows, strict=True)
        self._widths = {name: max(map(len, cells)) for name, cells in zip(Figures._fields, columns, strict=True)}
        for name in _FIRST_TO_GO:
            if screen.width and self._room < _NARROWEST_LABEL:
                del self._widths[name]
        spare = min((self._room - _LABEL_BESIDE_A_BAR) * 2 // 3, _BAR_WIDTHS[1])
        self._bar_width = spare if spare >= _BAR_WIDTHS[0] else 0

    @property
    def _room(self) -> int:
        return self._screen.width - sum(width + 2 for width in self._widths.values())

    def row(self, figures: Figures, label: str, span: Span | None, run: Span | None) -> str:
        screen = self._screen
        cells = "".join(f"{getattr(figures, name):>{width}}  " for name, width in self._widths.items())
        if not span:
            return _painted(cells.rstrip(), "2", screen)
        bar_and_gap = self._bar_width + 1 if self._bar_width else 0
        room = max(self._room - bar_and_gap, 4) if screen.width else 0
        text = _fit(harmless(label), room, screen) + (f" {self._bar(span, run)}" if run and self._bar_width else "")
        return cells + _painted(text.rstrip(), _COLOURS.get(span.outcome) or _KIND_COLOURS.get(span.kind, ""), screen)

    def _bar(self, span: Span, run: Span) -> str:
        start, end = (share * self._bar_width for share in place_in(run, span))
        full, thin = "█▏" if self._screen.blocks else "#|"
        return " " * min(int(start), self._bar_width - 1) + (full * round(end - start) or thin)


def _words(trace: Trace, span: Span) -> str:
    """The outcome comes first, so that no screen is too narrow for it."""
    if span.outcome == "ok":
        return trace.label(span)
    return f"[{span.outcome}] {trace.label(span)}" + (f" ({trace.line(span.reason)})" if span.reason else "")


def _fit(text: str, width: int, screen: Screen) -> str:
    return fitted_to(text, width, keeps_end=False, mark="…" if screen.blocks else "...") if width else text


def _painted(text: str, colour: str, screen: Screen) -> str:
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and screen.colours else text
