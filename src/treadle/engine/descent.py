"""How a child is bound to its parent: by the same mode, rules, budget and user."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.effects import Mode, is_within
from treadle.core.errors import TreadleError
from treadle.core.events import AgentStarted, Event, FilesChanged, Relayed, Spent, Warned
from treadle.core.spending import Charge
from treadle.engine.context import Answer, Parts, Prompt, SessionContext
from treadle.engine.gate import Gate
from treadle.engine.limits import Ending
from treadle.engine.lineup import Lineup
from treadle.policy.decide import Policy
from treadle.policy.rules import Rule

Inherit = Callable[[tuple[Rule, ...]], tuple[Rule, ...]]


class Kin(Struct, frozen=True):
    parent: SessionContext
    started: AgentStarted
    inherit: Inherit = tuple  # the parent's rules, as they hold in the child's folder


class ChildContext(SessionContext):
    """A subagent's context. It asks its parent's at every call, so a change of mode or a new rule holds at once."""

    def __init__(self, parts: Parts, lineup: Lineup, kin: Kin) -> None:
        self._kin, self._parent = kin, kin.parent
        self._combined: tuple[Policy, Policy, Policy] | None = None
        super().__init__(parts, lineup, kin.parent.mode, Gate)
        parts.journal.listeners.append(self._report)

    @property
    def main(self) -> SessionContext:
        return self._parent.main

    @property
    def folder_owner(self) -> SessionContext:
        return self if self._kin.started.isolated else self._parent.folder_owner

    @property
    def agent_id(self) -> str:
        return self._kin.started.agent_id

    @property
    def agent_name(self) -> str:
        return self._kin.started.name

    @property
    def mode(self) -> Mode:
        return self._parent.mode

    @property
    def policy(self) -> Policy:
        theirs, own = self._parent.policy, self.own_policy
        if not (self._combined and self._combined[0] is theirs and self._combined[1] is own):
            rules = (*self._kin.inherit(theirs.rules), *own.rules)
            reads_only = own.reads_only or theirs.reads_only
            self._combined = theirs, own, replace(own, rules=rules, reads_only=reads_only, clearance=theirs.clearance)
        return self._combined[2]

    @property
    def has_read_foreign_text(self) -> bool:
        """Any agent's words may reach any other, so what one has read counts for all."""
        return self.main.has_read_foreign_text

    def limit_reached(self, turns: int) -> Ending | None:
        return self.parts.limits.reached(turns, self.main.spent)

    def change_mode(self, mode: Mode) -> None:
        raise TreadleError("A subagent cannot change the permission mode.")

    async def put_to_user(self, prompt: Prompt, is_settled: Callable[[], object] = bool) -> Answer | None:
        if not self.parts.can_answer(type(prompt)):
            return None
        self.record(prompt)
        named = replace(prompt, id=f"{self.agent_id}/{prompt.id}", agent=prompt.agent or self.agent_name)
        return await self.main.put_to_user(named, is_settled)

    def _report(self, event: Event) -> None:
        main = self.main
        if self.history.has_read_foreign_text:
            main.history.has_read_foreign_text = True
        if charge := Charge.of(event):
            main.spent += main.record(Spent(charge.usage, charge.model, charge.purpose, self.agent_name)).usage
        elif isinstance(event, Warned) and not event.routine:
            main.warn_once(event.text)
        elif isinstance(event, FilesChanged):
            self._report_changes(event)
        main.parts.journal.publish(Relayed(self.agent_id, event))

    def _report_changes(self, event: FilesChanged) -> None:
        """Only a child in a worktree logs any. Those outside it are the user's to undo."""
        if outside := [one for one in event.changes if not is_within(one.path, str(self.host.root))]:
            self._parent.folder_owner.record(replace(event, changes=tuple(outside)))
