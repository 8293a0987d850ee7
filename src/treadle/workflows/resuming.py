"""What a run that goes on takes from its record, and what from its user."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.core.text import some, suggestion
from treadle.workflows.checking import load_plan
from treadle.workflows.inputs import bind
from treadle.workflows.orders import Report
from treadle.workflows.performing import DECLINED
from treadle.workflows.plan import Group, Nested, Plan, Step
from treadle.workflows.record import Record


def plan_again(record: Record, *, reload: bool) -> tuple[Plan, str]:
    """The plan, and a remark if its file has changed. An agent may have done that, so it counts only on `reload`."""
    begun = record.past.begun
    assert begun
    if not begun.file:
        if reload:
            raise TreadleError(f"The run {record.run_id} was built in Python, so there is no file to reload.")
        return begun.plan, ""
    as_before = "The run goes on with the steps as they were."
    try:
        plan = load_plan(begun.file)
    except TreadleError:
        if reload:
            raise
        return begun.plan, f"{begun.file} is gone, or has a fault. {as_before}"
    if _without_lines(plan) == _without_lines(begun.plan):
        return plan, ""
    if not reload:
        return begun.plan, f"{begun.file} has changed. {as_before} To take the new ones, add --reload."
    before = {step.name: step for step in _without_lines(begun.plan).steps}
    kept = [
        one.name
        for one in _without_lines(plan).steps
        if one.name in record.past.settled and one != before.get(one.name)
    ]
    not_again = f" Changed, but finished and not run again: {some(kept)}." if kept else ""
    return plan, f"{begun.file} is reloaded.{not_again}"


def inputs_again(record: Record, plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    begun = record.past.begun
    assert begun
    if lacking := [name for name in begun.secret_inputs if name not in given]:
        raise TreadleError(f"Give the input {some(lacking)} again. It held a key, so it was not stored.")
    stored = {one.name: begun.inputs[one.name] for one in plan.inputs if one.name in begun.inputs}
    bound = bind(plan, {**stored, **given})
    if changed := [name for name in given if name in stored and bound[name] != stored[name]]:
        raise TreadleError(f"The input {some(changed)} cannot change, as finished steps have used it. Start a new run.")
    return bound


def answers_for(record: Record, approve: Sequence[str], decline: Sequence[str]) -> dict[str, Report]:
    """Only for what was asked, so that no later round is approved unseen. A step's name covers all of its items."""
    waiting = record.past.ended.waiting if record.past.ended else ()
    answers: dict[str, Report] = {}
    for names, answer in ((approve, Report("done")), (decline, Report("failed", error=DECLINED))):
        for name in names:
            if not (places := [place for place in waiting if name in (place, _step_at(place))]):
                hint = suggestion(name, waiting) or (f" It waits for {some(waiting)}." if waiting else "")
                raise TreadleError(f"The run {record.run_id} is not waiting for {name}.{hint}")
            answers |= dict.fromkeys(places, answer)
    return answers


def _step_at(place: str) -> str:
    return re.sub(r"\[.*?\]|#\d+", "", place).rpartition("/")[2]


def _without_lines(plan: Plan) -> Plan:
    """Without line numbers, which a new comment moves."""

    def of(step: Step) -> Step:
        action = step.action
        if isinstance(action, Group):
            action = replace(action, steps=tuple(map(of, action.steps)))
        elif isinstance(action, Nested):
            action = replace(action, plan=_without_lines(action.plan))
        return replace(step, action=action, where="")

    return replace(plan, steps=tuple(map(of, plan.steps)))
