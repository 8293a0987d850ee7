"""The identity that a session works for: what it allows now, and the wait for its renewal."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from treadle.core.effects import Mode
from treadle.core.errors import TreadleError
from treadle.core.events import Identified, IdentityExpired
from treadle.core.identity import Identity
from treadle.engine.limits import Ending
from treadle.policy.clearance import Clearance

if TYPE_CHECKING:
    from treadle.engine.context import SessionContext


class Authority:
    """Shared by the main agent and all of its descendants."""

    def __init__(self, identity: Identity, clear: Callable[[Identity], Clearance], *, waits: bool) -> None:
        """It `waits` if somebody attends the session, who could renew the identity."""
        self.identity, self.clearance = identity, clear(identity)
        self._clear, self._waits = clear, waits
        self._wait: asyncio.Event | None = None

    @property
    def block(self) -> Ending | None:
        """Why nothing may be done now, if that is so."""
        if self.identity.has_expired:
            return Ending("blocked", f"The identity of {self.identity.user} has expired. Renew it to go on.", "expired")
        return Ending("blocked", self.clearance.refusal, "forbidden") if self.clearance.refusal else None

    def check_mode(self, mode: Mode) -> None:
        if mode not in (modes := self.clearance.modes):
            refusal = f"No role of {self.identity.user} allows {mode} mode. Choose from {', '.join(modes)}."
            raise TreadleError(self.clearance.refusal or refusal, fault="forbidden")

    def renew(self, identity: Identity, main: "SessionContext") -> None:
        self.identity, self.clearance = identity, self._clear(identity)
        main.own_policy = self.clearance.laid_on(main.own_policy)
        if not self.clearance.refusal and main.mode not in self.clearance.modes:
            main.change_mode(self.clearance.nearest_mode(main.mode))
        if not identity.has_expired:
            self.end_wait()
            if main.is_running:
                self.announce(main)

    def announce(self, context: "SessionContext") -> None:
        """Claims stay out of the log, since they can hold anything about a person."""
        event = Identified(self.identity.user, tuple(self.identity.roles))
        if event != context.history.identified:
            context.record(event)

    async def hold(self, context: "SessionContext") -> Ending | None:
        """Returns once the work may go on. Or else it ends the run, and returns how."""
        while self.identity.has_expired and self._waits and context.main.is_running:
            if not (wait := self._wait):
                wait = self._wait = asyncio.Event()
                context.main.record(IdentityExpired(self.identity.user))
            await wait.wait()
        if block := self.block:
            for agent in (context, context.main):
                agent.ending = agent.ending or block
        return block

    def end_wait(self) -> None:
        if self._wait:
            self._wait.set()
        self._wait = None
