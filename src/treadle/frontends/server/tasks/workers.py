"""Sends a task to Temporal's workers, which know no identity: what binds a user must travel as terms."""

import os
from pathlib import Path

from msgspec.structs import replace

from treadle.app.agent import Agent, loaded_of, options_of, with_options
from treadle.app.safety.roles import clearance_for
from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.extension import Extension
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.settings import TemporalSettings
from treadle.frontends.server.tasks.records import Task
from treadle.workflows.checking import Files, plan_of
from treadle.workflows.plan import Plan
from treadle.workflows.record import Begun, Record
from treadle.workflows.temporal import client
from treadle.workflows.temporal.depot import address_of
from treadle.workflows.temporal.posting import Posting, load_posting
from treadle.workflows.watching import Watcher

_TRIES_UNTIL = 20  # as on the server


class _NoPrompts(Extension):
    async def before_prompt(self, text: str, context: Context) -> None:
        raise TreadleError("This task's work is the workers'. To go on with it, start a task from its branch.")


def following(agent: Agent) -> Agent:
    """For the session on the server, which only follows the run."""
    return client.without_a_model(with_options(agent, extensions=[*options_of(agent).extensions, _NoPrompts()]))


def with_roles(agent: Agent, task: Task) -> Agent:
    """The rules and the budget of the user's roles become the agent's own. Raises if more than that binds them."""
    if not task.identity:
        return agent
    loaded, settings = loaded_of(agent), loaded_of(agent).settings
    clearance = clearance_for(loaded, task.order.repository, options_of(agent).root, task.identity)
    faults = {
        clearance.refusal: clearance.refusal,
        "A role's maxDailyBudgetUsd cannot be kept there.": clearance.daily_budget_usd,
        "A role's `databases` cannot be kept there.": settings.databases and clearance.databases is not None,
        "It takes a role that allows auto mode.": "auto" not in clearance.modes,
    }
    if fault := next((text for text, holds in faults.items() if holds), ""):
        raise RefusalError(
            "forbidden", f"The task would go to the workers (server.temporal.roles), and cannot. {fault}"
        )
    settings = replace(
        settings,
        permissions=replace(settings.permissions, default_mode=clearance.nearest_mode(settings.permissions.mode)),
        max_budget_usd=min(filter(None, (settings.max_budget_usd, clearance.budget_usd)), default=None),
    )
    bans = (rule for rule in clearance.rules if rule.restricts)
    return with_options(agent, loaded=replace(loaded, settings=settings, rules=(*loaded.rules, *bans)))


def plan_for_a_prompt(task: Task, agent: Agent) -> Begun:
    """A step's agent runs no check, so the check is a step. Every failure counts, old ones too."""
    verify, until = loaded_of(agent).settings.verify, task.order.until
    check = " && ".join(f"({command}\n)" for command in (until, verify.command * verify.enabled) if command)
    steps: dict[str, object] = {"work": {"agent": "{{ inputs.prompt }}"}}
    if check:
        failures = "{{ previous.check.error | tail(60) | default('none') }}"
        checking = {"needs": "work", "may_fail": True, "timeout": verify.timeout_seconds}
        attempt = {
            "work": {"agent": f"{{{{ inputs.prompt }}}}\n\nFailures of the check after the last attempt: {failures}"},
            "check": checking | {"run": "printf %s {{ inputs.check }} | bash" if "{{" in check else check},
        }
        rounds = {"max_rounds": _TRIES_UNTIL if until else verify.max_retries + 1, "result": "{{ steps.work.output }}"}
        steps = {"attempt": rounds | {"until": "steps.check.status == 'done'", "steps": attempt}}
    inputs = {"prompt": task.order.prompt, "check": check}
    plan: Plan = plan_of({"inputs": list(inputs), "steps": steps}, "task", lambda *_: "The task", Path(), Files())
    return Begun(plan, inputs)


def remote_run(
    task: Task, begun: Begun, record: Record, watcher: Watcher, clone: Path, settings: TemporalSettings
) -> client.RemoteRun:
    return client.RemoteRun(begun, record, watcher, {}, _posting(task, clone, settings))


async def recall(task: Task, clone: Path, settings: TemporalSettings) -> None:
    """An interrupt alone would leave the workers at it."""
    if out := (posting := _posting(task, clone, settings)).out:
        await client.stop(clone, posting, out)


def _posting(task: Task, clone: Path, settings: TemporalSettings) -> Posting:
    posting = load_posting(clone, task.id) or Posting(settings.address, settings.queue)
    return replace(posting, remote=address_of(os.path.expanduser(settings.remote), None))
