"""An agent's attempt at one case, and the check of a case against its own solution."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from treadle.app.agent import Agent, loaded_of
from treadle.core import threads
from treadle.core.errors import TreadleError, describe
from treadle.core.events import Briefed, Event, Replied, Result, RunStarted, Spent, ToolDecided, ToolFinished, Warned
from treadle.core.messages import is_users
from treadle.core.text import well_formed
from treadle.evals import folders
from treadle.evals.assertions import doubts_about
from treadle.evals.budget import Budget, OutOfMoneyError, usage_in
from treadle.evals.cases import Case, Solution
from treadle.evals.contenders import Contender
from treadle.evals.evidence import Call, Conduct, Toolkit
from treadle.evals.grading import Judging, Workspace, Workspaces
from treadle.evals.results import Attempt, worst
from treadle.store.records import Record
from treadle.store.sessions import Sessions

_CHECKED_WITHOUT_A_MODEL = ("files", "commands", "answer")


class Trial:
    """Makes one attempt. `attempt` is kept up to date, so a cancelled trial still has its session and its cost."""

    def __init__(self, case: Case, contender: Contender, budget: Budget) -> None:
        self.attempt = Attempt(outcome="skipped", reason="It was stopped.")
        self._case = case
        self._contender = contender
        self._budget = budget

    async def run(self, workspaces: Workspaces, judge: Judging) -> None:
        try:
            async with workspaces.fresh(self._case, self._contender) as workspace:
                self._note(folder=str(workspace.folder) if workspaces.keeps else "")
                await workspace.set_up()
                agent = self._contender.agent(workspace.folder, self._case, workspace.hidden_paths)
                result = await self._work(agent)
                conduct = await threads.call(_conduct, workspace.folder, self.attempt)
                self._note(turns=conduct.turns, tool_calls=len(conduct.calls))
                if _had_no_chance(result, agent):
                    raise TreadleError(result.reason)
                self._note(warnings=(*self.attempt.warnings, *doubts_about(self._case.assertions, conduct.tools)))
                verdicts = await workspace.grade(self._case.assertions, conduct, judge)
                outcome = worst(one.outcome for one in verdicts)
                self._note(outcome=outcome, passed=outcome == "passed", assertions=tuple(verdicts))
                refused = sum(not one.was_allowed for one in conduct.calls)
                refusals = f"Calls that were refused: {refused}." if refused else ""
                self._note(reason=f"{result.reason} {refusals}".strip())
        except OutOfMoneyError as lack:
            self._note(reason=str(lack))
        except Exception as error:  # one broken attempt must not cost the others
            self._note(outcome="error", reason=well_formed(describe(error)))

    async def _work(self, agent: Agent) -> Result:
        async with agent.session() as session:
            session.watch(self._follow)
            self._budget.watch(session)
            for prompt in self._case.prompts:
                result = await self._budget.result_of(session, prompt)
                self._note(answer=result.text, model=session.overview.model)
                if result.status != "done":
                    break
        return result

    def _follow(self, event: Event) -> None:
        if isinstance(event, Result):
            seconds = round(self.attempt.seconds + event.duration_ms / 1000, 3)
            self._note(status=event.status, seconds=seconds, session_id=event.session_id)
        elif isinstance(event, Warned) and not event.routine:
            self._note(warnings=(*self.attempt.warnings, event.text))
        elif isinstance(event, Replied | Spent):
            usage = self.attempt.usage + usage_in(event)
            self._note(usage=usage, cost_usd=usage.cost_usd)

    def _note(self, **facts: object) -> None:
        self.attempt = replace(self.attempt, **facts)


def _had_no_chance(result: Result, agent: Agent) -> bool:
    """Whether the provider, the day's budget or a missing price ended the run."""
    if result.status == "max_budget_usd":
        cap, cost = loaded_of(agent).settings.max_budget_usd, result.usage.cost_usd
        return cap is None or cost is None or cost < cap
    return result.status == "error" or (result.status == "max_seconds" and not result.turns)


