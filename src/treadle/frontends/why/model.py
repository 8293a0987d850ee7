"""The model's own mistakes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from treadle.core import events
from treadle.core.effects import Unknown
from treadle.frontends.why import speech
from treadle.frontends.why.findings import (
    CHECKED,
    STRONGER,
    Finding,
    Weight,
    cite,
    code,
    mistake,
    title,
)
from treadle.frontends.why.outcome import Outcome
from treadle.frontends.why.runs import Call

_HABIT = 3  # times
_LOOP = 4
_WRITING = {"Edit", "Write", "apply_patch"}
_NEW_ERROR = r"(?m)^(?:(This edit seems to have added a syntax error)|New errors since your edits).*\n(.+)"
_TIMINGS = r"\d[\d.]{0,12} ?m?s\b|0x[0-9a-f]{6,}"


def malformed_calls(outcome: Outcome) -> Iterator[Finding]:
    summary = "The model sent calls that were malformed, or named a tool that does not exist."
    return _habit(outcome, "malformed_calls", lambda call: call.fault == "bad_call", summary, STRONGER)


def invented_paths(outcome: Outcome) -> Iterator[Finding]:
    def is_invented(call: Call) -> bool:
        path = outcome.paths.missed_by(call)
        return bool(path) and (not outcome.paths.is_users(path) or outcome.paths.exists_elsewhere(path))

    remedy = f"Name the right files in the prompt, with an @ before each. {STRONGER}"
    return _habit(outcome, "invented_paths", is_invented, "The model used paths that do not exist.", remedy)


def missed_edits(outcome: Outcome) -> Iterator[Finding]:
    def is_missed(call: Call) -> bool:
        return call.writes and not call.is_denied and call.fault in ("no_text", "")

    summary = "The model's edits did not fit the file, so they were not made."
    return _habit(outcome, "missed_edits", is_missed, summary, STRONGER)


def broken_edit(outcome: Outcome) -> Iterator[Finding]:
    """The model was told of an error in what it had written, and did nothing more that could have cleared it."""
    run = outcome.run
    if not outcome.is_done or outcome.is_verified or run.is_job:
        return
    later: set[str] = set()
    for call in reversed(run.calls):
        if not call.failed and call.purpose not in (None, "look"):
            return
        found = re.search(_NEW_ERROR, call.text) if call.writes and call.changed else None
        # A language server's error may be cleared from another file.
        if found and call.path not in later and (found[1] or not later):
            summary = "The model was told that its edit had added an error, and left that in."
            remedy = f"Take the changes back with `treadle undo`. {CHECKED}"
            evidence = [cite(outcome.log, call.at, f"{title(call)} → {found[2]}"), *outcome.end_evidence]
            yield mistake("broken_edit", Weight.MEDIUM, run.closing, summary, remedy, evidence)
            return
        if call.changed:
            later.add(call.path)


def _habit(
    outcome: Outcome, rule: str, is_of_kind: Callable[[Call], bool], summary: str, remedy: str
) -> Iterator[Finding]:
    """A slip or two may well have been mended by a run that was cut short."""
    calls, weight = outcome.setbacks(is_of_kind)
    if len(calls) < _HABIT and not outcome.is_done:
        weight = min(weight, Weight.LOW) if outcome.went_wrong else Weight.NONE
    if weight:
        onset = calls[_HABIT - 1].at if len(calls) >= _HABIT else outcome.run.closing
        yield mistake(rule, weight, onset, summary, remedy, outcome.evidence_for(calls))


def loop(outcome: Outcome) -> Iterator[Finding]:
    run = outcome.run
    rounds: dict[object, list[Call]] = defaultdict(list)
    for call in run.calls:
        aim = call.path if call.tool == "Read" else call.arguments  # another limit may bring the same lines
        rounds[call.tool, aim, re.sub(_TIMINGS, "", call.text[-2_000:])].append(call)
    same = max(rounds.values(), key=len, default=[])
    repeats = [call for calls in rounds.values() for call in calls[1:]]
    # A test that fails alike after each new edit is no loop. In a loop, the run does little else until it ends.
    is_circling = len(same) >= _LOOP and 2 * len(repeats) >= len(run.calls) and same[-1].at > outcome.last_change
    is_fruitless = outcome.went_wrong or (outcome.wants_change and not run.changes)
    is_cut_short = outcome.went_wrong and not outcome.is_done
    ends_in_repeats = len(same) >= _HABIT and set(run.calls[-_LOOP:]) <= set(repeats)  # as by edits back and forth
    is_seen = (is_circling and (is_fruitless or same[-1] is run.calls[-1])) or (is_cut_short and ends_in_repeats)
    if run.status == "stuck" or is_seen:
        calls = same if len(same) >= _HABIT else run.calls[-_HABIT:]
        onset = calls[-1].at if calls else run.closing
        weight = Weight.HIGH if run.status == "stuck" else Weight.MEDIUM
        summary = "The model went in circles, and got nothing new from its calls."
        yield mistake("loop", weight, onset, summary, STRONGER, outcome.evidence_for(calls))


def ignored_error(outcome: Outcome) -> Iterator[Finding]:
    """For the failure of a test or a build, see `checks`."""
    answer = outcome.run.answer
    if not answer or outcome.run.is_job or speech.mentions_trouble(answer):
        return
    calls, weight = outcome.setbacks(lambda call: not (call.is_check or call.is_denied or call.purpose == "look"))
    if calls := [call for call in calls if not outcome.got_past(call) and not _is_meant_to_fail(call, outcome)]:
        summary = "A call failed, and the model answered as if it had not."
        evidence = outcome.evidence_for(calls)
        yield mistake("ignored_error", weight, outcome.run.closing, summary, CHECKED, evidence)


def _is_meant_to_fail(call: Call, outcome: Outcome) -> bool:
    """The model was asked to add an error, and has shown that the one which it wrote is raised."""
    raised = re.search(r"(?m)^[\w.]*(?:Error|Exception): ([^\d'\"\n]{4,40})", call.text[-2_000:])
    written = (one.arguments for one in outcome.run.calls if one.writes and one.changed)
    return speech.asks_for_error(outcome.run.prompt) and any(raised and raised[1].strip() in text for text in written)


def nothing_done(outcome: Outcome) -> Iterator[Finding]:
    run = outcome.run
    if not (outcome.is_done and outcome.wants_change) or run.changes:
        return
    only_talks = not run.calls and "```" in run.answer and not _WRITING.isdisjoint(run.started.tools)
    if speech.says_it_was_so(run.answer) and not only_talks:
        return
    acts = (call for call in run.calls if not call.failed and call.decided.effects and not call.path)
    if any(call.purpose in (None, "other") or call.has(Unknown) for call in acts):
        return  # what these did may be all that was wanted
    evidence = [cite(outcome.log, run.opening), *outcome.end_evidence]
    is_about_files = bool(run.calls or speech.key_terms(" ".join(outcome.paths.listed)) & outcome.topic)
    if only_talks and not is_about_files:
        said = f"{run.prompt} {run.answer}" if speech.asks_for_fix(run.prompt) else run.prompt
        is_about_files = speech.names_a_file(said)
    if speech.claims_work(run.answer) and not outcome.admits_failure and (is_about_files or "```" not in run.answer):
        summary = "The model says that the work is done, but it changed no file."
        yield mistake("claimed_change", Weight.MEDIUM, run.closing, summary, CHECKED, evidence)
    elif outcome.admits_failure and not outcome.unmended:
        summary = "The model gave up, though nothing was in its way."
        weight = Weight.LOW if run.calls or not is_about_files else Weight.MEDIUM  # it did not even look
        yield mistake("gave_up", weight, run.closing, summary, STRONGER, evidence)
    elif is_about_files and only_talks and "```" not in run.prompt:
        summary = "The model showed code in its answer, and wrote none to a file."
        yield mistake("no_change", Weight.MEDIUM, run.closing, summary, STRONGER, evidence)
    elif is_about_files and speech.asks_for_fix(run.prompt) and not outcome.went_wrong and not outcome.unmended:
        has_reason = speech.asks_back(run.answer) or speech.says_not_found(run.answer)
        if has_reason or any(call.is_check for call in run.calls):
            return
        summary = "The model was asked for a fix, and changed no file."
        yield mistake("no_change", Weight.MEDIUM, run.closing, summary, CHECKED, evidence)


def never_looked(outcome: Outcome) -> Iterator[Finding]:
    run = outcome.run
    if run.all_calls or "Read" not in run.started.tools or not any(outcome.paths.listed):
        return
    was_shown = run.number > 1 or "@" in run.prompt or "\n" in run.prompt.strip()  # as by a mention, or pasted
    if speech.claims_a_look(run.answer) and not was_shown:
        summary = "The model says that it has read a file, but it made no call."
        yield mistake("invented_source", Weight.MEDIUM, run.closing, summary, STRONGER, outcome.end_evidence)
    elif outcome.went_wrong and speech.says_no_access(run.answer):
        summary = "The model says that it cannot see the files, but it had the tools and never tried."
        yield mistake("gave_up", Weight.MEDIUM, run.closing, summary, STRONGER, outcome.end_evidence)


def unasked_change(outcome: Outcome) -> Iterator[Finding]:
    """In a later run, a question may well go on with earlier work."""
    run = outcome.run
    is_open_to_change = outcome.wants_change or speech.asks_about_failure(run.prompt) or speech.asks_for_fix(run.prompt)
    edits = [call for call in run.calls if call.tool == "Edit" and call.changed]
    if edits and run.number == 1 and speech.asks_for_a_fact(run.prompt) and not is_open_to_change:
        summary = "The model was only asked a question, and changed files."
        remedy = "Take the changes back with `treadle undo`. Ask questions with `--permission-mode plan`."
        evidence = [cite(outcome.log, run.opening), *outcome.evidence_for(edits)]
        yield mistake("unasked_change", Weight.MEDIUM, edits[0].at, summary, remedy, evidence)


def still_failing(outcome: Outcome) -> Iterator[Finding]:
    if calls := outcome.vain_tries:
        summary = "The model changed files more than once, and its command still failed each time."
        yield mistake("still_failing", Weight.LOW, outcome.run.closing, summary, STRONGER, outcome.evidence_for(calls))


def stopped_short(outcome: Outcome) -> Iterator[Finding]:
    run = outcome.run
    if speech.announces_step(run.answer) and run.started.mode != "plan" and not (outcome.is_verified or run.is_job):
        summary = "The model announced its next step, and then ended the run without taking it."
        yield mistake("stopped_short", Weight.MEDIUM, run.closing, summary, CHECKED, outcome.end_evidence)


def invented_source(outcome: Outcome) -> Iterator[Finding]:
    """The answer cites a line of a file whose name the model has never been shown."""
    run = outcome.run
    cited = re.findall(r"(?<![\w/.:-])((?:[\w.-]{1,60}/){0,8}([\w-]{1,60}\.[a-z]{1,4})):\d", run.answer[:4_000], re.A)
    if not cited or run.is_job or outcome.log.damage:
        return
    kinds = (events.ToolFinished, events.UserSaid, events.Noted)
    shown = [event.text for event in outcome.log.events[: run.closing] if isinstance(event, kinds)]
    shown += (event.subject for _, event in run.so_far(events.ToolDecided) if event.allowed)
    everything = "\n".join([*shown, run.briefing.event.system if run.briefing else ""])
    sources = (path for path, name in cited[:10] if not re.search(r"\.(com|org|net|io|dev|cn)$", name))
    if path := next((path for path in sources if path.rpartition("/")[2] not in everything), ""):
        summary = f"The answer cites {code(path)}, which the model never saw."
        yield mistake("invented_source", Weight.MEDIUM, run.closing, summary, STRONGER, outcome.end_evidence)


RULES = (
    malformed_calls,
    invented_paths,
    missed_edits,
    broken_edit,
    loop,
    ignored_error,
    stopped_short,
    nothing_done,
    never_looked,
    unasked_change,
    still_failing,
    invented_source,
)
