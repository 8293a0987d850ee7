"""The budget of a whole run."""

from contextlib import aclosing

from treadle.core.events import Event, Replied, RequestSent, Result, Spent
from treadle.core.messages import Usage
from treadle.engine.running import Stream
from treadle.engine.session import Session


class OutOfMoneyError(Exception):
    """Not the agent's failure, and no error: the attempt is left out."""


def usage_in(event: Event) -> Usage:
    if isinstance(event, Replied):
        return event.reply.usage
    return event.usage if isinstance(event, Spent) else Usage()


class Budget:
    """Once the money is spent, no further request goes out. A reply that is under way is paid for, so it may end."""

    def __init__(self, budget_usd: float | None) -> None:
        self._limit_usd = budget_usd
        self._spent = Usage()

    @property
    def why_empty(self) -> str:
        if self._limit_usd is None:
            return ""
        if self._spent.cost_usd is None:
            return "A model's price is not known, so --total-budget-usd cannot be kept."
        if self._spent.cost_usd >= self._limit_usd:
            return f"Reached the budget of ${self._limit_usd:g} (--total-budget-usd)."
        return ""

    def watch(self, session: Session) -> None:
        def count(event: Event) -> None:
            self._spent += usage_in(event)
            if isinstance(event, RequestSent | Spent) and self.why_empty:  # a subagent's request shows as Spent
                session.interrupt()

        session.watch(count)

    async def result_of(self, session: Session, prompt: str) -> Result:
        """The session must be watched."""
        if not self.why_empty:
            result = await final_result(session.stream(prompt))
            if result.status != "interrupted":
                return result
        raise OutOfMoneyError(self.why_empty)


async def final_result(stream: Stream) -> Result:
    async with aclosing(stream):
        return [event async for event in stream if isinstance(event, Result)][-1]
