"""`Workflow` and `Step`: the same model as a YAML file's, built in Python."""

import asyncio
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from treadle.app.yaml.fields import plain
from treadle.core.errors import TreadleError, describe
from treadle.core.events import Event, Result, Warned
from treadle.core.spelling import Trail
from treadle.core.threads import refuse_inside_a_loop
from treadle.workflows.checking import Files, load_plan, plan_of
from treadle.workflows.functions import Functions
from treadle.workflows.inputs import bind
from treadle.workflows.orders import Report
from treadle.workflows.record import Begun, Record
from treadle.workflows.watching import Watcher

if TYPE_CHECKING:
    from treadle.app.agent import Agent

OnStep = Callable[[str, str], object]
Names = str | Sequence[str]


class Step:
    """Takes the keys that a step has in a file, with `if_` and `with_` for `if` and `with`.

    Beyond that, `tool` and `tools` take functions, `output` a type, and `workflow` a Workflow.
    """

    def __init__(
        self,
        *,
        agent: str | None = None,
        prompt: str | None = None,
        route: str | None = None,
        run: str | None = None,
        tool: str | Callable[..., Any] | None = None,
        approve: str | None = None,
        workflow: "Workflow | str | Path | None" = None,
        steps: "Mapping[str, Step] | None" = None,
        with_: Mapping[str, Any] | None = None,
        result: Any = None,
        output: Any = None,
        expert: str | None = None,
        experts: Sequence[str] | Mapping[str, str] | None = None,
        instructions: str | None = None,
        tools: Sequence[str | Callable[..., Any]] | None = None,
        model: str | None = None,
        read_only: bool | None = None,
        isolated: bool | None = None,
        max_turns: int | None = None,
        needs: Names | None = None,
        if_: str | None = None,
        on_failure: Names | None = None,
        may_fail: bool | None = None,
        for_each: str | Sequence[Any] | None = None,
        at_once: int | None = None,
        until: str | None = None,
        max_rounds: int | None = None,
        retries: int | None = None,
        retry_delay: float | str | None = None,
        timeout: float | str | None = None,
        description: str | None = None,
    ) -> None:
        given = {key.rstrip("_"): value for key, value in locals().items() if key != "self"}
        self._values = {key: value for key, value in given.items() if value is not None}
        self._where = _caller()


class Workflow:
    """A graph of steps. It is checked as it is made, and TreadleError lists all that is wrong.

    It holds no run's state, so it can run many times at once.
    """

    def __init__(
        self,
        steps: Mapping[str, Step],
        *,
        inputs: Sequence[str] | Mapping[str, Any] = (),
        result: Any = None,
        name: str = "workflow",
    ) -> None:
        self._file, self._functions = "", Functions()
        lines: dict[Trail, str] = {(): _caller()}

        def where(trail: Trail, _: str) -> str:
            return next(lines[trail[:end]] for end in range(len(trail), -1, -1) if trail[:end] in lines)

        declared = dict(inputs) if isinstance(inputs, Mapping) else inputs
        data = {"steps": self._data_of(steps, ("steps",), lines), "inputs": declared, "result": result}
        self._plan = plan_of(data, name, where, Path(), Files())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """From a YAML file."""
        workflow = cls.__new__(cls)
        workflow._plan = load_plan(path)
        workflow._file = str(Path(path).expanduser().absolute())
        workflow._functions = Functions()
        return workflow

    async def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        agent: "Agent | None" = None,
        run_id: str | None = None,
        on_step: OnStep | None = None,
    ) -> Result:
        """Run it with the agent's model, tools, rules and budget. Raises RunError if it fails.

        `Result.output` is its result. The status is "blocked" if it waits for an approval.
        `on_step` gets each step's place and status. A run can be resumed by its `run_id`, or its `session_id`.
        """
        from treadle.workflows.embedded import new_run_id
        from treadle.workflows.opening import root_of

        agent = agent or _usual_agent()
        bound = bind(self._plan, plain(dict(inputs or {})))
        with closing(Record.new(root_of(agent), run_id or new_run_id())) as record:
            return await self._go(bound, record, agent, on_step, {})

    async def resume(
        self,
        run_id: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        agent: "Agent | None" = None,
        approve: Names = (),
        decline: Names = (),
        on_step: OnStep | None = None,
    ) -> Result:
        """Go on with a run, and repeat no finished step. `inputs` is for any that held a key, and so was not stored."""
        from treadle.workflows.opening import root_of, user_of
        from treadle.workflows.resuming import answers_for, inputs_again

        agent = agent or _usual_agent()
        with closing(Record.open(root_of(agent), run_id, user_of(agent))) as record:
            answers = answers_for(record, *([one] if isinstance(one, str) else one for one in (approve, decline)))
            bound = inputs_again(record, self._plan, plain(dict(inputs or {})))
            return await self._go(bound, record, agent, on_step, answers)

    def run_sync(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        agent: "Agent | None" = None,
        run_id: str | None = None,
        on_step: OnStep | None = None,
    ) -> Result:
        """`run`, for code that is not async."""
        refuse_inside_a_loop("workflow.run")
        return asyncio.run(self.run(inputs, agent=agent, run_id=run_id, on_step=on_step))

    async def _go(
        self, inputs: dict[str, Any], record: Record, agent: "Agent", on_step: OnStep | None, answers: dict[str, Report]
    ) -> Result:
        from treadle.engine.session import RunError
        from treadle.workflows.embedded import EmbeddedRun

        earlier = record.past.begun or Begun(self._plan, {})
        begun = Begun(self._plan, inputs, file=self._file, options=earlier.options, withheld=earlier.withheld)
        run = EmbeddedRun(begun, record, _OnStepWatcher(on_step), answers)
        result = (await run.run(agent, self._functions.tools())).result
        if result.status == "error":
            raise RunError(result)
        return result

    def _data_of(self, steps: Any, trail: Trail, lines: dict[Trail, str]) -> Any:
        if not isinstance(steps, Mapping):
            return steps
        data = {}
        for name, step in steps.items():
            if not isinstance(step, Step):
                raise TreadleError(f"{lines[()]}: {name} must be a Step, not {type(step).__name__}.")
            lines[*trail, name], values = step._where, dict(step._values)
            if callable(tool := values.get("tool")):
                values["tool"] = self._functions.add(tool, for_agents=False)
            if isinstance(tools := values.get("tools"), list | tuple):
                values["tools"] = [self._functions.add(one, for_agents=True) if callable(one) else one for one in tools]
            if isinstance(nested := values.get("workflow"), Workflow):
                self._functions.adopt(nested._functions)
                values["workflow"] = nested._plan
            elif nested is not None:
                values["workflow"] = str(nested)
            if "steps" in values:
                values["steps"] = self._data_of(values["steps"], (*trail, name, "steps"), lines)
            data[name] = values
        return data


class _OnStepWatcher(Watcher):
    def __init__(self, on_step: OnStep | None) -> None:
        self._on_step = on_step

    def started(self, place: str) -> None:
        self._tell(place, "running")

    def settled(self, place: str, report: Report) -> None:
        self._tell(place, report.status)

    def show(self, event: Event) -> None:
        if isinstance(event, Warned) and not event.routine:
            logging.getLogger("treadle").warning("%s", event.text)

    def _tell(self, place: str, status: str) -> None:
        try:
            if self._on_step:
                self._on_step(place, status)
        except Exception as error:
            logging.getLogger("treadle").warning("on_step failed: %s", describe(error))


def _usual_agent() -> "Agent":
    from treadle.app.agent import Agent

    return Agent()


def _caller() -> str:
    frame = sys._getframe(2)
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
