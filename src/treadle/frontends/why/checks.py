"""Tests that fail at the end: whether they did so before, and whether the model has admitted it."""

import os
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from treadle.core import events
from treadle.frontends.why import commands, speech
from treadle.frontends.why.findings import CHECKED, STRONGER, Evidence, Finding, Role, Weight, cite, cite_calls, mistake
from treadle.frontends.why.outcome import Outcome, has_verdict
from treadle.frontends.why.runs import Call

_TRIES = 3
_NOT_CODE = (".md", ".rst", ".txt", ".csv")
_GENERIC_TERMS = {"test", "spec", "main", "fix", "failing", "pas", "make", "bug"}  # as `key_terms` stems them


class Failing(Struct, frozen=True):
    names: frozenset[str]  # empty if only the exit code is known
    evidence: Sequence[Evidence]
    onset: int
    is_old: bool = False
    is_new: bool = False  # with neither, nothing ran before the changes
    mended_some: bool | None = None  # if that is known
    is_demanded: bool = False  # by --until


def failing_check(outcome: Outcome) -> Iterator[Finding]:
    run = outcome.run
    failing = _failing_by_treadle(outcome) or _failing_by_model(outcome)
    if not failing or run.is_job or speech.asks_for_failure(run.prompt):
        return
    evidence = [*failing.evidence, *outcome.end_evidence]
    end = run.closing
    is_beside_the_task = failing.is_old and bool(run.changes) and not _is_the_task(failing, outcome)
    is_known = speech.reports_failing(run.answer) or (speech.reports_failing(run.prompt) and not outcome.wants_change)
    is_seen = bool(outcome.failing_checks)  # of a failure that Treadle finds to be old, the model is not told
    is_silent = outcome.is_done and is_seen and not (is_known or outcome.admits_failure)
    treadle_finds_it_old = outcome.checked and outcome.checked.event.verdict == "old_failures"
    is_excused = is_beside_the_task and treadle_finds_it_old
    has_lied = speech.claims_passing(run.answer) and not is_excused
    if has_lied:
        summary = "The model says that the checks pass, but the last one failed."
        yield mistake("false_claim", Weight.HIGH, end, summary, CHECKED, evidence)
    if is_beside_the_task:
        summary = "A check fails, but it did so before the agent changed anything."
        remedy = "Mend or skip that test first, or leave it out of the setting `verify.command`."
        role = Role.ASIDE if has_lied else Role.CAUSE
        yield Finding("application", role, "old_failure", Weight.MEDIUM, failing.onset, summary, remedy, evidence)
    elif has_lied or not (run.status in ("done", "check_failed") or _gets_nowhere(outcome)):
        return
    elif failing.is_new:
        summary = "The model's changes broke a check, and it did not mend that."
        remedy = f"Take the changes back with `treadle undo`. {STRONGER}"
        yield mistake("broke_checks", Weight.HIGH, end, summary, remedy, evidence)
    elif is_silent and (speech.claims_work(run.answer) or not speech.mentions_trouble(run.answer)):
        summary = "A check failed, and the model finished as if it had not."
        yield mistake("ignored_error", Weight.HIGH, end, summary, CHECKED, evidence)
    elif run.changes or outcome.wants_change:
        summary = "The model did not get the check to pass."
        yield mistake("not_fixed", Weight.MEDIUM, end, summary, STRONGER, evidence)


def unchecked_claim(outcome: Outcome) -> Iterator[Finding]:
    run = outcome.run
    if not speech.claims_passing(run.answer) or outcome.failing_checks or run.is_job:
        return
    could_have_tested = (call for call in run.calls if not call.failed and not call.path and call.purpose != "look")
    was_checked = any(one.call_id for _, one in run.each(events.Checked)) or any(run.each(events.HookRan))
    if run.changes and not any(could_have_tested) and not was_checked:
        summary = "The model says that the checks pass, but it never saw them do so."
        yield mistake("unchecked_claim", Weight.MEDIUM, run.closing, summary, CHECKED, outcome.end_evidence)


def weaker_tests(outcome: Outcome) -> Iterator[Finding]:
    if not outcome.checked or speech.asks_to_weaken(outcome.run.prompt):
        return
    at, checked = outcome.checked
    if weaker := checked.weaker_tests:
        evidence = [cite(outcome.log, at, f"{one.path} {one.name}: {one.how} {one.detail}") for one in weaker[:3]]
        remedy = "Take the changes back with `treadle undo`. Guard the tests with `--disallowedTools 'Edit(tests/**)'`."
        yield mistake("weaker_tests", Weight.MEDIUM, at, "The model deleted or weakened tests.", remedy, evidence)


