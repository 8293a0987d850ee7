"""Tells new failures from old ones, and words them for the model."""

import re
import textwrap

from msgspec.structs import replace

from treadle.core.events import Checked
from treadle.core.prompts import sections
from treadle.core.text import escape_note_tags, one_line, some
from treadle.features.verify.reports import ran_no_test
from treadle.features.verify.running import TOO_LONG, Outcome

MOST_NAMES = 1_000  # of each kind, in the log

_MOST_EXPLAINED = 3
_LINES_EACH = 8
_LAST_LINES = 30
_LINE_WIDTH = 200


def compared(checked: Checked, now: Outcome, before: Outcome) -> Checked:
    """In doubt a failure is new: to call one old would pass off broken work as sound."""
    if now.why_not_started and before.why_not_started:
        return replace(checked, verdict="not_run", baseline="ran", reason=_not_started(now))
    if now.exit_code is None and before.exit_code is None and not before.fault:
        reason = "It runs out of time, and did so before the task too. Raise verify.timeoutSeconds."
        return replace(checked, verdict="not_run", baseline="ran", reason=reason)
    if fault := _fault_of(before, now):
        reason = f"The state before the task could not be checked, so every failure counts as new. {fault}"
        return replace(alone(checked, now), baseline="unusable", reason=reason)

    new = tuple(name for name in now.failures if name not in before.failures)[:MOST_NAMES]
    old = tuple(name for name in now.failures if name in before.failures)[:MOST_NAMES]
    checked = replace(checked, verdict="failed", new_failures=new, old_failures=old, baseline="ran")
    if now.exit_code is None:
        return replace(checked, reason="It ran out of time, which it did not before the task.")
    if before.exit_code == 0:
        return replace(checked, reason="" if new else "It passed before the task.")
    if new:
        doubt = "Before the task it stopped early, so some of these may be old."
        return replace(checked, reason=doubt if before.stopped_early or not before.failures else "")
    is_cut_shorter = now.stopped_early and not before.stopped_early
    if now.exit_code != before.exit_code or bool(now.failures) != bool(before.failures) or is_cut_shorter:
        return replace(checked, reason="It failed before the task too, but in another way.")
    if not old:
        reason = "Only the exit codes could be compared, so a new failure may be hidden."
    elif now.stopped_early or "&&" in checked.command:
        reason = "An old failure may have kept other tests from running."
    else:
        reason = ""
    return replace(checked, verdict="old_failures", reason=reason)


def alone(checked: Checked, now: Outcome) -> Checked:
    """With nothing to compare it with."""
    reason = "It ran out of time." if now.exit_code is None else ""
    return replace(checked, verdict="failed", new_failures=tuple(now.failures)[:MOST_NAMES], reason=reason)


def with_doubt(checked: Checked, now: Outcome) -> Checked:
    """An exit code of 0 can mean little, as with `pytest | tee log`."""
    if names := some(list(now.failures), 3):
        return replace(checked, reason=f"Its exit code is 0, but its output names failures: {names}")
    return replace(checked, reason="It ran no test.") if ran_no_test(now.output) else checked


def with_flaky(checked: Checked, last: Checked) -> Checked:
    """Nothing was done between the two, so what no longer fails has passed by chance."""
    if checked.verdict not in ("passed", "old_failures"):
        return checked
    if last.new_failures:
        return replace(checked, flaky=last.new_failures)
    return replace(checked, reason="It had failed on the same files, so it is flaky.")


def note_on(checked: Checked, now: Outcome, room: int) -> str:
    """Short, for a small model's sake: a few failures that differ, each with the lines that say why."""
    prompts, names = sections(__file__), checked.new_failures
    opening = prompts["Until" if checked.source == "until" else "Failed"].format(command=checked.command)
    by_cause = {_cause(now.failures[name]) or name: name for name in reversed(names)}
    explained = sorted(by_cause.values(), key=names.index)[:_MOST_EXPLAINED]
    evidence = [f"{name}\n{_brief(now.failures[name])}".rstrip() for name in explained]
    if rest := [name for name in names if name not in explained]:
        evidence.append(f"Also: {some(rest)}")
    if not any(any(now.failures[name]) for name in explained):
        evidence.append(_ends_of(now.output))
    parts = [opening, "\n".join(evidence)[: max(room // 2, 1_000)], checked.reason]
    if checked.old_failures:
        parts.append(prompts["Old"].format(names=some(checked.old_failures)))
    parts.append(prompts["Go on" if checked.source == "until" else "Mend"])
    return escape_note_tags("\n".join(filter(None, parts)))


def _fault_of(before: Outcome, now: Outcome) -> str:
    if before.fault:
        return before.fault
    if now.is_cut:
        return TOO_LONG
    if before.exit_code is None:
        return "It ran out of time."
    if before.sandboxed != now.sandboxed and before.exit_code:
        return "The copy cannot run outside the sandbox."
    return _not_started(before) if before.why_not_started else ""


def _not_started(outcome: Outcome) -> str:
    return f"It cannot start: {one_line(outcome.why_not_started, _LINE_WIDTH)}"


def _cause(why: list[str]) -> str:
    """The same for the cases of one test, which differ in their values."""
    return re.sub(r"'[^']*'|\d+", "", "".join(why[:1] + why[-1:]))


def _brief(why: list[str]) -> str:
    lines = [line[:_LINE_WIDTH] for line in why if line.strip(" E|") and "node_modules/" not in line]
    if len(lines) > _LINES_EACH:
        lines = [*lines[: _LINES_EACH - 2], *lines[-2:]]
    return textwrap.indent(textwrap.dedent("\n".join(lines)), "  ")


def _ends_of(output: str) -> str:
    """A compiler's first errors matter most, and a script's last."""
    lines = [line[:_LINE_WIDTH] for line in output.splitlines() if line.strip()]
    if len(lines) > _LAST_LINES:
        lines = [*lines[: _LAST_LINES // 3], "[…]", *lines[-_LAST_LINES * 2 // 3 :]]
    return "\n".join(lines) or "(no output)"
