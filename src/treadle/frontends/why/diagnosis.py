"""Applies the rules to a run and its subagents, and tells the cause from what followed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.core import events
from treadle.core.errors import TreadleError
from treadle.frontends.why import application, cache, checks, endings, instructions, knowledge, model, obstacles, speech
from treadle.frontends.why.findings import (
    CHECKED,
    Evidence,
    Finding,
    Layer,
    Role,
    Weight,
    cite,
    cite_calls,
    code,
    fault,
)
from treadle.frontends.why.outcome import Outcome
from treadle.frontends.why.runs import Log, Run
from treadle.store.sessions import Sessions

Verdict = Literal["failed", "unclear", "unsuited", "healthy", "running"]

# Of two findings that weigh the same and start together, the one from the earlier module is named.
_MODULES = (obstacles, knowledge, instructions, application, checks, model, endings, cache)
_MOST_FINDINGS = 5
_SHORT_PROMPT = 3  # terms


class Diagnosis(Struct, frozen=True):
    """With the verdict "failed", the first finding is the cause. With "unclear", any are guesses."""

    run: Run
    verdict: Verdict
    findings: Sequence[Finding] = ()
    evidence: Sequence[Evidence] = ()  # for a verdict that no finding bears out
    remarks: Sequence[str] = ()
    subagents: Sequence[Run] = ()

    @property
    def layer(self) -> Layer | None:
        return self.findings[0].layer if self.verdict == "failed" else None

    def is_symptom(self, finding: Finding) -> bool:
        cause = self.findings[0]
        is_open_to_causes = finding.role in (Role.CONDUCT, Role.LIMIT) and finding is not cause
        return is_open_to_causes and cause.role in (Role.CAUSE, Role.CONDUCT) and cause.onset <= finding.onset


def diagnose(name: str, root: Path, number: int | None = None, *, is_idle: bool = False) -> Diagnosis:
    """Of run `number`, or of the last task. A session that `is_idle` is open, but known to have no run under way."""
    sessions = Sessions(root)
    log = _read(sessions, sessions.find(name))
    tasks = [run for run in log.runs if run.is_task] or log.runs
    if not tasks:
        raise TreadleError(f"Session {log.session_id} has had no run yet.")
    if number is not None and not 0 < number <= len(log.runs):
        raise TreadleError(f"There is no run {number}: the last is run {len(log.runs)}.")
    run = tasks[-1] if number is None else log.runs[number - 1]
    if run is log.runs[-1] and not run.result and not is_idle and sessions.is_open(log.session_id):
        return Diagnosis(run, "running")
    following = next((one for one in tasks if one.number > run.number), None)
    complaint = following if following and speech.complains(following.prompt, run.answer) else None
    diagnosis = _diagnosis_of(Outcome(run, complaint), sessions)
    if number is None and diagnosis.verdict == "healthy" and len(tasks) > 1:
        if speech.complains(run.prompt, tasks[-2].answer):
            return _diagnosis_of(Outcome(tasks[-2], run), sessions)
        if failed := [one.number for one in tasks if one.status not in ("done", "interrupted")]:
            remark = f"An earlier run did not finish: see `treadle why {name} --run {failed[-1]}`."
            return replace(diagnosis, remarks=[*diagnosis.remarks, remark])
    return diagnosis


def _read(sessions: Sessions, session_id: str) -> Log:
    return Log(session_id, sessions.read(session_id), sessions.path(session_id).with_suffix(""))


def _diagnosis_of(outcome: Outcome, sessions: Sessions) -> Diagnosis:
    subagents = _subagents(outcome.run, sessions)
    findings = _in_order([*_of_subagents(outcome, subagents), *_findings(outcome)])
    return replace(_judged(outcome, findings), subagents=list(subagents.values()))


def _judged(outcome: Outcome, findings: Sequence[Finding]) -> Diagnosis:
    run = outcome.run
    if (not findings or findings[0].rule == "gave_up") and (reason := _unsuited(outcome)):
        return Diagnosis(run, "unsuited", (), [cite(run.log, run.opening), *outcome.end_evidence], [reason])
    if findings and findings[0].weight > Weight.LOW:
        return Diagnosis(run, "failed", [one for one in findings if one.weight > Weight.LOW][:_MOST_FINDINGS])
    left_failing, _ = outcome.setbacks(lambda call: not call.is_denied and call.purpose != "look")
    is_unfinished = left_failing and outcome.is_done and outcome.wants_change and not run.changes
    is_told_of = speech.asks_for_fix(run.prompt) and speech.reports_failing(run.answer) and not outcome.is_verified
    still_fails = is_told_of and any(call.at > outcome.last_change >= 0 for call in left_failing)
    if findings or outcome.went_wrong or is_unfinished or still_fails:
        return Diagnosis(
            run, "unclear", findings[:_MOST_FINDINGS], () if findings else outcome.evidence_for(outcome.unmended)
        )
    remarks = ["The run was interrupted."] if run.status == "interrupted" else []
    if run.changes and outcome.is_done and not outcome.is_verified:
        remarks.append("No check passed after the last change, so the log cannot show that the change is right.")
        remarks.append(CHECKED)
    if _had_a_clear_way(outcome):
        remarks.append(
            "Nothing was denied, cut or missing, so if the result is wrong, suspect the model or the prompt."
        )
    if evidence := cite_calls(run.log, [call for call in left_failing if call.at > outcome.last_change]):
        remarks.append("These calls failed, but nothing suggests that the agent or its set-up was at fault.")
    return Diagnosis(run, "healthy", (), evidence, remarks)


def _had_a_clear_way(outcome: Outcome) -> bool:
    """Whoever asks why has doubts about a result, and for one that nothing checked, the rest can be ruled out."""
    run = outcome.run
    if not outcome.is_done or outcome.is_verified or run.is_job or any(run.each(events.AgentStarted)):
        return False
    is_hindered = outcome.unmended or any(call.is_denied or knowledge.is_cut(call) for call in run.calls)
    return bool(run.calls) and not is_hindered and not any(run.so_far(events.Compacted))


def _findings(outcome: Outcome) -> list[Finding]:
    findings = (finding for module in _MODULES for rule in module.RULES for finding in rule(outcome))
    return _in_order([finding for finding in findings if finding.weight is not Weight.NONE])


def _in_order(findings: Sequence[Finding]) -> list[Finding]:
    """Among causes and the model's conduct, what came first explains what came later. Each rule speaks once."""

    def precedence(finding: Finding) -> tuple[bool, int, int, int]:
        tier = Role.CAUSE if finding.role is Role.CONDUCT else finding.role
        return finding.weight is Weight.LOW, -tier, finding.onset, -finding.role

    first: dict[str, Finding] = {}
    for finding in sorted(findings, key=precedence):
        first.setdefault(finding.rule, finding)
    return list(first.values())


