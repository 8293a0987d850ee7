"""Subagents: the tree of those at work, and a line for one that has ended."""

from rich.text import Text

from treadle.app.language import tr
from treadle.core.events import AgentEnded, AgentStarted
from treadle.core.teams import GENERAL
from treadle.core.text import count, some
from treadle.frontends.subagents import Subagent, Subagents
from treadle.frontends.terminal.drawing.summaries import duration
from treadle.frontends.terminal.drawing.text import Rows, clipped, line, paragraph

_MOST_ROWS = 10


def tree_rows(subagents: Subagents, root: str, width: int) -> Rows:
    if not subagents.at_work:
        return []
    tree = list(subagents.tree())
    numbers = (("at work", len(tree)), ("waiting", len(subagents.at_work) - len(tree)), ("ended", subagents.ended))
    totals = " · ".join(tr(f"{number} {state}") for state, number in numbers if number)
    rows = [line(("○ ", "accent"), (tr("Agents"), "bold"), (f" {totals}", "dim"))]
    rows += (line((f"  {lines}", "dim"), _member(subagent, root)) for lines, subagent in tree[:_MOST_ROWS])
    return [clipped(row, width) for row in rows]


def ended_rows(started: AgentStarted, ended: AgentEnded, width: int) -> Rows:
    failed = ended.status != "done" or bool(ended.unmerged)
    totals = f" · {tr(count(ended.calls, 'call'))} · {duration(ended.duration_ms / 1000)}"
    title = clipped(line(("✗ ", "bad") if failed else ("● ", "good"), _name(started), (totals, "dim")), width)
    if not failed:
        return [title]
    said = [ended.reason]
    if ended.conflicts:
        said.append(f"Its changes conflict in {some(ended.conflicts)}.")
    if ended.unmerged:
        said.append(f"They are not merged: `git show {ended.unmerged}` has them.")
    return [title, *paragraph(tr(" ".join(filter(None, said))), width, "dim", "  ")]


def _name(started: AgentStarted) -> Text:
    kind = "" if started.expert in (GENERAL, started.label) else f" {started.expert}"
    return line((started.label, "bold"), (f" ({started.agent_id}){kind}", "dim"))


def _member(subagent: Subagent, root: str) -> Text:
    parts = [tr(count(subagent.calls, "call")), tr(count(subagent.tokens, "token"))] if subagent.tokens else []
    if subagent.latest and not subagent.is_asking:
        parts.append(f"{subagent.latest.call.name} {subagent.latest.subject.removeprefix(f'{root}/')}")
    asking = line((" · ", "dim"), (tr("waits for you"), "caution")) if subagent.is_asking else ""
    return line(_name(subagent.started), ("".join(f" · {part}" for part in parts), "dim"), asking)
