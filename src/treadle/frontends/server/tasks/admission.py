"""What is checked before a task is stored, so that its faults come back with the request."""

import os
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.app.agent import Agent, options_of
from treadle.core.errors import TreadleError
from treadle.core.json_values import is_too_deep
from treadle.core.text import one_line
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.registry import Entry
from treadle.frontends.server.tasks.agents import agent_for, check_model, may_run_commands
from treadle.frontends.server.tasks.records import Task
from treadle.frontends.server.tasks.sources import Source, check_base, pull_number
from treadle.frontends.server.tasks.workflows import plan_named
from treadle.workflows.inputs import bind
from treadle.workflows.plan import Plan

if TYPE_CHECKING:
    from treadle.frontends.server.service import Service
    from treadle.frontends.server.tasks.manager import TaskManager

_LONGEST_TITLE = 72
DEEPEST_INPUT = 50
_LARGEST_INPUTS = 2_000_000  # characters


def admitted(manager: "TaskManager", task: Task) -> tuple[Task, Plan | None]:
    """With all that was left to the server filled in, and with its workflow as the file has it now."""
    service, order = manager.service, task.order
    source = check_order(service, task)
    plan = plan_named(order.workflow, source.project or service.sources.root) if order.workflow else None
    if any(is_too_deep(one, DEEPEST_INPUT) for one in order.inputs.values()):
        raise TreadleError(f"An input is nested over {DEEPEST_INPUT} deep.")
    inputs = bind(plan, order.inputs) if plan else {}
    if len(written := repr(inputs)) > _LARGEST_INPUTS:
        raise RefusalError("too_large", f"The inputs are over {_LARGEST_INPUTS:,} characters. Put them in a file.")
    if any(manager.redact(text) != text for text in (written, order.until)):
        raise TreadleError("An input or `until` holds a key, which would be stored. Pass it in a variable.")
    prompt = manager.redact(order.prompt)
    title = manager.redact(order.title).strip() or prompt.strip().partition("\n")[0] or f"Workflow {order.workflow}"
    title = one_line(title, _LONGEST_TITLE)
    order = replace(order, title=title, prompt=prompt, inputs=inputs, until=order.until.strip())
    is_foreign = order.has_outside_text or bool(pull_number(order.base))
    task.order = replace(order, repository=source.name, has_outside_text=is_foreign)
    task.on_workers = _goes_to_the_workers(service, task)
    if task.on_workers:
        _check_terms(service, task, source)
    elif not (order.workflow or order.trigger):  # a trigger's task should rather fail, where people will see it
        check_model(_stand_in(service, task, source))
    return task, plan


def check_order(service: "Service", task: Task) -> Source:
    order = task.order
    source = service.sources.choose(task.caller, task.order.repository)
    service.projects.check_choices(task.caller, order.mode, order.model)
    check_base(order.base)
    if not (order.workflow or order.prompt.strip()):
        raise TreadleError("The prompt is empty.")
    if not order.clone and (order.base or not source.project):
        raise TreadleError("Without a clone, the work is done in a project as it is, so it takes one, and no base.")
    if order.clone and os.path.isabs(source.url):
        _check_folder(source)
    if "\0" in order.until:
        raise TreadleError("`until` holds a NUL, which no command can.")
    if order.until and not may_run_commands(service.loaded.settings, task.identity, source):
        raise RefusalError("forbidden", "`until` is a command of your own, and your roles let you approve none.")
    return source


def _check_folder(source: Source) -> None:
    if not os.path.isdir(source.url):
        raise TreadleError(f"The folder of {source.name} does not exist.")
    if not any(os.path.exists(f"{source.url}/{one}") for one in (".git", "HEAD")):
        raise TreadleError(f"{source.name} is not the top folder of a git repository, so it cannot be cloned.")


def _goes_to_the_workers(service: "Service", task: Task) -> bool:
    """A pull request's code stays here, since a worker's own hooks would run in it."""
    if not (temporal := service.settings.temporal) or not task.order.clone or pull_number(task.order.base):
        return False
    return not task.identity or bool({"*", *task.identity.roles} & set(temporal.roles))


def _check_terms(service: "Service", task: Task, source: Source) -> None:
    from treadle.frontends.server.tasks.workers import with_roles
    from treadle.workflows.temporal.terms import terms_of

    agent = _stand_in(service, task, source)
    terms_of(with_roles(agent, task), options_of(agent).root)


def _stand_in(service: "Service", task: Task, source: Source) -> Agent:
    """For the task's agent, whose clone is not there yet."""
    order, folder = task.order, source.project or service.sources.root
    entry = Entry(
        id=task.id, identity=task.identity, project=source.name, folder=str(folder), mode=order.mode, model=order.model
    )
    return agent_for(task, source, folder, service.projects.with_choices(entry), service.loaded.settings)
