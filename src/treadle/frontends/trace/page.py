"""A timeline as one HTML file that needs no network. Only the view of a request needs its script."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from html import escape
from pathlib import Path

from treadle.app.tracing.sent import aside_in, tries_in
from treadle.app.tracing.spans import Span
from treadle.app.tracing.stored import Stored
from treadle.core import events
from treadle.core.display import Diff, Diffs
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.text import harmless
from treadle.frontends.trace.requests import Piece, arguments_of, head_pieces, message_pieces
from treadle.frontends.trace.summary import HEADINGS, Figures, Trace, figures_of, place_in

_ROWS_IN_A_BLOCK = 100  # the browser lays out only the blocks that are in view
_CONTROLS = (
    '<p id="controls" hidden><input id="find" type="search" placeholder="Filter rows" aria-label="Filter rows"> '
    '<label><input id="trouble" type="checkbox"> Only what went wrong</label></p>'
)
_VIEWER = (
    '<dialog id="viewer"><form method="dialog"><h2></h2><button>Close</button></form><div id="sent"></div></dialog>'
)


def page_of(session_id: str, root: Path) -> str:
    return page(Trace(Stored(session_id, root)))


def page(trace: Trace) -> str:
    style, script = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    digest = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    requests = _Requests(trace)
    rows = "\n".join(_rows(trace, requests))
    data = json.dumps(requests.data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    title = _text(trace.line(next((run.detail for run in trace.runs if run.detail), "")) or "Trace")
    totals = "".join(f"<li>{_text(line)}" for line in trace.totals())
    faults = "".join(f'<p class="fault">{_text(fault)}</p>' for fault in trace.stored.faults)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title}</title><style>{style}</style>
<header><h1>{title}</h1><p class="dim">Session {_text(trace.stored.id)} in {_text(trace.cwd)}</p>
<ul>{totals}</ul>{faults}{_CONTROLS}</header>
<main>{rows}</main>{_VIEWER}
<script type="application/json" id="requests">{data}</script><script>{script}</script></html>
"""


class _Requests:
    """Each text is held once, and a request is told as a change to the one before, so the size is linear."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._parts: dict[tuple[Piece, ...], int] = {}
        self._tries: list[tuple[str, int, int, list[int]]] = []  # the model, the head, how many are kept, the added
        self._by_step: dict[tuple[str, int], int] = {}
        for log, moments in trace.stored.logs.items():
            head, number = None, 0
            for one in tries_in(moments):
                if not head or (one.head.system, one.head.tools, one.head.output_schema) != head:
                    head = one.head.system, one.head.tools, one.head.output_schema
                    number = self._number(head_pieces(one.head))
                self._by_step[log, one.step] = len(self._tries)
                added = [self._number(message_pieces(message)) for message in one.added]
                self._tries.append((one.model, number, one.kept, added))

    @property
    def data(self) -> Json:
        redact = self._trace.redact
        parts = [[[harmless(redact(text)) for text in piece] for piece in part] for part in self._parts]
        return {"parts": parts, "tries": self._tries}

    def index_of(self, span: Span) -> int | None:
        """Where the span's request is among the tries, if it made one."""
        if isinstance(span.opening, events.RequestSent):
            return self._by_step.get((span.log, span.step))
        if not isinstance(span.opening, events.Consulted):
            return None
        try:
            model, request, *_ = aside_in(self._trace.stored, span.log, span.opening)
        except TreadleError:
            return None
        added = [self._number(message_pieces(message)) for message in request.messages]
        self._tries.append((model, self._number(head_pieces(request)), 0, added))
        return len(self._tries) - 1

    def _number(self, pieces: Iterable[Piece]) -> int:
        return self._parts.setdefault(tuple(pieces), len(self._parts))


def _rows(trace: Trace, requests: _Requests) -> Iterator[str]:
    run = None
    rows: list[str] = []
    for depth, span in trace.rows:
        if rows and (not depth or len(rows) == _ROWS_IN_A_BLOCK):
            yield _block(rows)
            rows = []
        if run and not depth and span.kind != "run":
            yield "<h2>Outside a run</h2>"
        if not depth:
            run = span if span.kind == "run" else None
        if span is run:
            yield f'<h2 class="{span.outcome}">{_text(trace.heading(span))}</h2>'
            if span.detail:
                yield f'<pre class="prompt">{_text(trace.redact(span.detail))}</pre>'
            if span.reason:
                yield f'<p class="fault">{_text(trace.redact(span.reason))}</p>'
            yield f'<div class="columns">{_cells(HEADINGS, "<b></b><u></u>")}</div>'
        else:
            rows.append(_row(trace, span, run, depth, requests.index_of(span)))
    yield _block(rows)


def _block(rows: list[str]) -> str:
    return f'<div class="block" style="--rows:{len(rows)}">' + "\n".join(rows) + "</div>"


def _row(trace: Trace, span: Span, run: Span | None, depth: int, request: int | None) -> str:
    figures = figures_of(span, run)
    start, end = place_in(run or span, span)
    anchor = f' id="step-{escape(figures.step)}"' if figures.step else ""
    outcome = "" if span.outcome == "ok" else f"<em>{span.outcome}</em> "
    label = f'<b style="--depth:{max(depth - 1, 0)}">{outcome}{_text(trace.label(span))}</b>'
    bar = f'<u><s style="left:{start:.2%};width:{end - start:.2%}"></s></u>' if run else "<u></u>"
    button = "" if request is None else f'<button data-try="{request}">What the model was sent</button>'
    body = "".join(_piece(piece, trace.redact) for piece in _inside(span) if piece.text)
    summary = f"<summary>{_cells(figures, label + bar)}</summary>"
    return f'<details class="{span.kind} {span.outcome}"{anchor}>{summary}<div>{button}{body}</div></details>'


def _inside(span: Span) -> Iterator[Piece]:
    match span.opening:
        case events.ToolDecided(call, allowed, decided_by, reason):
            yield Piece("arguments", arguments_of(call))
            yield Piece(f"{'allowed' if allowed else 'refused'} by {decided_by}", reason)
        case events.Compacted(note=note):
            yield Piece(span.detail, note)
        case events.Checked() as check:
            yield Piece("command", check.command)
            failures = (("new", check.new_failures), ("old", check.old_failures), ("flaky", check.flaky))
            yield from (Piece(f"{kind} failures", "\n".join(names)) for kind, names in failures)
            yield Piece("weaker tests", "\n".join(f"{one.path} {one.name}: {one.how}" for one in check.weaker_tests))
        case _ if not span.is_step:
            yield Piece(span.kind, span.detail)
    match span.closing:
        case events.Replied(reply):
            yield from message_pieces(reply)
        case events.ToolFinished() as finished:
            yield Piece("result", finished.text)
            yield Piece("changes", finished.display.patch if isinstance(finished.display, Diff | Diffs) else "")
        case _:
            yield Piece("reason", span.reason)


def _cells(figures: Figures, middle: str) -> str:
    step, *rest = (f"<i>{escape(cell)}</i>" for cell in figures)
    return step + middle + "".join(rest)


def _piece(piece: Piece, redact: Callable[[str], str]) -> str:
    return f"<h3>{_text(redact(piece.heading))}</h3><pre>\n{_text(redact(piece.text))}</pre>"


def _text(text: str) -> str:
    return escape(harmless(text), quote=False)
