"""One subagent, from the wait for its turn to its outcome."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing

from msgspec.structs import replace

from treadle.app.features.subagents import LazyTeam
from treadle.app.teams.wiring import PROMPTS, Order, Workplace, wire_child
from treadle.core.errors import TreadleError, describe
from treadle.core.events import AgentEnded, AgentStarted, Result, ToolFinished
from treadle.core.shielding import shielded
from treadle.core.teams import Outcome
from treadle.core.text import count
from treadle.engine.session import Session
from treadle.store.sessions import Opened, Sessions


class Subagent:
    """Implements `core.teams.Child`. Once it has its turn its task is never cancelled, so it always clears up."""

    def __init__(
        self, order: Order, place: Workplace, team: LazyTeam, turns: asyncio.Semaphore, earlier: AgentStarted | None
    ) -> None:
        self.order, self.place, self.id = order, place, order.started.agent_id
        self._team, self._turns, self._earlier = team, turns, earlier
        self._session: Session | None = None
        self._early_words: list[str] = []
        self._is_stopped = False
        self._calls = 0
        self._ended: list[Callable[[], object]] = []
        self._turn = asyncio.create_task(turns.acquire())
        self._task = asyncio.create_task(self._live())

    def steer(self, text: str) -> bool:
        if self._session:
            return self._session.can_steer and self._session.steer(text)
        self._early_words.append(text)
        return not (self._is_stopped or self._task.done())

    def stop(self) -> None:
        self._is_stopped = True
        self._turn.cancel()
        if self._session:
            self._session.interrupt()

    async def outcome(self) -> Outcome:
        return await shielded(self._task)

    def when_ended(self, callback: Callable[[], object]) -> None:
        self._ended.append(callback)

    async def _live(self) -> Outcome:
        await asyncio.wait([self._turn])
        began = time.monotonic()
        try:
            outcome = await self._work_in_place()
        except Exception as error:
            outcome = Outcome(self.id, "error", "", describe(error))
        finally:
            if not self._turn.cancelled():
                self._turns.release()
            for callback in self._ended:
                callback()
        ended = AgentEnded(
            self.id,
            outcome.status,
            outcome.reason,
            outcome.usage,
            self._calls,
            duration_ms=round((time.monotonic() - began) * 1000),
            foreign=outcome.foreign,
            merged=outcome.merged,
            conflicts=outcome.conflicts,
            unmerged=outcome.unmerged,
        )
        try:
            self.order.parent.main.record(ended)
        except TreadleError as error:  # the log cannot be written
            return replace(outcome, status="error", reason=str(error))
        return outcome

    async def _work_in_place(self) -> Outcome:
        if unstarted := self._why_not():
            return unstarted
        if not self.order.started.isolated:
            return await self._work()
        from treadle.app.teams.isolating import Isolation

        isolation = Isolation(self.order, self.place)
        try:
            self.place = await isolation.enter()
            if self._earlier:
                self._early_words.append(PROMPTS["New worktree"])
            return await isolation.bring_back(self._why_not() or await self._work())
        finally:
            await isolation.leave()

    def _why_not(self) -> Outcome | None:
        if self._is_stopped:
            return Outcome(self.id, "interrupted", "", "Interrupted.")
        ending = self.order.parent.main.limit_reached(0)
        return Outcome(self.id, ending.status, "", ending.reason) if ending else None

    async def _work(self) -> Outcome:
        opened = self._open()
        try:
            context = wire_child(self.order, self.place, opened, self._team)
        except BaseException:
            opened.log.close()
            raise
        session = self._session = Session(context)
        async with session:
            standing = self._runs_that_stand()
            if undone := context.history.runs[standing:]:
                await session.rewind(undone[0], files=False)
            goes_on = self.order.takes_up and len(context.history.runs) >= standing  # or it never had its turn
            prompt = "\n\n".join([self.order.task.prompt, *self._early_words])
            async with aclosing(session.take_up() if goes_on else session.stream(prompt)) as events:
                async for event in events:
                    self._calls += isinstance(event, ToolFinished)
        assert isinstance(event, Result)
        foreign = context.history.has_read_foreign_text
        reason = f"It reached its cap of {count(event.turns, 'turn')}." if event.status == "max_turns" else event.reason
        return Outcome(self.id, event.status, event.text, reason, event.output, event.usage, event.turns, foreign)

    def _runs_that_stand(self) -> int:
        """How many earlier runs this subagent has had, without those that the user has undone since."""
        past = self.order.parent.main.past if self._earlier else [self.order.started]
        return sum(isinstance(event, AgentStarted) and event.agent_id == self.id for event in past) - 1

    def _open(self) -> Opened:
        sessions, own_id = Sessions(self.place.setup.root), self.order.started.session_id
        if not (self._earlier and sessions.path(self._earlier.session_id).exists()):
            if self._earlier:
                raise TreadleError(f"{self._earlier.name} has no conversation to go on with. Start a new subagent.")
            return sessions.start(own_id)
        if self._earlier.session_id == own_id:
            return sessions.resume(own_id)
        return sessions.fork(self._earlier.session_id, own_id)  # this session is a fork of its first parent's