def _subagents(run: Run, sessions: Sessions) -> dict[str, Run]:
    """The last run of each subagent that `run` started, by its id. A fork has not inherited their logs."""
    tasks = Counter(started.agent_id for _, started in run.so_far(events.AgentStarted))
    found = {}
    for agent_id in dict.fromkeys(started.agent_id for _, started in run.each(events.AgentStarted)):
        child_id = f"{run.log.session_id}/{agent_id}"
        if sessions.path(child_id).is_file() and (runs := _read(sessions, child_id).runs[: tasks[agent_id]]):
            found[agent_id] = runs[-1]
    return found


def _of_subagents(outcome: Outcome, subagents: dict[str, Run]) -> Iterator[Finding]:
    """What went wrong for each subagent, unless the main agent, or a later subagent, has made up for it."""
    if outcome.is_verified:
        return
    run = outcome.run
    starts = {started.agent_id: (at, started) for at, started in run.each(events.AgentStarted)}
    ends = {ended.agent_id: (at, ended) for at, ended in run.each(events.AgentEnded) if ended.agent_id in starts}
    successes = [call.at for call in run.calls if not call.failed and (call.path or call.command)]
    successes += (starts[agent_id][0] for agent_id, (_, ended) in ends.items() if ended.status == "done")
    last_success = max([outcome.last_change, *successes])
    for agent_id, (at, ended) in ends.items():
        is_made_up_for = last_success > at
        has_reported = ended.status == "done" and starts[agent_id][1].read_only  # what it found may be enough
        if ended.status == "interrupted" or ((is_made_up_for or has_reported) and not outcome.went_wrong):
            continue
        if ended.conflicts:
            summary = "A subagent's changes were not merged, as they conflict with others."
            remedy = f"Merge them from {code(ended.unmerged)}, and give each subagent files of its own."
            yield fault("not_merged", Weight.HIGH, at, summary, remedy, [cite(run.log, at)])
        for cause in _findings(Outcome(subagents[agent_id]))[:1] if agent_id in subagents else ():
            role = Role.ASIDE if cause.role is Role.ASIDE else Role.CAUSE
            yield replace(cause, role=role, weight=Weight.LOW if is_made_up_for else cause.weight, onset=at)


def _unsuited(outcome: Outcome) -> str:
    """Why the task does not suit an agent, or nothing if it does."""
    run = outcome.run
    if not outcome.is_done or run.changes or outcome.unmended:
        return ""
    if outcome.admits_failure and speech.needs_a_person(f"{run.prompt}\n{run.answer}"):
        return "It needs a person, or knowledge that no tool can get. Ask for a part that commands can do."
    is_brief = len(outcome.topic) <= _SHORT_PROMPT and not any(mark in run.prompt.rstrip(".") for mark in "./_")
    if outcome.wants_change and is_brief and speech.asks_back(run.answer):
        return (
            "It is too vague, and the model had to ask. Say what should change, and how to tell that it has. "
            "If it builds on an earlier conversation, go on with that one by `--continue`."
        )
    return ""
