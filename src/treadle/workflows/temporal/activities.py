"""The activities: one step in a session of its own, and the merge before a step."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from treadle.app.agent import Agent
from treadle.app.safety.outside_text import count_outside_text
from treadle.core import threads
from treadle.core.commands import Job
from treadle.core.context import Context
from treadle.core.errors import TreadleError, describe
from treadle.core.events import Event, Relayed, Result, ToolDecided, Warned
from treadle.core.messages import Usage
from treadle.core.secrets import Redactor
from treadle.core.spending import Charge
from treadle.core.text import one_line
from treadle.engine.session import Session
from treadle.workflows.embedded import redacted
from treadle.workflows.opening import open_session
from treadle.workflows.orders import Report
from treadle.workflows.performing import carry_out
from treadle.workflows.plan import Run, Use
from treadle.workflows.temporal.checkouts import Checkout
from treadle.workflows.temporal.depot import Depot
from treadle.workflows.temporal.merging import merge_all
from treadle.workflows.temporal.messages import MERGE, STEP, Assignment, Done, Merged, Work
from treadle.workflows.temporal.terms import Bound, bind, counts_as_a_script

_Value = TypeVar("_Value")
_BEAT_SECONDS = 0.5
_TOLD_SHARE = 0.01  # of a cap: once a step has spent that much, it tells the run
_MOST_WARNINGS = 10
_PATIENCE = timedelta(seconds=1)


class Steps:
    """`agent_in` makes the worker's own agent for a folder, and `say` writes a line of the worker's log."""

    def __init__(
        self, depot: Depot, folder: Path, agent_in: Callable[[Path], Agent], keys: Redactor, say: Callable[[str], None]
    ) -> None:
        self._depot = depot
        self._folder = folder
        self._agent_in = agent_in
        self._keys = keys
        self._say = say
        self._idle: list[Checkout] = []
        self._checkouts = 0
        self._working: set[asyncio.Future[Any]] = set()

    def hand_back(self) -> None:
        """End the steps under way, for other workers to take."""
        for task in self._working:
            task.cancel()

    @activity.defn(name=STEP)
    async def step(self, assignment: Assignment) -> Done:
        attempt = _Attempt(assignment)
        return await self._with_heartbeats(self._step(assignment, attempt), attempt)

    @activity.defn(name=MERGE)
    async def merge(self, works: tuple[Work, ...]) -> Merged:
        def merge(run: str) -> Merged:
            self._depot.fetch(run, (work.commit for work in works))
            if not (merged := merge_all(self._depot.git, works)).clashes:
                self._depot.send(run, merged.work.commit)
            return merged

        merged: Merged = await self._with_heartbeats(threads.call(merge, _workflow_id()))
        return merged

    async def _step(self, assignment: Assignment, attempt: "_Attempt") -> Done:
        run = _workflow_id()
        place = assignment.order.place
        began = time.monotonic()
        if not self._idle:
            self._checkouts += 1
            self._idle.append(Checkout(self._folder / str(self._checkouts), self._depot))
        checkout = self._idle.pop()
        try:
            root = await threads.call(checkout.fill, run, assignment.work, assignment.folder)
            try:
                report = await attempt.run(bind(self._agent_in(root), assignment, checkout.top))
            except TreadleError as error:
                report = Report("failed", error=f"On the worker {activity.client().identity}: {error}")
            try:
                work = await threads.call(checkout.send, run, assignment.work, place[:200])
            except (TreadleError, OSError) as error:  # as with a file that is too large, to run it again would not help
                work = None
                report = Report("failed", error=f"Its changes could not be sent. {describe(error)}")
        finally:
            self._idle.append(checkout)
        session = f", session {attempt.session.id}" if attempt.session else ""
        status = "stopped" if report.status == "waiting" else report.status
        self._say(f"{run} {place}: {status} in {time.monotonic() - began:.1f} s{session}")
        warnings = tuple(map(self._keys.redact, attempt.warnings[:_MOST_WARNINGS]))
        return Done(redacted(report, self._keys.redact), work, attempt.unreported_usage, warnings)

    async def _with_heartbeats(self, work: Awaitable[_Value], attempt: "_Attempt | None" = None) -> _Value:
        """What `work` raises is no fault of the step's, so Temporal offers the step to a worker again."""
        task = asyncio.ensure_future(work)
        self._working.add(task)
        telling: asyncio.Task[None] | None = None
        try:
            while not task.done():
                try:
                    await asyncio.wait([task], timeout=_BEAT_SECONDS)
                    if not task.done():
                        activity.heartbeat()
                        if attempt and (not telling or telling.done()):  # aside, so that it holds up no heartbeat
                            telling = asyncio.create_task(attempt.report_spending())
                except asyncio.CancelledError:
                    details = activity.cancellation_details()
                    if attempt and details and details.cancel_requested:
                        attempt.stop()  # and send what it has done so far
                    else:
                        task.cancel()
        finally:
            self._working.discard(task)
        if task.cancelled():
            raise ApplicationError("The worker was shut down.", next_retry_delay=timedelta(milliseconds=100))
        if error := task.exception():
            reason = self._keys.redact(describe(error))
            self._say(reason)
            raise ApplicationError(f"On the worker {activity.client().identity}: {reason}")
        return task.result()


