"""What passes between the scheduler and whoever does the work, here or on another machine."""

from typing import Any, Literal, Protocol

from msgspec import Struct

from treadle.workflows.plan import Leaf

Status = Literal["done", "failed", "skipped", "blocked", "waiting"]
"""A step is `skipped` by a condition, `blocked` by a failure before it, and `waiting` for a person."""


class Order(Struct, frozen=True, omit_defaults=True):
    """One try at one piece of work, with nothing left to fill in."""

    key: str  # unique in the run, and the same in each replay: `place`, with "!2" after it for a second try
    place: str  # such as "polish#2/review" or "migrate[src/a.py]"
    action: Leaf
    after: tuple[str, ...] = ()  # the keys of the orders just before it, whatever became of them
    schema: dict[str, Any] | None = None
    seconds: float | None = None  # counted from when the work starts


class Report(Struct, frozen=True, omit_defaults=True):
    """How an order, a step or a run ended. `output` is JSON data."""

    status: Status
    output: Any = None
    error: str = ""
    expert: str = ""  # whom a router picked


class Executor(Protocol):
    async def perform(self, order: Order) -> Report:
        """It is "done", "failed" or "waiting". Calls overlap. An exception cancels the others, and ends the run."""

    def settle(self, place: str, report: Report, *, stands: bool) -> None:
        """Hear how a step, an item or a round has ended. A resumed run must be given each report that `stands`."""

    def retrying(self, place: str, report: Report, seconds: float) -> None:
        """Hear that a try has failed, and when the next one starts."""
