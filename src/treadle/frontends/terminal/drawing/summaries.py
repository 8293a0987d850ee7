"""The status line, and what a turn or a rewind ends with."""

from collections.abc import Mapping, Sequence

from rich.text import Text

from treadle.app.language import tr
from treadle.core.effects import Mode
from treadle.core.events import Checked, Rewound
from treadle.core.messages import Usage
from treadle.core.spending import dollars
from treadle.core.text import count
from treadle.engine.views import NetChange, Overview
from treadle.frontends.checks import check_lines
from treadle.frontends.modes import MODE_NAMES
from treadle.frontends.rewinds import rewind_lines
from treadle.frontends.terminal.drawing.text import Rows, clipped, line, paragraph, unbroken, wrapped

MOST_FILES_LISTED = 20

_MODE_STYLES: dict[Mode, str] = {
    "default": "dim",
    "acceptEdits": "good",
    "auto": "caution",
    "plan": "accent",
    "dontAsk": "caution",
    "bypassPermissions": "bad",
}
_SIGNS = {"good": "✓ ", "caution": "! ", "bad": "✗ ", "dim": "  "}
_CROWDED = 0.8
_MOST_IMPORTERS = 3


def mode_name(mode: Mode) -> str:
    return tr(MODE_NAMES[mode])


def check_rows(checks: Sequence[Checked], width: int) -> Rows:
    return [row for text, tone in check_lines(checks) for row in paragraph(tr(text), width, tone, _SIGNS[tone])]


def cost_of(usage: Usage) -> str:
    return tr("cost unknown") if usage.cost_usd is None else dollars(usage.cost_usd)


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return tr(f"{minutes} min {rest} s") if minutes else tr(f"{rest} s")


def status_rows(overview: Overview, width: int, *, is_running: bool = False) -> Rows:
    share = overview.context_tokens / overview.window
    items = [
        (mode_name(overview.mode), _MODE_STYLES[overview.mode]),
        (tr("sandbox on"), "dim") if overview.sandbox == "on" else (tr("no sandbox"), "bad"),
        (overview.model, "dim"),
        (tr(f"{percent(share)} of context"), "caution" if share >= _CROWDED else "dim"),
        (cost_of(overview.usage), "dim"),
    ]
    if overview.has_processes and not is_running:
        items.append((tr("background commands: /jobs"), "accent"))
    rows: Rows = []
    for item in map(line, items):
        if rows and rows[-1].cell_len + item.cell_len + 3 < width:
            rows[-1] = line(rows[-1], (" · ", "dim"), item)
        else:
            rows.append(clipped(line("  ", item), width))
    return rows


def change_title(change: NetChange, root: str) -> Text:
    from treadle.frontends.terminal.drawing.diffs import tally

    path = line((unbroken(change.path.removeprefix(f"{root}/")), "accent"))
    return Text(" ").join(
        filter(None, [path, line((tr(change.what), "dim")), tally(change.diff) if change.diff else None])
    )


def changed_files(changes: Sequence[NetChange], reasons: Mapping[str, Sequence[str]], root: str, width: int) -> Rows:
    heading = line((tr(f"Changed {count(len(changes), 'file')}"), "bold"), (" · /diff · /rewind", "dim"))
    rows = [clipped(heading, width)]
    for change in changes[:MOST_FILES_LISTED]:
        why = "; ".join(dict.fromkeys(reasons.get(change.path, ())[-3:]))
        rows += wrapped(line(change_title(change, root), (f"  {why}", "")), width, "  ", "    ")
        if names := [unbroken(path.removeprefix(f"{root}/")) for path in change.dependents]:
            importers = tr(f"imported by {count(len(names), 'file')}")
            listed = ", ".join(names[:_MOST_IMPORTERS]) + (", …" if len(names) > _MOST_IMPORTERS else "")
            rows.append(clipped(line((f"    {importers}: {listed}", "dim")), width))
    if rest := changes[MOST_FILES_LISTED:]:
        rows += paragraph(tr(f"and {len(rest):,} more"), width, "dim", "  ")
    return rows


def rewind_rows(event: Rewound, root: str, width: int) -> Rows:
    (first, _), *rest = rewind_lines(event, root)
    rows = paragraph(tr(first), width)
    return rows + [row for text, style in rest for row in paragraph(tr(text), width, style, "  ")]
