"""Runs a workflow in this process, as one job of one session."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext, suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.app.agent import Agent, loaded_of
from treadle.app.safety.outside_text import count_outside_text
from treadle.app.settings.credentials import redactor_for
from treadle.app.yaml.fields import as_text
from treadle.core.commands import Job
from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.events import AgentEnded, Event, Result, Rewound
from treadle.core.text import some
from treadle.core.tool import Tool
from treadle.engine.session import Session
from treadle.store.sessions import Sessions
from treadle.workflows.opening import checked_session, root_of, user_of
from treadle.workflows.orders import Order, Report
from treadle.workflows.performing import carry_out
from treadle.workflows.plan import Approve, Run, Use
from treadle.workflows.preflight import check_names
from treadle.workflows.record import Begun, Ended, Record, RunStatus, Settled
from treadle.workflows.scheduler import schedule
from treadle.workflows.watching import Watcher

MOST_CALLS_AT_ONCE = 32
_STATUSES: dict[str, RunStatus] = {"done": "done", "interrupted": "interrupted"}
_ENDINGS: dict[str, RunStatus] = {"done": "done", "failed": "failed"}  # by the status of the run's report
_SPENT = ("max_budget_usd", "max_total_tokens")


class Outcome(Struct, frozen=True):
    status: RunStatus
    result: Result
    waiting: dict[str, str]  # each approval's place and question


class _SpentError(Exception):
    """The budget is used up. That ends the run: it is no step's failure, to be tried again or branched on."""


def new_run_id() -> str:
    return os.urandom(4).hex()


class EmbeddedRun:
    """Implements `orders.Executor`."""

    needs_keys = True
    approves = True  # whether the commands and tools in the plan count as the user's own

    def __init__(
        self, begun: Begun, record: Record, watcher: Watcher, answers: Mapping[str, Report] | None = None
    ) -> None:
        self._begun, self._record, self._watcher = begun, record, watcher
        self._answers = answers or {}
        self._waiting: dict[str, str] = {}
        self._report: Report | None = None
        self._spent: AgentEnded | None = None
        self._context: Context
        self._calls = asyncio.Semaphore(MOST_CALLS_AT_ONCE)
        self._agents: asyncio.Semaphore

    async def run(
        self, agent: Agent, tools: Sequence[Tool[Any]] = (), opened: Callable[[Session], None] = lambda _: None
    ) -> Outcome:
        """Nothing is recorded if it raises before the first step."""
        plan, agent = self._begun.plan, await self._prepare(agent)
        status: RunStatus = "interrupted"
        earlier = self._earlier_session(agent)
        async with checked_session(plan, agent, tools, resume=earlier, needs_keys=self.needs_keys) as session:
            self._begin(session, agent)
            opened(session)
            try:
                async with aclosing(session.stream(Job(f"workflow {plan.name}", self._job))) as events:
                    [event] = [event async for event in events if isinstance(event, Result)]
                is_waiting = event.status == "blocked" and self._waiting
                status = "waiting" if is_waiting else _STATUSES.get(event.status, "failed")
            finally:
                with suppress(TreadleError):  # a record with no end resumes all the same
                    self._record.append(Ended(status, tuple(self._waiting)))
        output = self._report.output if self._report else None
        return Outcome(status, replace(event, output=output), self._waiting)

    def job_in(self, session: Session, agent: Agent, *, has_outside_text: bool = False) -> Job:
        """In place of `run`, for a session that the caller has opened and keeps."""

        async def job(context: Context) -> str:
            if has_outside_text:
                count_outside_text(context)
            await self._prepare(agent)
            await check_names(self._begun.plan, context, loaded_of(agent), needs_keys=self.needs_keys)
            self._begin(session, agent)
            try:
                return await self._job(context)
            finally:
                with suppress(TreadleError):
                    self._record.append(Ended(_ENDINGS.get(self._report.status if self._report else "", "interrupted")))

        return Job(f"workflow {self._begun.plan.name}", job)

    async def perform(self, order: Order) -> Report:
        if isinstance(order.action, Approve) and order.place in self._answers:
            return self._answers[order.place]
        async with self._turn_for(order):
            self._stop_if_spent()
            self._watcher.started(order.place)
            report = await carry_out(order, self._context, approved=self.approves)
        if report.status == "failed":
            self._stop_if_spent()
        if report.status == "waiting" and isinstance(order.action, Approve):
            self._waiting[order.place] = order.action.question
        return report

    def settle(self, place: str, report: Report, *, stands: bool) -> None:
        if stands:
            self._record.append(Settled(place, redacted(report, self._context.redact)))
        self._watcher.settled(place, report)

    def retrying(self, place: str, report: Report, seconds: float) -> None:
        self._watcher.retrying(place, report, seconds)

    async def _prepare(self, agent: Agent) -> Agent:
        """Returns the agent for the run's session."""
        self._agents = asyncio.Semaphore(loaded_of(agent).settings.agents.max_at_once)
        return agent

    def _begin(self, session: Session, agent: Agent) -> None:
        user = self._record.past.begun.user if self._record.past.begun else user_of(agent)
        self._record.append(_without_keys(replace(self._begun, session_id=session.id, user=user), agent))
        session.watch(self._notice)

    async def _job(self, context: Context) -> str:
        self._context, past = context, self._record.past
        if past.damaged:
            lines = some([str(number) for number in past.damaged])
            context.warn(f"The run's record is damaged at line {lines}. What was recorded there runs again.")
        if past.settled and any(isinstance(event, Rewound) for event in context.past):
            context.warn("Changes of this run have been undone, but its finished steps do not run again.")
        try:
            report = await self._schedule(context)
        except _SpentError:
            return ""
        self._report = report = redacted(report, context.redact)
        if report.status == "failed":
            raise TreadleError(report.error)
        if report.status == "waiting":
            context.stop("blocked", f"The run {self._record.run_id} waits for approval of {some([*self._waiting])}.")
        return as_text(report.output)

    async def _schedule(self, context: Context) -> Report:
        return await schedule(self._begun.plan, self._begun.inputs, self, self._record.past.settled)

    def _turn_for(self, order: Order) -> AbstractAsyncContextManager[Any]:
        """The wait is here, so that it does not count against the order's time limit."""
        if isinstance(order.action, Approve):
            return nullcontext()
        return self._calls if isinstance(order.action, Run | Use) else self._agents

    def _notice(self, event: Event) -> None:
        if isinstance(event, AgentEnded) and event.status in _SPENT:
            self._spent = event
        self._watcher.show(event)

    def _stop_if_spent(self) -> None:
        if self._spent:
            self._context.stop(self._spent.status, self._spent.reason)
            raise _SpentError

    def _earlier_session(self, agent: Agent) -> str | None:
        earlier = self._record.past.begun
        return earlier.session_id if earlier and Sessions(root_of(agent)).path(earlier.session_id).exists() else None


def _without_keys(begun: Begun, agent: Agent) -> Begun:
    redact = redactor_for(loaded_of(agent)).redact
    kept = {name: value for name, value in begun.inputs.items() if scrubbed(value, redact) == value}
    return replace(begun, inputs=kept, secret_inputs=tuple(name for name in begun.inputs if name not in kept))


def redacted(report: Report, redact: Callable[[str], str]) -> Report:
    return replace(report, output=scrubbed(report.output, redact), error=redact(report.error))


def scrubbed(data: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {key: scrubbed(value, redact) for key, value in data.items()}
    if isinstance(data, list):
        return [scrubbed(one, redact) for one in data]
    return redact(data) if isinstance(data, str) else data
