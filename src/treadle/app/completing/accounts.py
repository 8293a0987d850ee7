"""Puts what completions cost in the ledger, and holds them to the daily budget."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from treadle.app.budgets import day_is_spent
from treadle.app.completing.workspace import Terms
from treadle.core.errors import TreadleError
from treadle.core.gaps import Gap
from treadle.core.messages import Usage
from treadle.core.spending import Charge, how_to_price
from treadle.core.text import well_formed
from treadle.core.window import tokens_in
from treadle.store.ledger import Ledger

_DELAY = 0.01  # seconds, so that the editor has its answer first


class Accounts:
    def __init__(self) -> None:
        self._ledger = Ledger()
        self._unwritten: list[Charge] = []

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
        """A request that was cut off reports no `usage`. Its prompt may well be billed, so that is estimated."""
        purpose = "completion" if usage else "cancelled completion"
        if not usage or not usage.total_tokens:
            usage = Usage(tokens_in(gap.prefix, gap.suffix, *(one.text for one in gap.excerpts)))
            usage = replace(usage, cost_usd=terms.priced(usage))
        self._unwritten.append(Charge(usage, terms.filler.name, purpose, project=well_formed(str(terms.root))))
        asyncio.get_running_loop().call_later(_DELAY, self._try_to_settle)

    def settle(self) -> None:
        while self._unwritten:
            self._ledger.add(self._unwritten[0])
            del self._unwritten[0]

    def _try_to_settle(self) -> None:
        with suppress(TreadleError):  # the next request meets the same, and reports it
            self.settle()
