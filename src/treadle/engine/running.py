"""One run from its start to its Result, as a stream of events."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.commands import Job
from treadle.core.errors import describe, fault_of
from treadle.core.events import Checked, Event, JobStarted, Result, RunStarted, UserSaid
from treadle.core.extension import Checker
from treadle.core.messages import ToolCall
from treadle.engine import taking_up
from treadle.engine.context import SessionContext
from treadle.engine.limits import Ending
from treadle.engine.loop import Loop
from treadle.engine.rewinding import Rewinder


class Onward(NamedTuple):
    """A run with no prompt. If it is `exact`, its first request has only what the log has gathered."""

    exact: bool


class TakingUp(Onward):
    """A run that goes on with one that was suspended or killed."""


Start = UserSaid | ToolCall | Job | Onward


class Run:
    """Works in a task of its own. However the work ends, every call gets a result and the run gets its Result."""

    def __init__(self, context: SessionContext, start: Start, warnings: Sequence[str], previous: "Run | None") -> None:
        self.start = start
        self.events: asyncio.Queue[Event] = asyncio.Queue()
        self._context, self._gate = context, context.gate
        self._loop = Loop(context)
        self._work: asyncio.Task[Ending] | None = None
        self._interrupted = False
        self._began = 0.0
        self._task = asyncio.create_task(self._run(warnings, previous))

    @property
    def is_working(self) -> bool:
        return not (self._interrupted or self._task.done() or (self._work and self._work.done()))

    @property
    def asks_the_model(self) -> bool:
        """A job and the user's own call do not."""
        return isinstance(self.start, UserSaid | Onward)

    def interrupt(self) -> None:
        self._interrupted = True
        if self._work and self._work.cancel():
            self._context.stop("interrupted", "Interrupted.")  # in case a tool swallows the cancellation
            self._context.children.stop()

    async def ended(self) -> None:
        await asyncio.wait([self._task])

    async def _run(self, warnings: Sequence[str], previous: "Run | None") -> None:
        if previous:
            await previous.ended()
        self._began = time.monotonic()
        listeners = self._context.parts.journal.listeners
        listeners.append(self._pass_on)
        try:
            self._open(warnings)
            await self._close(await self._outcome())
        except Exception as error:  # the log itself cannot be written
            self.events.put_nowait(self._result(Ending("error", describe(error))))
        finally:
            listeners.remove(self._pass_on)

    def _open(self, warnings: Sequence[str]) -> None:
        context = self._context
        parts, outfit = context.parts, context.outfit
        context.begin_run()
        context.has_job = isinstance(self.start, Job)
        context.repeated = taking_up.calls_to_repeat(context) if isinstance(self.start, TakingUp) else ()
        self._settle_calls(but=context.repeated)  # those of a process that was killed
        if context.main is context:
            Rewinder(parts.journal, parts.checkpoints).recover()
        context.brief()
        folder = str(parts.host.root)
        servers = {name: state for supplier in parts.suppliers for name, state in supplier.sources().items()}
        started = RunStarted(outfit.model.name, folder, context.mode, tuple(outfit.tools), outfit.request, servers)
        context.record(replace(started, banned=outfit.banned, taken_up=isinstance(self.start, TakingUp)))
        context.identify()
        if isinstance(self.start, TakingUp):
            context.note(taking_up.NOTE)
        for warning in warnings:
            context.warn(warning)
        if isinstance(self.start, Job):
            context.record(JobStarted(self.start.title))
        if self.asks_the_model:
            context.make_remarks()
        if isinstance(self.start, UserSaid) and context.admission.is_open:  # at once, so that no interrupt can lose it
            context.record(self.start)

    async def _outcome(self) -> Ending:
        limits = self._context.parts.limits
        self._work = asyncio.create_task(self._do_work())
        if self._interrupted:
            self.interrupt()
        try:
            async with asyncio.timeout(limits.seconds) as deadline:
                return await self._work
        except asyncio.CancelledError:
            return Ending("interrupted", "Interrupted.")
        except Exception as error:
            authority, ending = self._context.authority, self._context.ending
            if authority and ending and ending == authority.block:  # which is what has made it fail
                return ending
            return limits.out_of_time() if deadline.expired() else Ending("error", describe(error), fault_of(error))

    async def _do_work(self) -> Ending:
        if isinstance(self.start, ToolCall):
            return await self._loop.call_alone(self.start)
        if isinstance(self.start, Job):
            return await self._loop.do_job(self.start)
        if isinstance(self.start, Onward):
            self._context.held_notes = [] if self.start.exact else None
            return await self._loop.work()
        admission = self._context.admission
        if not admission.is_open and (refusal := await admission.admit(self.start)):
            return Ending("blocked", refusal)
        return await self._loop.work()

    async def _close(self, ending: Ending) -> None:
        context = self._context
        context.is_running = False
        await context.children.dismiss()
        context.end_run()
        await self._gate.end_run()
        if ending.status == "interrupted" and context.main.is_suspended:  # its calls stay open
            context.record(replace(self._result(ending), reason="Suspended.", suspended=True))
            return
        self._settle_calls()
        if ending.status == "interrupted" and self.asks_the_model:
            context.note("The user interrupted you here.")
        checks = await self._checks() if self.asks_the_model else ()
        context.record(replace(self._result(ending), checks=checks))

    def _result(self, ending: Ending) -> Result:
        context, loop = self._context, self._loop
        duration_ms = round((time.monotonic() - self._began) * 1000)
        totals = (context.spent, loop.turns, duration_ms)
        return Result(
            ending.status, loop.text, context.session_id, *totals, ending.reason, loop.citations, fault=ending.fault
        )

    def _pass_on(self, event: Event) -> None:
        if isinstance(event, Result):  # the output can be any object, so it joins the Result only after the log
            event = replace(event, output=self._loop.shaping.value)
        self.events.put_nowait(event)

    async def _checks(self) -> tuple[Checked, ...]:
        checkers = (one for one in self._context.parts.extensions if isinstance(one, Checker))
        return tuple([checked for one in checkers for checked in await one.last_word(self._context)])

    def _settle_calls(self, but: Sequence[ToolCall] = ()) -> None:
        for result in self._context.history.unfinished():
            if all(call.id != result.call_id for call in but):
                self._context.record(result)
        self._gate.settle_users_calls()


class Stream(AsyncIterator[Event]):
    """A run's events; the last is its Result. Closing the stream, or dropping it, interrupts the run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._over = False

    async def __anext__(self) -> Event:
        if self._over:
            raise StopAsyncIteration
        event = await self._run.events.get()
        self._over = isinstance(event, Result)
        return event

    async def aclose(self) -> None:
        self._over = True
        self._run.interrupt()
        await self._run.ended()

    def __del__(self) -> None:
        self._run.interrupt()