class _Attempt:
    """The session of one step."""

    def __init__(self, assignment: Assignment) -> None:
        self._order = assignment.order
        self._terms = assignment.terms
        self.session: Session | None = None
        self.unreported_usage = Usage()
        self.warnings: list[str] = []
        self._is_stopped = False

    def stop(self) -> None:
        self._is_stopped = True
        if self.session:
            self.session.interrupt()

    async def run(self, bound: Bound) -> Report:
        reports: list[Report] = []

        async def job(context: Context) -> str:
            if self._terms.has_outside_text:
                count_outside_text(context)
            approved = bound.approves or await counts_as_a_script(self._order.action, context)
            reports.append(redacted(await carry_out(self._order, context, approved=approved), context.redact))
            return ""

        if self._is_stopped:
            return Report("waiting")
        self.warnings += bound.remarks
        self.session = session = open_session(bound.agent, needs_model=not isinstance(self._order.action, Run | Use))
        session.watch(self._notice)
        async with session, aclosing(session.stream(Job(f"step {self._order.place}", job))) as events:
            [result] = [event async for event in events if isinstance(event, Result)]
        if reports:
            return reports[0]
        return Report("waiting") if self._is_stopped else Report("failed", error=result.reason)

    async def report_spending(self) -> None:
        """So that a cap holds for the steps on all workers together."""
        usage, terms = self.unreported_usage, self._terms
        shares = (
            terms.dollars and (usage.cost_usd or 0) / terms.dollars,
            terms.tokens and usage.total_tokens / terms.tokens,
        )
        if max(share or 0 for share in shares) >= _TOLD_SHARE:
            self.unreported_usage = Usage()
            handle = activity.client().get_workflow_handle(_workflow_id(), run_id=activity.info().workflow_run_id)
            try:
                await handle.signal("spend", usage, rpc_timeout=_PATIENCE)
            except RPCError:
                self.unreported_usage += usage
            with suppress(RPCError, WorkflowQueryFailedError):  # a heartbeat brings the same news, a little later
                if await handle.query("is_halted", rpc_timeout=_PATIENCE):
                    self.stop()

    def _notice(self, event: Event) -> None:
        if charge := Charge.of(event):
            self.unreported_usage += charge.usage
        match event:
            case Warned(text, routine=False) if text not in self.warnings:
                self.warnings.append(text)
            case Relayed(event=ToolDecided(allowed=False) as decided) if decided.decided_by != "validation":
                what = one_line(f"{decided.call.name} {decided.subject}")
                self.warnings.append(f"{self._order.place} was refused {what}: {decided.reason}")


def _workflow_id() -> str:
    return activity.info().workflow_id or ""
