"""Records each charge in the ledger, and holds runs to their budgets. `engine/limits.py` stops a run at its own."""

from datetime import date
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.events import LoggedEvent, RunStarted
from treadle.core.extension import Extension
from treadle.core.spending import Charge, Tally, dollars, how_to_price
from treadle.core.text import some
from treadle.store.ledger import Ledger

if TYPE_CHECKING:
    from treadle.engine.authority import Authority

_WARNING_SHARE = 0.8


def day_is_spent(ledger: Ledger, budget: float | None) -> str:
    """Why nothing more may be spent today, if that is so."""
    if budget is None or (spent := ledger.today().known_cost_usd) < budget:
        return ""
    reached = f"Reached the daily budget of ${budget:g} (maxDailyBudgetUsd), with {dollars(spent)} spent today."
    return f"{reached} Raise it, or go on after midnight."


class Bookkeeper(Extension):
    def __init__(
        self,
        session_id: str,
        project: str,
        *,
        run_budget: float | None,
        daily_budget: float | None,
        authority: "Authority | None" = None,
    ) -> None:
        self._session_id, self._project = session_id, project
        self._authority, self._user = authority, authority.identity.user if authority else ""
        self._run_budget, self._daily_budget = run_budget, daily_budget
        self._ledger = Ledger()
        self._told: set[object] = set()
        self._begin_run()

    def _begin_run(self) -> None:
        self._run = Tally()
        self._unpriced: Charge | None = None  # the latest with no price
        self._fault = ""  # why a charge is not in the ledger
        self._told.discard("run")

    def on_event(self, event: LoggedEvent) -> None:
        if isinstance(event, RunStarted):
            self._begin_run()
        elif charge := Charge.of(event):
            self._run.add(charge)
            if charge.usage.cost_usd is None:
                self._unpriced = charge
            try:
                self._ledger.add(replace(charge, session=self._session_id, project=self._project, user=self._user))
            except TreadleError as error:
                self._fault = str(error)

    async def before_request(self, context: Context) -> None:
        self._mention_fault(context)
        spent_day = day_is_spent(self._ledger, self._daily_budget)
        if reason := spent_day or self._roles_budget_is_spent() or self._why_no_budget_holds():
            context.stop("max_budget_usd", reason)
            return
        if (budget := self._run_budget) is not None and self._run.known_cost_usd >= _WARNING_SHARE * budget:
            spent = dollars(self._run.known_cost_usd)
            self._warn_once(
                "run", f"This run has spent {spent} of its budget of ${budget:g} (--max-budget-usd).", context
            )
        self._warn_of_day(context)

    async def before_finish(self, context: Context) -> None:
        """An answer that has been paid for stands, so this only warns."""
        self._mention_fault(context)
        if reason := self._why_no_budget_holds():
            self._warn_once(reason, reason, context)
        else:
            self._warn_of_day(context)

    @property
    def _roles_budgets(self) -> tuple[float | None, float | None]:
        """For a run, and for the user's day."""
        if not self._authority:
            return None, None
        return self._authority.clearance.budget_usd, self._authority.clearance.daily_budget_usd

    def _roles_budget_is_spent(self) -> str:
        for_run, _ = self._roles_budgets
        if for_run and self._run.known_cost_usd >= for_run:
            return f"Reached the budget of ${for_run:g} that {self._user} has for a run (a role's maxBudgetUsd)."
        return self.users_day_is_spent()

    def users_day_is_spent(self) -> str:
        _, for_day = self._roles_budgets
        if for_day and (spent := self._ledger.today(self._user).known_cost_usd) >= for_day:
            reached = f"Reached the daily budget of ${for_day:g} that {self._user} has (a role's maxDailyBudgetUsd)"
            return f"{reached}, with {dollars(spent)} spent today. Go on after midnight."
        return ""

    def _why_no_budget_holds(self) -> str:
        for_run, for_day = self._roles_budgets
        if self._fault and (self._daily_budget or for_day):
            return "Spending is not being recorded, so maxDailyBudgetUsd cannot be kept."
        budgets = {
            "--max-budget-usd": self._run_budget,
            "maxDailyBudgetUsd": self._daily_budget or for_day,
            "maxBudgetUsd": for_run,
        }
        if self._unpriced is None or not (budget := next((name for name in budgets if budgets[name]), "")):
            return ""
        model = self._unpriced.model
        unknown = f"The price of {model or self._unpriced.purpose} is unknown, so {budget} cannot be kept."
        return f"{unknown} {how_to_price(model)}" if model else unknown

    def _warn_of_day(self, context: Context) -> None:
        if (budget := self._daily_budget) is None:
            return
        day, today = date.today(), self._ledger.today()
        if today.known_cost_usd >= _WARNING_SHARE * budget:
            spent = dollars(today.known_cost_usd)
            nearly = f"All sessions have spent {spent} of today's budget of ${budget:g} (maxDailyBudgetUsd)."
            self._warn_once(day, nearly, context)
        if names := some(today.unpriced):
            missing = f"Today's budget does not count what was spent on {names}, since no price was known."
            self._warn_once((day, names), missing, context)

    def _mention_fault(self, context: Context) -> None:
        if self._fault:
            self._warn_once(self._fault, self._fault, context)

    def _warn_once(self, topic: object, text: str, context: Context) -> None:
        if topic not in self._told:
            self._told.add(topic)
            context.warn(text)
