"""A project's workflows: finding them, and following their steps."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.app.yaml.fields import as_text
from treadle.core.errors import TreadleError, describe
from treadle.core.events import QuestionAsked
from treadle.core.text import suggestion, well_formed
from treadle.engine.context import Prompt
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.state_files import load, store
from treadle.frontends.server.tasks.views import InputView, StepView, WorkflowView
from treadle.workflows.checking import Files
from treadle.workflows.orders import Report
from treadle.workflows.performing import question_for
from treadle.workflows.plan import Plan
from treadle.workflows.watching import Watcher

FOLDER = ".treadle/workflows"
_MOST_STEPS_SHOWN = 1_000
_LONGEST_TEXT = 500


class _StoredPlan(Struct):
    v: Literal[1]
    plan: Plan


class _ProjectsFiles(Files):
    """The server reads them with its own rights, and a user may have written them."""

    def __init__(self, project: Path) -> None:
        super().__init__()
        self._project = project

    def plan_in(self, path: Path) -> Plan:
        if "\0" in str(path) or not Path(os.path.realpath(path)).is_relative_to(self._project) or not path.is_file():
            raise TreadleError(f"{path.name} is not a file inside the project.")
        return super().plan_in(path)


def plan_named(name: str, project: Path) -> Plan:
    if name not in (files := _files_in(project)):
        hint = suggestion(name[:100], files) or f" A project keeps them in {FOLDER}."
        raise RefusalError("not_found", f"There is no workflow {name[:100]!r}.{hint}")
    return _ProjectsFiles(project).plan_in(files[name])


def workflows_in(project_name: str, project: Path) -> list[WorkflowView]:
    def view(name: str, path: Path) -> WorkflowView:
        try:
            plan = _ProjectsFiles(project).plan_in(path)
        except (TreadleError, OSError) as error:
            return WorkflowView(name, project_name, "", [], [], well_formed(describe(error)))
        inputs = [InputView(one.name, one.type, one.required, one.default, one.description) for one in plan.inputs]
        return WorkflowView(name, project_name, plan.description, inputs, [one.name for one in plan.steps], "")

    return [view(name, path) for name, path in _files_in(project).items()]


def store_plan(plan: Plan, folder: Path) -> None:
    """A task keeps the steps that it was started with, whatever becomes of the file."""
    store(folder / "plan.json", _StoredPlan(1, plan))


def stored_plan(folder: Path) -> Plan:
    if not (stored := load(folder / "plan.json", _StoredPlan)):
        raise TreadleError("The stored copy of its workflow cannot be read. Run the workflow again.")
    return stored.plan


def steps_while(asked: Prompt | None, steps: Iterable[StepView]) -> list[StepView]:
    """The step that has asked is waiting, and so are those that it is inside."""
    shown = list(steps)
    asker = next((one.place for one in shown if one.status == "running" and _has_asked(one.place, asked)), "")
    return [
        replace(one, status="waiting") if one.place == asker or _is_inside(asker, one.place) else one for one in shown
    ]


class Progress(Watcher):
    def __init__(self, steps: dict[str, StepView]) -> None:
        self._steps = steps

    def started(self, place: str) -> None:
        self._show(StepView(place, "running"))
        for name in [name for name, one in self._steps.items() if one.status == "pending"]:
            if _is_inside(place, name):
                self._show(StepView(name, "running"))

    def settled(self, place: str, report: Report) -> None:
        output, error = (well_formed(text[:_LONGEST_TEXT]) for text in (as_text(report.output), report.error))
        self._show(StepView(place, report.status, output, error))

    def _show(self, step: StepView) -> None:
        if step.place in self._steps or len(self._steps) < _MOST_STEPS_SHOWN:
            self._steps[step.place] = step


def _has_asked(place: str, asked: Prompt | None) -> bool:
    if asked and asked.agent:
        return asked.agent.startswith(f"{place} (")
    return isinstance(asked, QuestionAsked) and asked.question == question_for(place)


def _is_inside(place: str, outer: str) -> bool:
    return place.startswith((f"{outer}/", f"{outer}#", f"{outer}["))


def _files_in(project: Path) -> dict[str, Path]:
    paths = sorted(path for kind in ("yaml", "yml") for path in (project / FOLDER).glob(f"*.{kind}"))
    return {well_formed(path.stem): path for path in paths}
