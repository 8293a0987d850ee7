"""Runs the attempts side by side, and sums them up."""

import asyncio
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.core.messages import Usage
from treadle.core.protocols import Model
from treadle.core.text import some, well_formed
from treadle.core.version import __version__
from treadle.evals import folders
from treadle.evals.assertions import Rubric
from treadle.evals.attempts import Trial, check_case
from treadle.evals.budget import Budget
from treadle.evals.cases import Case
from treadle.evals.comparing import compare
from treadle.evals.contenders import Contender
from treadle.evals.grading import Workspaces
from treadle.evals.judging import Judge
from treadle.evals.results import Attempt, CaseResult, Results, Totals, worst
from treadle.evals.statistics import overall, wilson

_ERRORS_IN_A_ROW = 5


class Terms(Struct, frozen=True, kw_only=True):
    jobs: int = 1
    repeat: int = 1
    judge: str | Model | None = None
    budget_usd: float | None = None
    keeps_folders: bool = False
    checks_cases: bool = False


class Progress(Struct, frozen=True):
    done: int
    total: int
    label: str  # empty if there is only one contender
    case: str
    attempt: Attempt


class Evaluation:
    """One run of a suite, by one contender or by two on the same cases."""

    def __init__(
        self,
        cases: Sequence[Case],
        contenders: Sequence[Contender],
        terms: Terms,
        on_progress: Callable[[Progress], None] = lambda _: None,
    ) -> None:
        self._cases = cases
        self._contenders = list(contenders)
        self._terms = terms
        self._on_progress = on_progress
        self._budget = Budget(terms.budget_usd)
        self._judge = Judge(contenders[0], terms.judge, self._budget)  # the same for both, or it is no comparison
        self._lacking = {case.name: [one for one in case.needs if not shutil.which(one)] for case in cases}
        self._attempts: dict[tuple[int, str], list[Attempt]] = defaultdict(list)
        self._workers: list[asyncio.Task[None]] = []
        self._done = 0
        self._unanswered_in_a_row = 0
        self._stopped = ""

    async def run(self) -> Results:
        """Raises TreadleError if a model cannot be had. After `stop`, it returns what there is."""
        started = datetime.now(UTC).isoformat(timespec="seconds")
        began = time.monotonic()
        if not self._terms.checks_cases:
            await self._open_models()
        runnable = [case for case in self._cases if not self._lacking[case.name]]
        sides = range(len(self._contenders))
        # A round at a time, so that a run which is cut short has covered the cases evenly.
        queue = ((side, case) for _ in range(self._terms.repeat) for case in runnable for side in sides)
        total = self._terms.repeat * len(runnable) * len(sides)
        async with aclosing(Workspaces(keep=self._terms.keeps_folders)) as workspaces, asyncio.TaskGroup() as group:
            for _ in range(0 if self._stopped else min(self._terms.jobs, total)):
                self._workers.append(group.create_task(self._work(queue, total, workspaces)))
        made = [one for attempts in self._attempts.values() for one in attempts if one.outcome != "skipped"]
        if len(made) < total and not self._stopped:
            self._stopped = self._budget.why_empty
        first, *others = (self._results(side, started, time.monotonic() - began) for side in sides)
        return replace(first, versus=others[0], comparison=compare(first, others[0])) if others else first

    def stop(self, why: str) -> None:
        if not self._stopped:
            self._stopped = why
            for worker in self._workers:
                worker.cancel()

    async def _open_models(self) -> None:
        """So that a missing key is one error, and not one for each case."""
        with folders.scratch() as folder:
            for side, contender in enumerate(self._contenders):
                async with contender.agent(folder).session() as session:
                    self._contenders[side] = replace(contender, label=contender.label or session.overview.model)
            if any(isinstance(one, Rubric) for case in self._cases for one in case.assertions):
                try:
                    await self._contenders[0].judge(folder, self._terms.judge).session().close()
                except TreadleError as error:
                    raise TreadleError(f"The judge cannot be had. {error}") from None

    async def _work(self, queue: Iterator[tuple[int, Case]], total: int, workspaces: Workspaces) -> None:
        for side, case in queue:
            if self._stopped or self._budget.why_empty:
                return
            contender, made = self._contenders[side], self._attempts[side, case.name]
            if self._terms.checks_cases:
                made += await check_case(case, contender, workspaces)
                attempt = _worst_of(made)
            else:
                trial = Trial(case, contender, self._budget)
                try:
                    await trial.run(workspaces, self._judge)
                finally:
                    made.append(trial.attempt)
                attempt = trial.attempt
            self._done += 1
            label = contender.label if len(self._contenders) > 1 else ""
            self._on_progress(Progress(self._done, total, label, case.name, attempt))
            is_unanswered = attempt.outcome == "error" and attempt.session_id and not attempt.turns
            self._unanswered_in_a_row = self._unanswered_in_a_row + 1 if is_unanswered else 0
            if self._unanswered_in_a_row >= _ERRORS_IN_A_ROW and self._done < total:
                self.stop(f"The model did not answer in {_ERRORS_IN_A_ROW} attempts in a row.")

    def _results(self, side: int, started: str, seconds: float) -> Results:
        cases = tuple(self._result_of(case, self._attempts[side, case.name]) for case in self._cases)
        return Results(
            treadle_version=__version__,
            started=started,
            label=well_formed(self._contenders[side].label),
            repeat=self._terms.repeat,
            checks_cases=self._terms.checks_cases,
            stopped=self._stopped,
            summary=_totals_of(cases, seconds),
            cases=cases,
        )

    def _result_of(self, case: Case, attempts: Sequence[Attempt]) -> CaseResult:
        checks = self._terms.checks_cases
        telling = [one for one in attempts if one.outcome != "skipped" or checks] or attempts
        lacking = self._lacking[case.name]
        unmade = Attempt(outcome="skipped", reason=f"It needs {some(lacking)}." if lacking else "It was not started.")
        lowest = _worst_of(telling or [unmade])
        graded = [] if checks else [one.passed for one in attempts if one.outcome in ("passed", "failed")]
        return CaseResult(
            name=case.name,
            passed=lowest.passed,
            outcome=lowest.outcome,
            reason=lowest.fault,
            tags=case.tags,
            file=well_formed(case.source),
            digest=case.digest,
            passes=sum(graded),
            graded=len(graded),
            pass_rate=wilson(sum(graded) / len(graded), len(graded)) if graded else None,
            attempts=tuple(attempts),
        )


def _worst_of(attempts: Sequence[Attempt]) -> Attempt:
    outcome = worst(one.outcome for one in attempts)
    return next(one for one in attempts if one.outcome == outcome)


def _totals_of(cases: Sequence[CaseResult], seconds: float) -> Totals:
    outcomes = [case.outcome for case in cases]
    attempts = [one for case in cases for one in case.attempts]
    return Totals(
        passed=outcomes.count("passed"),
        failed=outcomes.count("failed"),
        errors=outcomes.count("error"),
        skipped=outcomes.count("skipped"),
        pass_rate=overall([case.passes / case.graded for case in cases if case.graded]),
        usage=sum((one.usage for one in attempts), Usage()),
        judge_usage=sum((verdict.usage for one in attempts for verdict in one.assertions), Usage()),
        seconds=round(seconds, 3),
    )
