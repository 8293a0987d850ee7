"""An agent that is started as Claude Code would be."""

import atexit
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from treadle.app.agent import Agent
from treadle.app.settings.layers import Extras
from treadle.app.setup import Companion, Setup
from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.events import LoggedEvent, Titled
from treadle.core.extension import Extension
from treadle.core.spending import Charge
from treadle.engine.session import Session
from treadle.policy.rules import Anchors, Rule
from treadle.store.sessions import Sessions


class FirstSession(Companion):
    """Its id and title, which are forgotten once it is open. The terminal app's agents share it."""

    def __init__(self, session_id: str, title: str) -> None:
        self.id, self._title = session_id, title

    def join(self, setup: Setup, context: Context, builtins: Sequence[Extension]) -> None:
        if self._title:
            setup.journal.record(Titled(self._title))
        self.id = self._title = ""


class ClaudeAgent(Agent):
    """`options` are the arguments of `Agent`."""

    def __init__(self, extras: Extras, first: FirstSession, *, keeps_logs: bool, **options: Any) -> None:
        self._extras, self._first, self._keeps_logs = extras, first, keeps_logs
        super().__init__(extensions=[first, *options.pop("extensions", ())], **options)

    def session(
        self, resume: str | None = None, *, fork: bool = False, attended: bool = False, new_id: str = ""
    ) -> Session:
        fork = fork or (resume is not None and not self._keeps_logs)
        session = super().session(resume, fork=fork, attended=attended, new_id=new_id or self._first.id)
        if not self._keeps_logs:
            atexit.register(self._delete, session.id)
        return session

    def allow_sandboxed_commands(self) -> None:
        """A rule for Bash would also let an excluded command run outside unasked, so with those there is none."""
        loaded = self._options.loaded
        if not loaded.settings.sandbox.excluded_commands:
            rule = Rule("allow", "Bash", "", "sandbox.autoAllowBashIfSandboxed", Anchors())
            self._options = replace(self._options, loaded=replace(loaded, rules=(*loaded.rules, rule)))

    def _delete(self, session_id: str) -> None:
        with suppress(OSError, TreadleError):  # it never had a log, or somebody has taken it up
            Sessions(self._options.root).delete(session_id)


class OverallBudget(Extension):
    """Treadle's budget is for each run. Claude Code's is for all the turns of one process."""

    def __init__(self, budget_usd: float) -> None:
        self._budget_usd, self._spent_usd = budget_usd, 0.0

    def on_event(self, event: LoggedEvent) -> None:
        if charge := Charge.of(event):
            self._spent_usd += charge.usage.cost_usd or 0

    async def before_request(self, context: Context) -> None:
        if self._spent_usd >= self._budget_usd:
            context.stop("max_budget_usd", f"Reached the budget of ${self._budget_usd:g} (--max-budget-usd).")

    async def before_finish(self, context: Context) -> None:
        """Claude Code reports a last reply that has overspent, too."""
        await self.before_request(context)
