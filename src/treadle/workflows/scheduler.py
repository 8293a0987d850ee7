"""Decides what runs when. It is deterministic and does no I/O, so a Temporal workflow can replay it."""

import asyncio
import itertools
from collections import ChainMap
from collections.abc import Container, Coroutine, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from treadle.core.errors import TreadleError
from treadle.core.text import count
from treadle.workflows.expressions import TemplateError, evaluate, is_true, statuses_in
from treadle.workflows.filling import filled, items_of, labels_of
from treadle.workflows.inputs import bind
from treadle.workflows.orders import Executor, Order, Report
from treadle.workflows.plan import Approve, Group, Nested, Plan, Step
from treadle.workflows.templates import Scope, condition, fill

_LONGEST_DELAY = 60


async def schedule(
    plan: Plan, inputs: Mapping[str, Any], executor: Executor, settled: Mapping[str, Report] | None = None
) -> Report:
    """Run the plan as far as it goes. `inputs` come from `bind`, and the places in `settled` are not run again."""
    start = _Spot("", {"inputs": inputs, "steps": {}}, ())
    return (await _Scheduler(executor, settled or {}).graph(plan.steps, plan.result, start)).report


class _Spot(NamedTuple):
    """Where something runs."""

    place: str
    scope: Scope
    after: tuple[str, ...]
    may_fail: bool = False

    def within(self, suffix: str, **names: Any) -> "_Spot":
        return self._replace(place=self.place + suffix, scope={**self.scope, **names})


class _End(NamedTuple):
    report: Report
    last: tuple[str, ...]  # the keys of the orders that whatever follows comes after
    steps: Mapping[str, Any] = {}  # those inside it, as templates see them


