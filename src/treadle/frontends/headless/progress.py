"""What goes to stderr. Warnings, retries, denials and set-up always do; each step does on a terminal."""

import os
from contextlib import suppress
from typing import TextIO

from treadle.core import events
from treadle.core.display import Checklist, Diff, Diffs, Summary
from treadle.core.messages import sources_in
from treadle.core.spending import cost_of_a_run
from treadle.core.text import count, harmless, one_line
from treadle.frontends.subagents import Subagent, Subagents

_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}
_COLOURS = {"+": "32", "-": "31"}
_DIM = "2"
_MOST_DIFF_LINES = 20
_BAR_WIDTH = 20


class Console:
    """A stream that may be a terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.can_redraw = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._has_colours = self.can_redraw and not os.environ.get("NO_COLOR")

    def painted(self, text: str, colour: str) -> str:
        """One whole line that is safe to write. `colour` is an ANSI code, or empty."""
        text = harmless(text)
        return f"\x1b[{colour}m{text}\x1b[0m\n" if colour and self._has_colours else f"{text}\n"

    def write(self, text: str) -> None:
        with suppress(OSError):  # a terminal that went away is no reason to lose the run
            self._stream.write(text)
            self._stream.flush()


class Reporter:
    def __init__(self, stream: TextIO, *, detailed: bool) -> None:
        self._console = Console(stream)
        self._detailed = detailed
        self._status = ""
        self._last_progress = ("", -1)
        self._written = 0
        self._running: dict[str, str] = {}
        self._subagents = Subagents()

    def show(self, event: events.Event) -> None:
        match event:
            case events.Relayed(agent_id) | events.AgentEnded(agent_id) if agent_id in self._subagents.at_work:
                self._of_subagent(self._subagents.at_work[agent_id], event)
            case events.Warned(text) if self._detailed or not event.routine:
                self._line(f"treadle: {text}")
            case events.Retrying(reason, attempt, wait_seconds):
                self._line(f"treadle: Try {attempt} failed. {reason} Retrying in {wait_seconds:.1f} s.")
            case events.Compacted():
                self._line(f"treadle: {event.report}")
                self._last_progress = ("", -1)
            case events.ModelSwitched() | events.Stripped():
                self._line(f"treadle: {event.report}")
            case events.Progress():
                self._progress(event)
            case events.ToolDecided(allowed=False) if event.decided_by != "validation":
                self._line(f"treadle: {_denial(event)}")
            case events.HostDecided(_, host, allowed=False):
                advice = (
                    f" Allow it with --allowedTools 'WebFetch(domain:{host})'." if event.decided_by != "rule" else ""
                )
                self._line(f"treadle: Blocked a connection to {host}. {event.reason}{advice}")
            case events.Result():
                self._result(event)
            case _ if self._detailed:
                self._step(event)
        self._subagents.take(event)

    def say(self, text: str) -> None:
        self._line(text, _DIM)

    def _of_subagent(self, subagent: Subagent, event: events.Event) -> None:
        name = subagent.started.name
        match event:
            case events.Relayed(_, events.ToolDecided(allowed=False) as call) if call.decided_by != "validation":
                if self._detailed or call.decided_by != "role":
                    self._line(f"treadle: {name}: {_denial(call)}")
            case events.Relayed(_, events.Retrying(reason, _, wait_seconds)):
                self._line(f"treadle: {name}: {reason} Retrying in {wait_seconds:.1f} s.")
            case events.Relayed(_, events.ModelSwitched() as switch):
                self._line(f"treadle: {name}: {switch.report}")
            case events.Relayed(_, events.ToolFinished() as done) if (
                self._detailed and done.call_id in subagent.running
            ):
                title = f"{name}: {done.tool} {subagent.running[done.call_id].subject}"
                self._line(f"  {'✗' if done.is_error else '✓'} {title}", _DIM)
                self._show_status(f"{count(len(self._subagents.at_work), 'agent')} at work")
            case events.AgentEnded(unmerged=ref) if ref:
                self._line(f"treadle: The changes of {name} are not merged. `git show {ref}` has them.")

    def _step(self, event: events.Event) -> None:
        match event:
            case events.RequestSent(model):
                self._written = 0
                self._show_status(f"Waiting for {model}")
            case events.TextDelta(text) | events.ThinkingDelta(text):
                self._written += len(text)
                doing = "Writing" if isinstance(event, events.TextDelta) else "Thinking"
                self._show_status(f"{doing}: {count(self._written, 'character')}")
            case events.Replied(reply) if reply.calls and reply.text.strip():
                self._line(reply.text.strip(), _DIM)
            case events.ToolDecided(call) if event.allowed or event.decided_by == "validation":
                self._running[call.id] = f"{call.name} {event.subject}".strip()
                self._show_status(f"Running {self._running[call.id]}")
            case events.ToolFinished() if event.call_id in self._running:
                self._finished(self._running.pop(event.call_id), event)

    def _finished(self, title: str, event: events.ToolFinished) -> None:
        self._line(f"{'✗' if event.is_error else '✓'} {title}")
        match event.display:
            case Diff(_, patch):
                self._changed_lines(patch)
            case Diffs(files):
                for diff in files:
                    self._line(f"  {diff.heading}")
                    self._changed_lines(diff.patch)
            case Checklist(items):
                for item in items:
                    self._line(f"    {_MARKS[item.status]} {item.text}", _DIM)
            case Summary(text):
                self._line(f"    {text}", _DIM)
            case _:
                text = event.text.strip().removesuffix("\n</outside-data>")
                rows = text.split("\n")[1:] if event.foreign else text.split("\n")  # without the opening tag
                for row in rows[-3:]:
                    self._line(f"    {one_line(row, 160)}", _DIM)

    def _changed_lines(self, patch: str) -> None:
        changed = [row for row in patch.split("\n") if row[:1] in _COLOURS]
        for row in changed[:_MOST_DIFF_LINES]:
            self._line(f"    {row.rstrip()}", _COLOURS[row[0]])
        if changed[_MOST_DIFF_LINES:]:
            self._line(f"    and {count(len(changed) - _MOST_DIFF_LINES, 'more line')}", _DIM)

    def _result(self, result: events.Result) -> None:
        for source in sources_in(result.citations):
            self._line(f"Source: {source}", _DIM)
        if result.checks:
            from treadle.frontends.checks import check_lines

            for text, _ in check_lines(result.checks):
                self._line(f"treadle: {text}")
        if self._detailed and result.turns:
            cost = cost_of_a_run(result.usage.cost_usd)
            totals = f"{count(result.turns, 'turn')}, {count(result.usage.total_tokens, 'token')}, {cost}"
            self._line(f"{totals}, {result.duration_ms / 1000:.1f} s", _DIM)
        if result.status != "done":
            resume = f" Go on with --resume {result.session_id}." if result.turns else ""
            self._line(f"treadle: {result.reason}{resume}")
        if result.status not in ("done", "interrupted"):
            self._line(f"treadle: To find the cause: treadle why {result.session_id[:8]}")
        self._show_status("")

    def _progress(self, event: events.Progress) -> None:
        share = min(event.done / event.total, 1) if event.total else 0
        label, quarter = self._last_progress
        if self._console.can_redraw:
            if label != event.label:
                self._line(f"treadle: {event.label}")
            bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
            self._show_status(f"[{bar}] {share:.0%}" if event.total else "")
        elif (label, quarter) != (event.label, int(share * 4)):
            self._line(f"treadle: {event.label}" + (f" {share:.0%}" if share >= 0.25 else ""))
        self._last_progress = (event.label, int(share * 4))

    def _line(self, text: str, colour: str = "") -> None:
        self._show_status("")
        self._console.write(self._console.painted(text, colour))

    def _show_status(self, text: str) -> None:
        """One line that the next replaces. Wrapping is off while it is drawn, so it never takes two."""
        if self._console.can_redraw and text != self._status:
            self._status = text
            self._console.write(f"\r\x1b[K\x1b[?7l{harmless(text)}\x1b[?7h\r")


def _denial(event: events.ToolDecided) -> str:
    denial = f"Denied {event.call.name} {event.subject}. {event.reason}"
    if event.decided_by != "mode":
        return denial
    if event.risk == "high":
        return f"{denial} See `treadle permissions check`."
    return f"{denial} Allow it with --allowedTools or --permission-mode."
