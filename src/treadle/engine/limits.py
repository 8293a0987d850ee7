"""The caps on one run."""

from msgspec import Struct

from treadle.core.errors import Fault
from treadle.core.events import Status
from treadle.core.messages import Usage
from treadle.core.text import count


class Ending(Struct, frozen=True):
    status: Status
    reason: str = ""
    fault: Fault = ""


class Limits(Struct, frozen=True):
    """Tokens are summed over every request, cached ones included, so they grow with the square of the turns."""

    turns: int = 2_000
    tokens: int = 200_000_000
    seconds: float | None = None
    budget_usd: float | None = None

    def reached(self, turns: int, usage: Usage) -> Ending | None:
        if turns >= self.turns:
            return Ending("max_turns", f"Reached the cap of {count(self.turns, 'turn')} (--max-turns).")
        if usage.total_tokens >= self.tokens:
            return Ending("max_total_tokens", f"Reached the cap of {self.tokens:,} tokens (--max-total-tokens).")
        if self.budget_usd is None or usage.cost_usd is None:  # the app stops a run whose cost is unknown, by name
            return None
        if usage.cost_usd >= self.budget_usd:
            return Ending("max_budget_usd", f"Reached the budget of ${self.budget_usd:g} (--max-budget-usd).")
        return None

    def out_of_time(self) -> Ending:
        return Ending("max_seconds", f"Reached the cap of {self.seconds:g} seconds (--max-seconds).")
