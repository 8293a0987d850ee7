"""How a run came out, and which of its failed calls still mattered at the end."""

import os
import re
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from treadle.core import events
from treadle.core.effects import Unknown
from treadle.frontends.why import commands, speech
from treadle.frontends.why.findings import Evidence, Weight, cite, cite_calls
from treadle.frontends.why.paths import Paths
from treadle.frontends.why.runs import Call, Placed, Run

_MANY = 3


class Outcome:
    """What every rule is given. `complaint` is a later run, whose prompt says that this one went wrong."""

    def __init__(self, run: Run, complaint: Run | None = None) -> None:
        self.run = run
        self.log = run.log
        self.complaint = complaint
        self.paths = Paths(run)
        self.is_done = run.status == "done"
        self.last_change = max(run.changes, default=-1)

    @cached_property
    def checked(self) -> Placed[events.Checked] | None:
        """The last word of Treadle's own checks: one that fails, if any does."""
        latest = {one.event.command: one for one in self.run.each(events.Checked)}.values()
        return max(latest, key=lambda one: (one.event.verdict == "failed", one.at), default=None)

    @cached_property
    def futile_check(self) -> Call | None:
        """The call of Treadle's own check, if that never got as far as the code, before the task or after it."""
        if not self.checked:
            return None
        checked = self.checked.event
        call = next((call for call in self.run.all_calls if call.id == checked.call_id), None)
        if call and checked.verdict == "old_failures" and not checked.old_failures and not has_verdict(call):
            lacking = commands.missing_package(call.text) or commands.missing_file(call.text)
            return None if lacking in self.paths.modules or self.paths.is_users(lacking) else call  # the task itself
        return call if checked.verdict == "not_run" else None

    @cached_property
    def is_verified(self) -> bool:
        """Whether the work was finished, and a check has passed since the last change."""
        if not self.is_done or self.complaint or self.last_change < 0:
            return False
        if self.checked and self.checked.event.verdict != "not_run":
            return self.checked.event.verdict == "passed"
        since = [call for call in self.run.calls if call.is_check and call.at > self.last_change]
        return any(not call.failed for call in since) and not any(map(has_verdict, self.failing_checks))

    @cached_property
    def admits_failure(self) -> bool:
        if self.is_verified or self.run.is_job or not speech.admits_failure(self.run.answer):
            return False
        return not (speech.asks_whether(self.run.prompt) and speech.says_not_found(self.run.answer))

    @cached_property
    def went_wrong(self) -> bool:
        """An interrupt alone is the user's choice, and no failure."""
        return self.run.status not in ("done", "interrupted") or self.admits_failure or bool(self.complaint)

    @cached_property
    def end_evidence(self) -> list[Evidence]:
        """How the run ended, and what the user made of that."""
        complaint = [cite(self.log, self.complaint.opening)] if self.complaint else []
        return [cite(self.log, self.run.closing), *complaint]

    def evidence_for(self, calls: Sequence[Call]) -> list[Evidence]:
        return [*cite_calls(self.log, calls), *self.end_evidence]

    @cached_property
    def unmended(self) -> list[Call]:
        """The calls that failed, where nothing like them went well later."""
        achieved: set[tuple[str, str]] = set()
        left = []
        for call in reversed(self.run.calls):
            if not call.failed:
                achieved.update(_achievements(call))
            elif achieved.isdisjoint(_aims(call)):
                left.append(call)
        return left[::-1]

    @cached_property
    def failing_checks(self) -> list[Call]:
        """The failed tests and builds that ran after the last change."""
        ran = (call for call in self.unmended if call.is_check and call.decided.allowed)
        return [call for call in ran if call.at > self.last_change]

    @cached_property
    def vain_tries(self) -> list[Call]:
        """Where a cap cut in: one command that failed after change upon change, with no fewer tests failing."""
        ran = [call for call in self.unmended if call.command and call.purpose != "look" and not call.is_denied]
        if not ran or not self.run.status.startswith("max_"):
            return []
        by_change = {bisect(self.run.changes, call.at): call for call in ran if call.command == ran[-1].command}
        tries = [call for changes, call in by_change.items() if changes]
        failures = [len(commands.failed_tests(call.text)) for call in tries[-2:]]
        return tries if len(tries) > 1 and failures[-1] >= failures[0] else []

    def setbacks(self, is_of_kind: Callable[[Call], object]) -> tuple[list[Call], Weight]:
        """The failed calls of one kind, and how likely it is that they kept the run from its goal."""
        calls = [call for call in self.unmended if is_of_kind(call)]
        ahead = [call for call in calls if not self.got_past(call)]
        if not calls or (self.is_verified and not any(map(self.is_asked_for, ahead))):
            return [], Weight.NONE
        if ahead and self.went_wrong:
            return ahead, Weight.HIGH
        if any(map(self._matters, ahead)) or (len(ahead) >= _MANY and not speech.mentions_trouble(self.run.answer)):
            return ahead, Weight.MEDIUM
        if not self.went_wrong:
            return [], Weight.NONE
        is_blamed = speech.says_stopped(self.run.answer) or _name_of(calls[-1]) in self.run.answer
        return calls, Weight.MEDIUM if is_blamed else Weight.LOW

    def got_past(self, call: Call) -> bool:
        """Whether work of as much substance was done after this failed call."""
        if call.is_check:
            return self._last_run[call.purpose or ""] > call.at
        if call.writes:
            return self.last_change > call.at
        if self.wants_change and self.last_change < 0:
            return not self.went_wrong and self._last_deed > call.at
        return max(self.last_change, self._last_success) > call.at

    def is_asked_for(self, call: Call) -> bool:
        names = call.command.split()[:2] if call.command else [_name_of(call)]
        return any(term in self.topic for name in names for term in speech.key_terms(name))

    @cached_property
    def wants_change(self) -> bool:
        return speech.asks_for_change(self.run.prompt) and self.run.started.mode != "plan"

    @cached_property
    def topic(self) -> set[str]:
        return speech.key_terms(self.run.prompt)

    def _matters(self, call: Call) -> bool:
        """A failure to look at something does not matter, if the answer can rest on what did go well."""
        has_enough = self.last_change >= 0 or (self._last_success >= 0 and not self.wants_change)
        acts = call.writes or call.has(Unknown) or call.purpose not in (None, "look")
        return acts or not has_enough or (call.is_denied and self.is_asked_for(call))

    @cached_property
    def _last_deed(self) -> int:
        """The last success that may have had an effect which is no file of the project's."""
        deeds = (call for call in self.run.calls if call.purpose not in (None, "look") or call.has(Unknown))
        return max((call.at for call in deeds if not call.failed), default=-1)

    @cached_property
    def _last_success(self) -> int:
        return max((call.at for call in self.run.calls if not call.failed and call.decided.effects), default=-1)

    @cached_property
    def _last_run(self) -> dict[str, int]:
        """For each kind of check, the last that got as far as a verdict. Tests stand in for any other."""
        ran = [call for call in self.run.calls if call.is_check and (not call.failed or has_verdict(call))]
        tested = max((call.at for call in ran if call.purpose == "test"), default=-1)
        return {"test": tested, "check": max((call.at for call in ran), default=-1)}


