"""What ended a run that did not finish, whichever layer that is in."""

from collections.abc import Iterator
from typing import NamedTuple

from treadle.core import events
from treadle.frontends.why.findings import MEND_HOOK, STRONGER, Finding, Layer, Role, Weight, cite
from treadle.frontends.why.outcome import Outcome


class Ending(NamedTuple):
    rule: str
    layer: Layer
    summary: str
    remedy: str
    role: Role = Role.ENDING
    weight: Weight = Weight.HIGH


def _cap(flag: str) -> Ending:
    summary = "The run reached a cap before it had finished."
    return Ending("limit", "application", summary, f"Raise `{flag}`, and go on with `--continue`.", Role.LIMIT)


_BY_STATUS = {
    "max_turns": _cap("--max-turns"),
    "max_total_tokens": _cap("--max-total-tokens"),
    "max_seconds": _cap("--max-seconds"),
    "max_budget_usd": _cap("--max-budget-usd"),
    "max_structured_output_retries": Ending(
        "malformed_answer", "model", "The model's answers did not fit the schema.", STRONGER
    ),
    "blocked": Ending(
        "hook",
        "middle",
        "A hook or an extension refused the prompt, or ended the run.",
        MEND_HOOK,
    ),
    "check_failed": Ending(
        "not_fixed", "model", "The model did not get the check to pass.", STRONGER, Role.LIMIT, Weight.MEDIUM
    ),
    "": Ending(
        "killed",
        "application",
        "The log stops in the middle of the run, so the process was killed or the machine went down.",
        "Go on with `--continue`. If it happens again, look for a lack of memory, or a time limit around Treadle.",
    ),
}
_BY_FAULT = {
    "key": Ending(
        "refused_key",
        "application",
        "The provider refused the key.",
        "Check the key's variable, or store a new key with `/login`. `treadle models` tries it.",
    ),
    "credit": Ending(
        "no_credit",
        "application",
        "The account at the provider has no credit left.",
        "Add credit, or choose another provider with `--model`.",
    ),
    "address": Ending(
        "wrong_settings",
        "application",
        "The model's name or its base URL is wrong.",
        "Check `--model` against `treadle models`, and the address in the setting `providers`.",
    ),
    "outage": Ending(
        "outage",
        "application",
        "The provider was down, busy or out of reach, and no other model took over.",
        "Check the address and go on with `--continue`. Name a `--fallback-model`, or raise the setting `maxRetries`.",
    ),
    "bad_reply": Ending(
        "bad_reply",
        "application",
        "Replies came back empty or broken, and the run did not recover.",
        "Go on with `--continue`. Raise the setting `maxRetries`, or try another `--model`.",
    ),
    "refusal": Ending("refusal", "model", "The model declined the task.", "Reword the task, or try another `--model`."),
    "window": Ending(
        "window",
        "middle",
        "The conversation did not fit the model's context window.",
        "See what fills it with `/context`. Check the settings `compaction.enabled` and `contextWindow`.",
    ),
    "crash": Ending(
        "crash",
        "application",
        "An exception in an extension, or in Treadle, ended the run.",
        "Mend the code that raised it, or take it out of the setting `extensions`.",
    ),
}
_REJECTED = Ending(
    "wrong_settings",
    "application",
    "The provider rejected the request as it was made.",
    "Check the setting `request`, and the model's profile in the setting `models`.",
    weight=Weight.MEDIUM,
)
_OTHER_ERROR = Ending(
    "error",
    "application",
    "An error ended the run.",
    "Do as its message says. `treadle doctor` checks the set-up.",
    Role.LIMIT,
    Weight.MEDIUM,
)
_LEADING_UP = (events.Retrying, events.Overflowed, events.ModelSwitched, events.HookRan)


def ending(outcome: Outcome) -> Iterator[Finding]:
    run, log = outcome.run, outcome.log
    if run.result and run.status == "error":
        is_rejected = run.result.reason.startswith("The model's server answered 4")
        found = _BY_FAULT.get(run.result.fault, _REJECTED if is_rejected else _OTHER_ERROR)
    elif run.status in _BY_STATUS and not (run.is_job and run.status == "blocked"):  # a workflow waits for approval
        found = _BY_STATUS[run.status]
    else:
        return
    if run.result and "maxDailyBudgetUsd" in run.result.reason:
        found = _cap("maxDailyBudgetUsd")
    if found.rule == "limit" and outcome.vain_tries:  # more turns might not have helped
        found = found._replace(weight=Weight.LOW)
    last_step = (at for at in range(run.start, run.closing) if log.steps[at] == log.steps[run.closing])
    before = [cite(log, at) for at in last_step if isinstance(log.events[at], _LEADING_UP)]
    evidence = [*before[-2:], *outcome.end_evidence]
    yield Finding(found.layer, found.role, found.rule, found.weight, run.closing, found.summary, found.remedy, evidence)


RULES = (ending,)