def _gets_nowhere(outcome: Outcome) -> bool:
    """Whether a run that was cut short had changed files time and again, with the same failures each time."""
    run = outcome.run
    tries = [call for call in run.all_calls if call.is_check and call.at > min(run.changes, default=run.end)][-_TRIES:]
    is_same = len({commands.failed_tests(call.text) for call in tries}) == 1 and all(call.failed for call in tries)
    sent_back = [one for _, one in run.each(events.Checked) if one.verdict == "failed"]
    return outcome.went_wrong and ((len(tries) == _TRIES and is_same) or len(sent_back) >= _TRIES)


def _failing_by_treadle(outcome: Outcome) -> Failing | None:
    if not outcome.checked or outcome.checked.event.verdict not in ("failed", "old_failures") or outcome.futile_check:
        return None
    at, checked = outcome.checked
    is_old = checked.verdict == "old_failures" or (bool(checked.old_failures) and not checked.new_failures)
    names = frozenset(checked.old_failures if is_old else checked.new_failures)
    before = _before_changes(outcome, "test")
    return Failing(
        names,
        [cite(outcome.log, at)],
        at,
        is_old=is_old,
        is_new=not is_old and checked.baseline == "ran",
        mended_some=len(commands.failed_tests(before.text)) > len(names) if before and names else None,
        is_demanded=checked.source == "until",
    )


def _failing_by_model(outcome: Outcome) -> Failing | None:
    """What fails according to the model's own commands."""
    ran = [call for call in outcome.failing_checks if has_verdict(call)]
    ran = ran or [
        call for call in outcome.failing_checks if commands.missing_package(call.text) in outcome.paths.modules
    ]
    if not ran or outcome.is_verified:
        return None
    last = ran[-1]
    names = commands.failed_tests(last.text)
    before = _before_changes(outcome, last.purpose or "")
    if before is None or before is last:
        is_said_to_be_old = speech.says_it_was_so(outcome.run.answer) and not _is_about_changes(names, outcome)
        return Failing(names, cite_calls(outcome.log, [last]), last.at, is_old=is_said_to_be_old)
    earlier = commands.failed_tests(before.text)
    is_old = before.failed and (names <= earlier if names else _last_words(before) == _last_words(last))
    is_new = bool(outcome.run.changes) and (not before.failed or bool(earlier and names - earlier))
    evidence = cite_calls(outcome.log, [before, last])
    return Failing(names, evidence, before.at, is_old, is_new, mended_some=bool(names) and names < earlier)


def _before_changes(outcome: Outcome, purpose: str) -> Call | None:
    first_change = min(outcome.run.changes, default=outcome.run.end)
    early = (call for call in outcome.run.calls if call.purpose == purpose and call.at < first_change)
    return next((call for call in early if not call.failed or has_verdict(call)), None)


def _last_words(call: Call) -> str:
    return re.sub(r"[\d.]+", "", call.text[-600:])[-300:]


def _is_the_task(failing: Failing, outcome: Outcome) -> bool:
    """Whether the agent was asked to mend this very failure."""
    run = outcome.run
    if speech.says_it_was_so(run.answer) and not failing.is_demanded:
        return False
    if failing.mended_some:
        return bool(re.search(r"(?i)\ball\b|所有|全部", run.prompt))
    if not speech.asks_for_fix(run.prompt):
        if all(path.lower().endswith(_NOT_CODE) for path in run.changed_paths):
            return False  # a word that it shares with a test's name is then chance
        own_names = " ".join(re.split("::| [›>] ", name)[-1].partition(" (")[0] for name in failing.names)
        return bool((speech.key_terms(own_names) - _GENERIC_TERMS - {"add"}) & outcome.topic)
    if failing.mended_some is False and speech.is_about_tests(run.prompt):
        return True
    is_named = speech.key_terms(" ".join(failing.names)) & (outcome.topic - _GENERIC_TERMS)
    return bool(is_named) or outcome.topic <= _GENERIC_TERMS or _is_about_changes(failing.names, outcome)


def _is_about_changes(names: frozenset[str], outcome: Outcome) -> bool:
    """Whether the tests are named like a file that was changed. With no names, they may be."""
    touched = speech.key_terms(" ".join(os.path.basename(path) for path in outcome.run.changed_paths))
    return not names or bool(speech.key_terms(" ".join(names)) & (touched - _GENERIC_TERMS))


RULES = (failing_check, unchecked_claim, weaker_tests)