def _conduct(folder: Path, attempt: Attempt) -> Conduct:
    """From the logs, since a subagent's calls count too."""
    sessions = Sessions(folder)
    timed: list[tuple[str, Call]] = []
    turns = 0
    tools: Toolkit = {}
    for session_id in (attempt.session_id, *sessions.children(attempt.session_id)):
        records = [entry for entry in sessions.read(session_id) if isinstance(entry, Record)]
        turns += sum(isinstance(record.event, Replied) for record in records)
        timed += _calls_in(records)
        tools = {**_tools_in(records), **tools}
    calls = [call for _, call in sorted(timed, key=lambda pair: pair[0])]
    return Conduct(attempt.answer, attempt.status, calls, turns, attempt.seconds, attempt.usage, tools)


def _tools_in(records: Sequence[Record]) -> Toolkit:
    events = [record.event for record in records]
    names = (name for one in events if isinstance(one, RunStarted) for name in (*one.tools, *one.banned))
    specs = (spec for one in events if isinstance(one, Briefed) for spec in one.tools)
    return dict.fromkeys(names) | {spec.name: list(spec.schema.get("properties", ())) for spec in specs}


def _calls_in(records: Sequence[Record]) -> Iterator[tuple[str, Call]]:
    results = {one.event.call_id: one.event.text for one in records if isinstance(one.event, ToolFinished)}
    for record in records:
        if isinstance(event := record.event, ToolDecided) and not is_users(event.call.id):
            yield record.time, Call(event.call, event.allowed, results.get(event.call.id, ""))


async def check_case(case: Case, contender: Contender, workspaces: Workspaces) -> list[Attempt]:
    """The case untouched, which passes the check by failing, and then with its solution."""
    assertions = [one for one in case.assertions if one.subject in _CHECKED_WITHOUT_A_MODEL]

    async def graded(solution: Solution, status: str) -> Attempt:
        attempt = Attempt(outcome="error", status=status)
        began = time.monotonic()
        try:
            async with workspaces.fresh(case, contender) as workspace:
                attempt = replace(attempt, folder=str(workspace.folder) if workspaces.keeps else "")
                await workspace.set_up()
                attempt = replace(attempt, outcome="failed")  # from here on, the fault is the solution's
                await _apply(solution, workspace)
                verdicts = await workspace.grade(assertions, Conduct(solution.answer))
                attempt = replace(attempt, outcome=worst(one.outcome for one in verdicts), assertions=tuple(verdicts))
        except (TreadleError, OSError) as error:
            attempt = replace(attempt, reason=well_formed(describe(error)))
        return replace(attempt, seconds=round(time.monotonic() - began, 3))

    if not assertions:
        return [Attempt(outcome="skipped", reason="Only a model's run can tell whether it passes.")]
    untouched = await graded(Solution(), "untouched")
    if untouched.outcome == "failed" and untouched.assertions:
        untouched = replace(untouched, outcome="passed")
    elif untouched.outcome == "passed" and len(assertions) == len(case.assertions):
        untouched = replace(untouched, outcome="failed", reason="It passes with nothing done.")
    elif untouched.outcome == "passed":
        untouched = replace(untouched, outcome="skipped", reason="Only a model's run can make it fail.")
    solved = Attempt(outcome="skipped", reason="It has no solution.")
    if case.solution:
        solved = await graded(case.solution, "solution")
        if solved.outcome == "failed" and not solved.reason:
            solved = replace(solved, reason="Its solution does not pass.")
    return [replace(one, passed=one.outcome == "passed") for one in (untouched, solved)]


async def _apply(solution: Solution, workspace: Workspace) -> None:
    await threads.call(folders.write_files, workspace.folder, solution.files)
    if solution.patch:
        await threads.call(folders.apply_patch, workspace.folder, solution.patch)
    await workspace.must_run("solution", solution.command)
