"""Puts what completions cost in the ledger, and holds them to the daily budget."""

from msgspec.structs import replace

from treadle.app.completing.workspace import Terms
from treadle.app.features.budgets import day_is_spent
from treadle.core.errors import TreadleError
from treadle.core.gaps import Gap
from treadle.core.messages import Usage
from treadle.core.spending import Charge, how_to_price
from treadle.core.text import well_formed
from treadle.core.window import tokens_in
from treadle.store.ledger import Ledger


class Accounts:
    def __init__(self) -> None:
        self._ledger = Ledger()
        self._unwritten: list[tuple[Terms, Gap, Usage | None]] = []

    def check(self, terms: Terms) -> None:
        """Raises TreadleError if nothing more may be spent, or what was spent cannot be recorded."""
        self.settle()
        if (budget := terms.loaded.settings.max_daily_budget_usd) is None:
            return
        if reason := day_is_spent(self._ledger, budget):
            raise TreadleError(reason, fault="credit")
        if (model := terms.filler.name) in self._ledger.today().unpriced and terms.priced(Usage(1)) is None:
            unknown = f"The price of {model} is unknown, so maxDailyBudgetUsd cannot be kept."
            raise TreadleError(f"{unknown} {how_to_price(model)}")

    def charge(self, terms: Terms, gap: Gap, usage: Usage | None) -> None:
        """It reaches the ledger with the next `settle`."""
        self._unwritten.append((terms, gap, usage))

    def settle(self) -> None:
        while self._unwritten:
            self._ledger.add(_charge_for(*self._unwritten[0]))
            del self._unwritten[0]


def _charge_for(terms: Terms, gap: Gap, usage: Usage | None) -> Charge:
    """A request that was cut off reports no `usage`. Its prompt may well be billed, so that is estimated."""
    purpose = "completion" if usage else "cancelled completion"
    if not usage or not usage.total_tokens:
        usage = Usage(tokens_in(gap.prefix, gap.suffix, *(one.text for one in gap.excerpts)))
        usage = replace(usage, cost_usd=terms.priced(usage))
    return Charge(usage, terms.filler.name, purpose, project=well_formed(str(terms.root)))
