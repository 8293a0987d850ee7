"""The Temporal workflow. It runs the scheduler, and makes an activity of each order. It must stay deterministic."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy

from treadle.core.messages import Usage
from treadle.core.text import one_line
from treadle.workflows.orders import Order, Report
from treadle.workflows.plan import Approve
from treadle.workflows.scheduler import schedule, timed_out
from treadle.workflows.temporal.merging import in_words
from treadle.workflows.temporal.messages import (
    LARGEST_INLINE,
    MERGE,
    STEP,
    WORKFLOW,
    Answer,
    Assignment,
    Done,
    Ending,
    Line,
    Merged,
    News,
    Start,
    Terms,
    Work,
)

MOST_WORKERS = 5  # that one try of a step may lose
MOST_ACTIVITIES = 500  # steps that are queued or running; Temporal allows 2,000
MOST_EVENTS = 40_000  # Temporal ends a history at 51,200 events
MOST_BYTES = 30_000_000  # or at 50 MB
_BURST = 1_000_000  # bytes of orders in one workflow task; Temporal takes 4 MB
_RETRIES = RetryPolicy(maximum_attempts=MOST_WORKERS, maximum_interval=timedelta(seconds=10))


class _Question(NamedTuple):
    order: Order
    answer: "asyncio.Future[Report]"


@workflow.defn(name=WORKFLOW, sandboxed=False)
class Conductor:
    """Implements `Executor`. Temporal tries a step again only if a worker is lost: a step that fails is a result."""

    @workflow.init
    def __init__(self, start: Start) -> None:
        self._start = start
        self._work_after: dict[str, tuple[Work, ...]] = {}  # what each order has left, by its key
        self._followed: set[str] = set()  # the keys of orders that a later one builds on
        self._merges: dict[tuple[Work, ...], asyncio.Task[Merged]] = {}
        self._stood: dict[str, Report] = {}
        self._lines: list[Line] = []
        self._warned: set[str] = set()
        self._questions: dict[str, _Question] = {}
        self._activities: dict[str, asyncio.Task[Done]] = {}
        self._room = asyncio.Semaphore(MOST_ACTIVITIES)
        self._pacing = asyncio.Lock()
        self._burst_at = 0  # the length of the history when orders were last sent
        self._burst_bytes = 0  # and how much was sent then
        self._under_way = 0
        self._activities_begun = 0
        self._spent = Usage()
        self._halted = ""  # the reason, once the run has been halted

    @workflow.run
    async def run(self, start: Start) -> Ending:
        work = asyncio.create_task(schedule(start.plan, start.inputs, self, start.settled))
        try:
            await workflow.wait_condition(lambda: work.done() or bool(self._halted), timeout=start.terms.seconds)
        except TimeoutError:
            self._halt(f"Reached the cap of {start.terms.seconds:g} seconds (--max-seconds).")
        except asyncio.CancelledError:
            self.stop()
        await workflow.wait_condition(lambda: work.done() or not self._under_way)
        with suppress(TimeoutError):  # all that can be left is a pause before a retry
            await workflow.wait_condition(work.done, timeout=1)
        report = work.result() if work.done() else Report("waiting")
        if report.status != "done" and self._halted:
            report = Report("failed", error=self._halted)
        last = self._works_of([key for key in self._work_after if key not in self._followed])
        return Ending(report, self._stood, last, self._spent, tuple(self._lines))

    @workflow.signal
    def answer(self, answer: Answer) -> None:
        if asked := self._questions.pop(answer.key, None):
            asked.answer.set_result(answer.report)

    @workflow.signal
    def spend(self, usage: Usage) -> None:
        self._spent += usage
        terms = self._start.terms
        if terms.dollars and (self._spent.cost_usd or 0) >= terms.dollars:
            self._halt(f"Reached the budget of ${terms.dollars:g} (--max-budget-usd).")
        if terms.tokens and self._spent.total_tokens >= terms.tokens:
            self._halt(f"Reached the cap of {terms.tokens:,} tokens (--max-total-tokens).")

    @workflow.signal
    def stop(self) -> None:
        self._halt("It was stopped.")

    @workflow.query
    def is_halted(self) -> bool:
        return bool(self._halted)

    @workflow.query
    def news(self, since: int) -> News:
        """The progress from line `since` on, in pages that seldom have to travel by reference."""
        end, size = since, 0
        while end < len(self._lines) and size < LARGEST_INLINE // 2:
            size += len(msgspec.json.encode(self._lines[end]))
            end += 1
        question = next((one.order for one in self._questions.values()), None)
        return News(tuple(self._lines[since:end]), end < len(self._lines), question)

    def settle(self, place: str, report: Report, *, stands: bool) -> None:
        if stands:
            self._stood[place] = report
        if not (self._halted and report.status == "waiting"):
            self._lines.append(Line("settled", place, report))

    def retrying(self, place: str, report: Report, seconds: float) -> None:
        self._lines.append(Line("retrying", place, report, seconds))

    async def perform(self, order: Order) -> Report:
        self._work_after[order.key] = works = self._works_of(order.after)
        self._followed.update(order.after)
        if self._halted:
            return Report("waiting")
        if isinstance(order.action, Approve):
            return await self._ask(order)
        self._under_way += 1
        try:
            merged = await self._merged(works)
            if merged.clashes:
                return Report("failed", error="\n".join(map(in_words, merged.clashes[:20])))
            self._work_after[order.key] = (merged.work,)
            async with self._room:
                return await self._assign(replace(order, after=()), merged.work)
        except exceptions.ActivityError as error:
            return Report("waiting") if self._halted else Report("failed", error=_why_lost(error))
        finally:
            self._under_way -= 1

    async def _ask(self, order: Order) -> Report:
        answer: asyncio.Future[Report] = asyncio.Future()
        self._questions[order.key] = _Question(replace(order, after=(), seconds=None), answer)
        try:
            await workflow.wait_condition(answer.done, timeout=order.seconds)
        except TimeoutError:
            return timed_out(order.seconds or 0)
        finally:
            self._questions.pop(order.key, None)
        return answer.result()

    async def _assign(self, order: Order, work: Work) -> Report:
        await self._pace(len(msgspec.json.encode(Assignment(order, work, self._start.folder, self._start.terms))))
        info = workflow.info()
        if info.get_current_history_length() > MOST_EVENTS or info.get_current_history_size() > MOST_BYTES:
            self._halted = self._halted or "Its history in Temporal is full. To resume it starts a new one."
        if self._halted:
            return Report("waiting")
        assignment = Assignment(order, work, self._start.folder, self._terms_left())
        step: asyncio.Task[Done] = self._begin(STEP, assignment, Done, order.place)
        self._activities[order.key] = step
        try:
            await workflow.wait([step])
        except asyncio.CancelledError:  # by a group's time limit. What it has done so far is kept.
            step.cancel()
            await workflow.wait([step])
            raise
        finally:
            self._activities.pop(order.key, None)
            if step.done() and not step.cancelled() and not step.exception():
                self._take(order, step.result())
        if step.cancelled() or (self._halted and step.result().report.status != "done"):
            return Report("waiting")  # a cap is no failure of the step's, to be tried again or branched on
        return step.result().report

    def _take(self, order: Order, done: Done) -> None:
        if done.work:
            self._work_after[order.key] = (done.work,)
        for text in done.warnings:
            if text not in self._warned:
                self._warned.add(text)
                self._lines.append(Line("warning", order.place, Report("done", error=text)))
        self.spend(done.usage)

    async def _merged(self, works: tuple[Work, ...]) -> Merged:
        """Each merge is made once, however many steps start from it."""
        if len(works) == 1:
            return Merged(works[0])
        merge = self._merges.get(works)
        if not merge or (merge.done() and merge.exception()):
            self._merges[works] = merge = self._begin(MERGE, works, Merged, "")
        await workflow.wait_condition(lambda: merge.done() or bool(self._halted))
        return merge.result() if merge.done() else Merged(works[0])

    def _begin(self, activity: str, argument: Any, result: type, place: str) -> "asyncio.Task[Any]":
        self._activities_begun += 1
        return workflow.start_activity(
            activity,
            argument,
            result_type=result,
            activity_id=f"{self._activities_begun}:{place[:200]}",
            start_to_close_timeout=timedelta(days=30),
            heartbeat_timeout=timedelta(seconds=self._start.dead_after),
            retry_policy=_RETRIES,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )

    async def _pace(self, size: int) -> None:
        """One workflow task must send its orders in time, and each that goes by reference costs a push."""
        async with self._pacing:
            if not self._halted and self._sent_now() >= _BURST:
                await workflow.sleep(0.1)
            weight = size if size < LARGEST_INLINE else _BURST // 4
            self._burst_bytes = self._sent_now() + weight
            self._burst_at = workflow.info().get_current_history_length()

    def _sent_now(self) -> int:
        return self._burst_bytes if self._burst_at == workflow.info().get_current_history_length() else 0

    def _works_of(self, keys: Sequence[str]) -> tuple[Work, ...]:
        works = dict.fromkeys(work for key in keys for work in self._work_after[key] if work != self._start.work)
        return tuple(works) or (self._start.work,)

    def _terms_left(self) -> Terms:
        terms, spent = self._start.terms, self._spent
        tokens = terms.tokens and terms.tokens - spent.total_tokens
        return replace(terms, tokens=tokens, dollars=terms.dollars and terms.dollars - (spent.cost_usd or 0))

    def _halt(self, reason: str) -> None:
        """Every order from now on is "waiting", so the scheduler comes to its end."""
        self._halted = self._halted or reason
        while self._activities:
            _, step = self._activities.popitem()
            step.cancel()
        while self._questions:
            _, question = self._questions.popitem()
            question.answer.set_result(Report("waiting"))


def _why_lost(error: exceptions.ActivityError) -> str:
    if isinstance(error.cause, exceptions.TimeoutError):
        return f"It was given to a worker {MOST_WORKERS} times, and the last one fell silent too."
    reason = error.cause.message if isinstance(error.cause, exceptions.FailureError) else error.message
    return f"No worker could carry it out. {one_line(reason, 1_000)}"
