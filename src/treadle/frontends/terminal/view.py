"""A session's events as rows: most go to the scrollback once, and a few are redrawn while they last."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.text import Text

from treadle.app.language import tr
from treadle.core import events
from treadle.core.display import Checklist, Diff, Diffs, Item
from treadle.core.errors import describe
from treadle.core.messages import Reply, Thinking, sources_in
from treadle.core.text import count, one_line
from treadle.engine.views import NetChange
from treadle.frontends.subagents import Subagent, Subagents
from treadle.frontends.terminal.drawing.agents import ended_rows, tree_rows
from treadle.frontends.terminal.drawing.displays import bar, next_items
from treadle.frontends.terminal.drawing.markdown import MarkdownStream, markdown
from treadle.frontends.terminal.drawing.palette import SPINNER
from treadle.frontends.terminal.drawing.steps import Call, Step, Thought, run_of_reads
from treadle.frontends.terminal.drawing.summaries import changed_files, check_rows, duration, rewind_rows
from treadle.frontends.terminal.drawing.text import Rows, clipped, indented, line, paragraph
from treadle.frontends.terminal.screen import Screen, Scrollback

_PROMPT_LINES = 12
_PROMPT_CHARACTERS = 2_000
_MOST_IN_A_RUN = 50
_MOST_RUNNING_SHOWN = 4


class View:
    def __init__(self, screen: Screen, root: str, *, verbose: bool = False) -> None:
        self.root = root
        self._reasons: dict[str, list[str]] = {}  # for each file that this turn has changed
        self._previewed: dict[str, Diff | Diffs] = {}  # by call: what an approval has already shown
        self._call_size = 0
        self._screen, self._verbose = screen, verbose
        self._steps: list[Step] = []
        self.scrollback = Scrollback(screen)
        self._answer: MarkdownStream | None = None
        self._has_thought = self._has_written = False  # in deltas, which a stored session lacks
        self._thinking: list[str] = []
        self._thinking_since = 0.0
        self._narration = ""
        self._calls: dict[str, Call] = {}  # this turn's
        self._running: dict[str, Call] = {}
        self._reads: list[Step] = []
        self._steering: list[str] = []
        self._todos: Sequence[Item] = ()
        self._activity = Text()
        self._began: float | None = None
        self._has_prompt = self._has_job = False
        self._subagents = Subagents()

    @property
    def has_changes(self) -> bool:
        return bool(self._reasons)

    def forget(self) -> None:
        """Another conversation begins."""
        self._steps, self._todos = [], ()

    def show_in_full(self, step: Step) -> None:
        self.show(self._in_full(step))

    def show_changes(self, changes: Sequence[NetChange]) -> None:
        if changes:
            self.show(changed_files(changes, self._reasons, self.root, self._screen.width))

    def report(self, error: BaseException) -> None:
        if os.environ.get("TREADLE_DEBUG"):
            import traceback

            self.say("".join(traceback.format_exception(error)), "dim")
        self.fail(tr(describe(error)))

    def show(self, rows: Rows) -> None:
        """Write rows that come from no event, such as a command's output."""
        self._end_reads()
        self.scrollback.add(rows, "other")

    def say(self, text: str, style: str = "") -> None:
        self.show(paragraph(text, self._screen.width, style))

    def warn(self, text: str) -> None:
        self.show(paragraph(text, self._screen.width, "caution", "! "))

    def fail(self, text: str) -> None:
        self.show(paragraph(text, self._screen.width, "bad", "✗ "))

    def echo(self, text: str) -> None:
        lines = text.strip().split("\n")
        shown = "\n".join(lines[:_PROMPT_LINES])[:_PROMPT_CHARACTERS]
        rows = paragraph(shown, self._screen.width, "bold", line(("❯ ", "chosen")))
        if len(shown) < len(text.strip()):
            rows += paragraph(tr(f"… {count(len(lines), 'line')} in all"), self._screen.width, "dim", "  ")
        self.show(rows)

    def take(self, event: events.Event) -> None:
        if isinstance(event, events.Relayed | events.AgentEnded) and event.agent_id in self._subagents.at_work:
            self._of_subagent(self._subagents.at_work[event.agent_id], event)
        self._subagents.take(event)
        self._take_conversation(event)
        self._take_calls(event)
        self._take_notices(event)

    def live_rows(self, width: int) -> Rows:
        rows: Rows = []
        if self._reads:
            rows.append(run_of_reads(self._reads, self.root, width))
        if self._thinking:
            rows += paragraph(" ".join("".join(self._thinking[-60:])[-400:].split()), width, "dim", "  ")[-2:]
        in_the_tree = {one.started.call_id for one in self._subagents.at_work.values() if not one.started.parent_id}
        running = [call for call_id, call in self._running.items() if call_id not in in_the_tree]
        for call in running[:_MOST_RUNNING_SHOWN]:
            rows += call.while_running(self.root, width)
        rows += tree_rows(self._subagents, self.root, width)
        unfinished = self._answer.unfinished() if self._answer else []
        if (unfinished or rows) and self.scrollback.last_kind != ("answer" if unfinished else "step"):
            rows.insert(0, Text())
        rows += unfinished
        if self._began is not None:
            rows += [Text(), self._spinner(time.monotonic() - self._began, width), *next_items(self._todos, width)]
        waiting = (line((f"  ↳ {tr('steering')}: {one_line(text)}", "dim")) for text in self._steering[-3:])
        return rows + [clipped(row, width) for row in waiting]

    def all_steps(self) -> list[Step]:
        """Oldest first, with those under way."""
        return [*self._steps, *self._running.values(), *([Thought("".join(self._thinking))] if self._thinking else [])]

    def settle(self) -> None:
        """Hand over all that is held back."""
        self._end_thinking()
        self._end_answer()
        self._end_reads()

    def stopping(self) -> None:
        """In a large project, it takes a moment to see what an interrupted command has changed."""
        self._activity = line(tr("Stopping"))

    @property
    def is_busy(self) -> bool:
        return self._began is not None

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Show the spinner for slow work that is no run."""
        self._began, self._activity = time.monotonic(), line(tr("Working"))
        self._screen.refresh()
        try:
            yield
        finally:
            self._began = None

    def end_turn(self) -> None:
        self.settle()
        self._end_steering()
        self._began = None
        self._running = {}
        self._has_prompt = False
        self._subagents = Subagents()

    def _take_conversation(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self._began = time.monotonic()
                self._has_prompt = False
                self._calls = {}
                self._reasons = {}
                self._activity, self._narration = line(tr("Working")), ""
                self._has_job = False
            case events.JobStarted():
                self._has_prompt = self._has_job = True
            case events.UserSaid(text) if self._has_prompt:
                self._steering.append(text)
            case events.UserSaid(text):
                self._has_prompt = True
                self.echo(text)
            case events.RequestSent():
                self._end_steering()
                self._activity = line(tr("Waiting for the model"))
                self._has_thought = False
                self._has_written = False
                self._call_size = 0
            case events.CallDelta(tool, text):
                self._end_thinking()
                self._end_answer()
                self._call_size += len(text)
                self._activity = line(tr(f"Writing a call of {tool}: {count(self._call_size, 'character')}"))
            case events.QuestionAsked(about=about):
                self.show(markdown(about, self._screen.width))
            case events.ThinkingDelta(text):
                self._think(text)
            case events.TextDelta(text):
                self._write_answer(text)
            case events.Replied(reply):
                self._replied(reply)
            case events.Result():
                self._ended(event)

    def _take_calls(self, event: events.Event) -> None:
        match event:
            case events.ApprovalRequested(call=call, preview=Diff() | Diffs() as diff):
                self._previewed[call.id] = diff
            case events.ToolDecided():
                self._started(Call(event))
            case events.ToolProgress(call_id, text) if call_id in self._running:
                self._running[call_id].output = text
            case events.ToolFinished(call_id) if call_id in self._running:
                self._finished(self._running.pop(call_id), event)
            case events.FilesChanged(call_id, changes):
                self._note_reason(call_id, [change.path for change in changes])

    def _take_notices(self, event: events.Event) -> None:
        match event:
            case events.Retrying(reason, _, wait_seconds):
                self._start_over(tr(reason), tr(f"Trying again in {wait_seconds:.1f} s."))
            case events.ModelSwitched(cause="planning" | "planned" | "chosen"):
                self.say(tr(event.report), "dim")
            case events.ModelSwitched() | events.Stripped():
                self._start_over(tr(event.report))
            case events.Progress(label, done, total):
                self._progress(tr(label), done, total)
            case events.HostDecided(_, host, allowed=False):
                self.warn(tr(f"Blocked a connection to {host}. {event.reason}"))
            case events.RuleAdded(rule):
                self.say(tr(f"Allowed from now on: {rule}"), "dim")
            case events.Compacted():
                self._compacted(event)
            case events.Warned(text):
                self.warn(tr(text))
            case events.Rewound():
                self.show(rewind_rows(event, self.root, self._screen.width))
                if event.conversation:
                    self._todos = ()

    def _spinner(self, seconds: float, width: int) -> Text:
        frame = SPINNER[int(seconds * 10) % len(SPINNER)]
        hint = f" · {duration(seconds)} · {tr('Esc to interrupt')}"
        return clipped(line((f"{frame} ", "accent"), self._activity, (hint, "dim")), width)

    def _think(self, text: str) -> None:
        if not self._thinking:
            self._end_answer()
            self._thinking_since = time.monotonic()
            self._activity = line(tr("Thinking"))
        self._thinking.append(text)
        self._has_thought = True

    def _end_thinking(self) -> None:
        text, self._thinking = "".join(self._thinking), []
        if text.strip():
            self._add_step(Thought(text, time.monotonic() - self._thinking_since))

    def _write_answer(self, text: str) -> None:
        if not self._answer:
            if not text.strip():
                return
            self.settle()
            self._answer = MarkdownStream(lambda: self._screen.width)
            self._activity = line(tr("Writing"))
            self.scrollback.last_kind = ""
        self._has_written = True
        self.scrollback.add(self._answer.feed(text), "answer")

    def _end_answer(self) -> None:
        if self._answer:
            self.scrollback.add(self._answer.finish(), "answer")
        self._answer = None

    def _replied(self, reply: Reply) -> None:
        if not self._has_thought and (thoughts := [one.text for one in reply.blocks if isinstance(one, Thinking)]):
            self._think("".join(thoughts))
        self._end_thinking()
        if not self._has_written:
            self._write_answer(reply.text)
        self._end_answer()
        if sources := sources_in(reply.citations):
            self.say("\n".join(tr(f"Source: {source}") for source in sources), "dim")
        self._narration = reply.text
        if self._subagents.at_work and not reply.calls:
            self._activity = line(tr("Waiting for the agents"))

    def _start_over(self, reason: str, next_step: str = "") -> None:
        dropped = f" {tr('The unfinished reply above is dropped.')}" if self._answer else ""
        self.settle()
        self._has_thought = self._has_written = False
        self.warn(f"{reason}{dropped} {next_step}".strip())

    def _compacted(self, event: events.Compacted) -> None:
        self.settle()
        self.say(tr(event.report), "dim")
        if event.by_user and event.strategy == "summary":
            self.show(markdown(event.summary, self._screen.width))

    def _progress(self, label: str, done: int, total: int) -> None:
        if not self._screen.can_redraw and not self._activity.plain.startswith(label):
            self.say(label)
        self._activity = line(label, line(" ", bar(done / total), f" {done / total:.0%}") if total else "")

    def _started(self, call: Call) -> None:
        self._calls[call.decided.call.id] = self._running[call.decided.call.id] = call
        self._activity = line(tr("Working"))
        if not self._screen.can_redraw and call.is_command and call.decided.allowed:
            self._end_reads()
            self.scrollback.add([clipped(call.title(self.root), self._screen.width)], "step")

    def _finished(self, call: Call, finished: events.ToolFinished) -> None:
        call.finished = finished
        seen, made = self._previewed.pop(finished.call_id, None), finished.display
        tally = (made.added, made.removed) if isinstance(made, Diff | Diffs) else None
        is_news = not (seen and (seen.added, seen.removed) == tally)
        if isinstance(finished.display, Checklist):
            is_news = [item.text for item in finished.display.items] != [item.text for item in self._todos]
            self._todos = finished.display.items
        self._add_step(call, with_display=is_news)

    def _of_subagent(self, subagent: Subagent, event: events.Relayed | events.AgentEnded) -> None:
        """A subagent's edits and refusals go to the scrollback. The rest of its calls are under Ctrl+O."""
        started, width = subagent.started, self._screen.width
        if isinstance(event, events.AgentEnded):
            if not started.parent_id and (event.unmerged or started.call_id not in self._running):
                self._end_reads()
                self.scrollback.add(ended_rows(started, event, width), "step")
        elif isinstance(done := event.event, events.ToolFinished) and (decided := subagent.running.get(done.call_id)):
            call = Call(decided, done, agent=started.name)
            is_refused = not decided.allowed and decided.decided_by != "validation"
            if self._verbose or is_refused or isinstance(done.display, Diff | Diffs):
                self._add_step(call, with_display=False)
            else:
                self._steps.append(call)
        elif isinstance(event.event, events.Retrying):
            self._activity = line(f"{started.name}: {tr(event.event.reason)}")
        elif isinstance(event.event, events.ModelSwitched):
            self.say(f"{started.name}: {tr(event.event.report)}", "dim")

    def _add_step(self, step: Step, *, with_display: bool = True) -> None:
        width = self._screen.width
        self._steps.append(step)
        joins_reads = step.only_read if isinstance(step, Call) else bool(self._reads)
        if self._verbose:
            self.scrollback.add(self._in_full(step), "step")
        elif joins_reads:
            self._reads.append(step)
            if len(self._reads) >= _MOST_IN_A_RUN:
                self._end_reads()
        elif isinstance(step, Thought):
            self.scrollback.add([clipped(step.title(self.root), width)], "step")
        else:
            self._end_reads()
            self.scrollback.add(step.in_brief(self.root, width, with_display=with_display), "step")

    def _in_full(self, step: Step) -> Rows:
        return [clipped(step.title(self.root), self._screen.width), *indented(step.in_full(self._screen.width - 2))]

    def _end_reads(self) -> None:
        if self._reads:
            rows = [run_of_reads(self._reads, self.root, self._screen.width)]
            if isinstance(last := self._reads[-1], Thought):  # it belongs to what comes next
                rows.append(clipped(last.title(self.root), self._screen.width))
            self._reads = []
            self.scrollback.add(rows, "step")

    def _end_steering(self) -> None:
        steering, self._steering = self._steering, []
        for text in steering:
            self.echo(text)

    def _note_reason(self, call_id: str, paths: Sequence[str]) -> None:
        """Note why the files changed: the call's own purpose, or else the model's last sentence before the call."""
        call = self._calls.get(call_id)
        prose = re.sub(r"(?s)```.*?(```|$)", "", self._narration)[-1_000:].strip()
        said = re.split(r"(?<=[.!?])\s+|(?<=[。！？])(?!$)|\n", prose)[-1].rstrip(":：")
        reason = call and (call.decided.purpose or one_line(said, 160))
        for path in paths:
            self._reasons.setdefault(path, []).extend([reason] if reason else [])

    def _ended(self, result: events.Result) -> None:
        had_prompt = self._has_prompt
        self.end_turn()
        if self._has_job:
            self.show(markdown(result.text, self._screen.width))
        self.show(check_rows(result.checks, self._screen.width))
        if result.status == "interrupted":
            self.warn(tr("Interrupted. The work so far is kept."))
        elif result.status != "done" and (had_prompt or not self._calls):  # a typed call has shown its failure
            self.fail(tr(result.reason))
            self.say(tr("To find the cause, type /why."), "dim")