class _GraphState:
    """What follows from how the steps of one graph have ended."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.reports: dict[str, Report] = {}
        self._harmless = {step.name for step in steps if step.may_fail}
        self._handlers: dict[str, list[str]] = {}
        for step in steps:
            for name in step.on_failure:
                self._handlers.setdefault(name, []).append(step.name)

    def may_fail(self, name: str) -> bool:
        return name in self._harmless or name in self._handlers

    def is_lost(self, name: str, among: Container[str] | None = None) -> bool:
        """Whether it failed, and none of its handlers (`among` these steps) has made up for that."""
        if self.reports[name].status != "failed" or name in self._harmless:
            return False
        handlers = (one for one in self._handlers.get(name, ()) if among is None or one in among)
        return not any(self.reports[one].status == "done" for one in handlers)

    def verdict(self, step: Step) -> Report | None:
        """Why the step does not run, if that follows from those before it."""
        status = {name: self.reports[name].status for name in step.before}
        if "waiting" in status.values():
            return Report("waiting")
        for name in (*step.needs, *step.reads):
            if status[name] == "blocked":
                return self.reports[name]
            if name not in step.on_failure and self.is_lost(name, status):
                return Report("blocked", error=f"{name} failed.")
        if step.on_failure:
            return None if any(status[name] == "failed" for name in step.on_failure) else Report("skipped")
        ways_in = step.needs or step.reads
        if step.when and any(name in ways_in for name, _ in statuses_in(condition(step.when))):
            return None  # it may be the branch for when they are skipped
        return Report("skipped") if ways_in and all(status[name] == "skipped" for name in ways_in) else None


class _Scheduler:
    def __init__(self, executor: Executor, settled: Mapping[str, Report]) -> None:
        self._executor = executor
        self._settled = {place: _End(report, ()) for place, report in settled.items()}
        self._tries: dict[str, int] = {}

    async def graph(self, steps: Sequence[Step], result: Any, spot: _Spot) -> _End:
        ends: dict[str, _End] = {}
        views: dict[str, Any] = {}
        ended = {step.name: asyncio.Event() for step in steps}
        state = _GraphState(steps)
        inside = spot.within("/" if spot.place else "", steps=ChainMap(views, spot.scope["steps"]))

        async def take(step: Step) -> None:
            for name in step.before:
                await ended[name].wait()
            after = _joined(ends[name].last for name in step.before) if step.before else spot.after
            here = inside.within(step.name)._replace(after=after, may_fail=state.may_fail(step.name))
            ends[step.name] = end = await self._step(step, here, state.verdict(step))
            state.reports[step.name] = end.report
            views[step.name] = asdict(end.report)
            ended[step.name].set()

        await _together(map(take, steps))
        followed = {name for step in steps for name in step.before}
        last = _joined(ends[step.name].last for step in steps if step.name not in followed)
        reports = {step.name: ends[step.name].report for step in steps}
        failures = [f"{name} failed: {report.error}" for name, report in reports.items() if state.is_lost(name)]
        if any(report.status == "waiting" for report in reports.values()):
            return _End(Report("waiting"), last)
        if failures:
            return _End(Report("failed", error="\n".join(failures)), last)
        try:
            output = fill(result, inside.scope) if result is not None else _last_output(steps, reports)
        except TemplateError as error:
            return _End(Report("failed", error=f"result: {error}"), last)
        return _End(Report("done", output), last, views)

    async def _step(self, step: Step, spot: _Spot, verdict: Report | None) -> _End:
        if known := self._recall(spot):
            return known
        if verdict and verdict.status == "waiting":
            return _End(verdict, spot.after)
        try:
            if verdict:
                end = _End(verdict, spot.after)
            elif step.when and not is_true(evaluate(condition(step.when), spot.scope)):
                end = _End(Report("skipped"), spot.after)
            else:
                end = await (self._rounds if step.for_each is None else self._fan_out)(step, spot)
        except TemplateError as error:
            end = _End(Report("failed", error=str(error)), spot.after)
        return self._settle(spot, end)

    async def _fan_out(self, step: Step, spot: _Spot) -> _End:
        items = items_of(step.for_each, spot.scope)
        labels = list(labels_of(items))
        waiting, ends = iter(enumerate(items)), dict[int, _End]()

        async def work() -> None:
            for index, item in waiting:
                here = spot.within(f"[{labels[index]}]", item=item, index=index)
                ends[index] = self._recall(here) or self._settle(here, await self._rounds(step, here))

        await _together(work() for _ in items[: step.at_once])
        reports = [ends[index].report for index in range(len(items))]
        last = _joined(ends[index].last for index in range(len(items))) if items else spot.after
        outputs = [report.output for report in reports]
        if any(report.status == "waiting" for report in reports):
            return _End(Report("waiting"), last)
        if errors := [f"[{at}] {one.error}" for at, one in zip(labels, reports, strict=True) if one.status == "failed"]:
            summary = f"{len(errors):,} of {count(len(items), 'item')} failed."
            return _End(Report("failed", outputs, "\n".join([summary, *errors[:20]])), last)
        return _End(Report("done", outputs), last)

    async def _rounds(self, step: Step, spot: _Spot) -> _End:
        if not step.max_rounds:
            return await self._with_retries(step, spot)
        previous: Mapping[str, Any] | None = None
        for number in itertools.count(1):
            here = spot.within(f"#{number}", round=number, previous=previous)
            earlier = self._recall(here)
            # A group's finished round is walked again, which runs nothing, for `until` looks at the steps inside.
            if not earlier or (isinstance(step.action, Group) and earlier.report.status == "done"):
                end = self._settle(here, await self._with_retries(step, here))
            else:
                end = earlier
            if end.report.status != "done":
                return end
            previous = end.steps if isinstance(step.action, Group) else {step.name: asdict(end.report)}
            scope = {**here.scope, "steps": ChainMap(dict(previous), here.scope["steps"])}
            try:
                if step.until and is_true(evaluate(condition(step.until), scope)):
                    return end
            except TemplateError as error:
                return _End(Report("failed", error=f"until: {error}"), end.last)
            # A loop that had used up its rounds before this resume, or this try of its group, gets as many again.
            if number % step.max_rounds == 0 and not (earlier and step.until):
                break
            spot = spot._replace(after=end.last)
        unmet = f"`{step.until}` did not hold after {count(number, 'round')}."
        return _End(replace(end.report, status="failed", error=unmet), end.last) if step.until else end

    async def _with_retries(self, step: Step, spot: _Spot) -> _End:
        """A group that is tried again goes on from where it failed, as a resumed run does."""
        for tried in range(step.retries + 1):
            try:
                end = await self._try(step, spot)
            except TemplateError as error:
                return _End(Report("failed", error=str(error)), spot.after)
            if end.report.status != "failed" or tried == step.retries:
                break
            seconds = min(step.retry_delay * 2**tried, max(_LONGEST_DELAY, step.retry_delay))
            self._executor.retrying(spot.place, end.report, seconds)
            await asyncio.sleep(seconds)
            spot = spot._replace(after=end.last)
        return end

    async def _try(self, step: Step, spot: _Spot) -> _End:
        action = step.action
        if isinstance(action, Group):
            work = self.graph(action.steps, action.result, spot)
        elif isinstance(action, Nested):
            try:
                scope = {"inputs": bind(action.plan, fill(action.inputs, spot.scope)), "steps": {}}
            except TreadleError as error:
                raise TemplateError(str(error)) from None
            work = self.graph(action.plan.steps, action.plan.result, spot._replace(scope=scope))
        else:
            self._tries[spot.place] = number = self._tries.get(spot.place, 0) + 1
            key = spot.place if number == 1 else f"{spot.place}!{number}"
            order = Order(key, spot.place, filled(action, spot.scope), spot.after, step.schema, step.timeout)
            return _End(await self._executor.perform(order), (key,))
        try:
            return await asyncio.wait_for(work, step.timeout)
        except TimeoutError:
            if step.timeout is None:
                raise
            return _End(timed_out(step.timeout), spot.after)

    def _recall(self, spot: _Spot) -> _End | None:
        known = self._settled.get(spot.place)
        return known and _End(known.report, _joined([known.last, spot.after]))

    def _settle(self, spot: _Spot, end: _End) -> _End:
        """A failure stands if the workflow has allowed for it, since later steps have then acted on it."""
        stands = end.report.status == "done" or (end.report.status == "failed" and spot.may_fail)
        if spot.place not in self._settled:
            self._executor.settle(spot.place, end.report, stands=stands)
        if stands:
            self._settled[spot.place] = end
        return end


def timed_out(seconds: float) -> Report:
    return Report("failed", error=f"It was stopped at its time limit of {seconds:g} s.")


def _last_output(steps: Sequence[Step], reports: Mapping[str, Report]) -> Any:
    done = [step for step in steps if reports[step.name].status == "done" and not isinstance(step.action, Approve)]
    followed = {name for step in done for name in step.before}
    return next((reports[step.name].output for step in reversed(done) if step.name not in followed), None)


def _joined(keys: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(key for some in keys for key in some))


async def _together(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Like a TaskGroup, but deterministic: a TaskGroup cancels its tasks in the order of a set."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        await asyncio.gather(*tasks)
    except (Exception, asyncio.CancelledError):  # not GeneratorExit, by which a worker that ends drops its runs
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