def has_verdict(call: Call) -> bool:
    """Whether a failed check has tried the code, and not been kept from that."""
    if not call.decided.allowed or call.fault or call.ending in ("Exit code 126", "Exit code 127"):
        return False
    if commands.failed_tests(call.text):
        return True
    lacks = (commands.missing_program, commands.missing_package, commands.missing_file, commands.finds_no_task)
    return not call.ending.startswith("Timed out") and not any(lack(call.text) for lack in lacks)


def _name_of(call: Call) -> str:
    return commands.program_of(call.command) or os.path.basename(call.path) or call.tool


def _aims(call: Call) -> Iterator[tuple[str, str]]:
    """What a later success must have in common with this failed call, to make up for it."""
    if call.command:
        yield "command", call.command
        if call.is_check:
            yield "every", call.purpose or ""
            yield from (("tests", stem) for stem in _test_files(call.command + call.text[-2_000:]))
        elif words := next(iter(commands.words_of(call.command)), []):
            yield "program", " ".join(words[:2])
            yield "operands", " ".join(words[1:]) or words[0]  # python3 for python
    elif call.path:
        yield "written" if call.writes else "seen", os.path.basename(call.path)
    else:
        yield "tool", call.tool.casefold()


def _achievements(call: Call) -> Iterator[tuple[str, str]]:
    yield "tool", call.tool.casefold()
    if call.path:
        yield "seen", os.path.basename(call.path)
    if call.is_check and (files := _test_files(call.command)):  # a part of the tests says nothing of the others
        yield "command", call.command
        yield from (("tests", stem) for stem in files)
    elif call.is_check:
        yield from (("command", call.command), ("every", call.purpose or ""))
    else:
        yield from _aims(call)


def _test_files(text: str) -> list[str]:
    return re.findall(r"(?<!\w)(test_\w{1,80}|\w{1,80}[_.](?:test|spec))\b", text[:3_000])
