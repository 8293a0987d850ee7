"""A thought or a call: in one line, while it runs, and in full."""

import json
import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace
from rich.text import Text

from treadle.app.language import tr
from treadle.core.display import Checklist, Diff, Diffs, Printed, Summary, Table
from treadle.core.effects import ReadPath, RunCommand
from treadle.core.events import ToolDecided, ToolFinished
from treadle.core.messages import Json, is_users
from treadle.core.text import count, one_line
from treadle.frontends.terminal.drawing.displays import display_rows, progress_of
from treadle.frontends.terminal.drawing.text import Rows, clipped, folded, indented, line, more_lines, paragraph, plain

_DIFF_LINES = 40
_LIVE_LINES = 5
_FAILURE_LINES = 4
_OWN_LINES = 60  # of a command that the user has typed


class Thought(Struct):
    text: str
    seconds: float = 0

    def title(self, root: str) -> Text:
        length = tr(f"Thought for {self.seconds:.0f} s") if self.seconds >= 1 else tr("Thought")
        is_json = self.text.startswith("{")  # as the local model's are
        return line((f"∴ {length}" if is_json else f"∴ {length} · {one_line(self.text, 400)}", "dim"))

    def in_full(self, width: int) -> Rows:
        return paragraph(self.text.strip(), width, "dim")


class Call(Struct):
    decided: ToolDecided
    finished: ToolFinished | None = None
    output: str = ""  # the latest, while it runs
    agent: str = ""  # the subagent that makes it

    @property
    def only_read(self) -> bool:
        effects = self.decided.effects
        succeeded = self.finished is not None and not self.finished.is_error
        return succeeded and bool(effects) and all(isinstance(effect, ReadPath) for effect in effects)

    @property
    def is_command(self) -> bool:
        return any(isinstance(effect, RunCommand) for effect in self.decided.effects)

    def subject(self, root: str) -> str:
        return self.decided.subject.removeprefix(f"{root}/")

    def title(self, root: str) -> Text:
        mark = ("○ ", "accent")
        if self.finished:
            mark = ("✗ ", "bad") if self.finished.is_error else ("● ", "good")
        maker = (f"{self.agent}: " if self.agent else "", "dim")
        return line(mark, maker, (self.decided.call.name, "bold"), f" {self.subject(root)}".rstrip())

    def while_running(self, root: str, width: int) -> Rows:
        return [clipped(self.title(root), width), *_last_lines(self.output, _LIVE_LINES, width)]

    def in_brief(self, root: str, width: int, *, with_display: bool) -> Rows:
        decided, finished = self.decided, self.finished
        assert finished
        if not decided.allowed and decided.decided_by != "validation":
            return [clipped(self.title(root), width), *paragraph(tr(decided.reason), width, "bad", "  ")]
        outside = self.is_command and decided.allowed and not decided.sandboxed
        title = _with_note(self.title(root), line((tr("no sandbox"), "caution")) if outside else Text(), width)
        if is_users(decided.call.id) and self.is_command and not decided.purpose:  # a check has a purpose
            return [title, *_all_lines(finished.text, width)]
        display = finished.display
        if isinstance(display, Printed) and display.failure:
            title = _with_note(title, plain(tr(display.failure), "bad"), width)
            return [title, *_last_lines(display.last_lines, _FAILURE_LINES, width)]
        if finished.is_error:
            cause = display.text if isinstance(display, Summary) else finished.text
            return [title, *paragraph(tr(cause[:1_000]), width, "dim", "  ")[:_FAILURE_LINES]]
        title = _with_note(title, self._outcome(finished), width)
        if isinstance(display, Table):  # the first line is in the title
            display = replace(display, remark=display.remark.partition("\n")[2])
        if with_display and display and not isinstance(display, Summary | Printed):
            return [title, *indented(display_rows(display, width - 2, _DIFF_LINES))]
        return [title]

    def in_full(self, width: int) -> Rows:
        display = self.finished and self.finished.display
        if isinstance(display, Diff | Diffs | Checklist):
            return display_rows(display, width)
        result = self.finished.text if self.finished else self.output
        rows = [row for text in result.split("\n") for row in folded(plain(text), width)]
        return [*argument_rows(self.decided.call.input, width, "dim"), *rows]

    def _outcome(self, finished: ToolFinished) -> Text:
        match finished.display:
            case Diff() | Diffs() as diff:
                from treadle.frontends.terminal.drawing.diffs import tally

                return tally(diff)
            case Checklist(items):
                return progress_of(items)
            case Summary(text):
                return plain(tr(text), "dim")
            case Table(remark=remark) if remark:
                return plain(tr(remark.partition("\n")[0]), "dim")
            case Printed(last_lines, lines):
                last = re.sub(r"^\s*[=-]{3,}|[=-]{3,}\s*$", "", last_lines.rpartition("\n")[2]).strip()
                return plain(f"{tr(count(lines, 'line'))} … {last}" if lines > 1 else last, "dim")
        return plain(one_line(finished.text, 200), "dim")


Step = Thought | Call


def run_of_reads(steps: Sequence[Step], root: str, width: int) -> Text:
    """One line for reads and searches that follow each other, with any thoughts between them."""
    calls = [step for step in steps if isinstance(step, Call)]
    if len(calls) < 2:
        return calls[0].in_brief(root, width, with_display=False)[0]
    subjects: dict[str, list[str]] = {}
    for call in calls:
        subjects.setdefault(call.decided.call.name, []).append(call.subject(root))
    parts = [line((name, "bold"), f" ×{len(each)}" if len(each) > 1 else "") for name, each in subjects.items()]
    names = dict.fromkeys(call.subject(root).rpartition("/")[2] or call.subject(root) for call in calls[:30])
    return clipped(line(("● ", "good"), Text(", ").join(parts), (f" · {', '.join(names)}", "dim")), width)


def argument_rows(arguments: Json, width: int, style: str = "") -> Rows:
    """Every argument, whole."""
    texts = (
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in arguments.items()
    )
    rows: Rows = []
    for text in texts:  # the margin keeps a value from passing for another argument
        first, *rest = (row for part in text.split("\n") for row in folded(plain(part, style), width - 2))
        rows += [first, *(line(("┆ ", "dim"), row) for row in rest)]
    return rows


def _with_note(title: Text, note: Text, width: int) -> Text:
    if not note:
        return clipped(title, width)
    note = clipped(note, max(width - title.cell_len - 3, width // 3))
    return line(clipped(title, width - note.cell_len - 3), (" · ", "dim"), note)


def _last_lines(text: str, number: int, width: int) -> Rows:
    lines = [one for one in text[-4_000:].split("\n") if one.strip()][-number:]
    return [clipped(line("  ", (one, "dim")), width) for one in lines]


def _all_lines(text: str, width: int) -> Rows:
    lines = text.split("\n")
    shown = (tr(one) if one.startswith("[") else one for one in lines[-_OWN_LINES:])
    rows = [row for one in shown for row in folded(plain(one), width - 2)]
    if len(lines) > _OWN_LINES:
        rows.insert(0, more_lines(len(lines) - _OWN_LINES))
    return indented(rows)
