"""What a user's roles let them do, and what no approval of theirs can open."""

from collections.abc import Mapping
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.addresses import scope_of
from treadle.core.effects import Access, Connect, Mode, UseDatabase, WritePath
from treadle.policy.decide import Examined, Policy, Standing, decide, names_host
from treadle.policy.findings import Finding, Kind
from treadle.policy.rules import Rule, wildcard_match

ACCESSES: tuple[Access, ...] = get_args(Access)  # each includes those before it

_STRICTEST_FIRST: tuple[Mode, ...] = ("plan", "dontAsk", "default", "acceptEdits", "auto", "bypassPermissions")
# Each with the reason to give, or "" for the finding's own.
_NEVER_APPROVABLE = {
    Kind.CREDENTIALS: "It reads what is hidden from users.",
    Kind.PROTECTED: "",
    Kind.REDEFINED: "",  # to approve it would be to do so for everybody
    Kind.DESKTOP: "It uses the desktop, outside the sandbox.",
}
_ONLY_IN_THE_SANDBOX = (Kind.READ_OUTSIDE, Kind.WRITE_OUTSIDE)
_NO_SANDBOX = {
    "on": "It would run outside the sandbox.",
    "off": "The setting sandbox.enabled is false, so it would run with no sandbox.",
    "missing": "No sandbox can start here. `treadle doctor` says why.",
}


class Clearance(Struct, frozen=True, kw_only=True):
    """All of one user's roles in one project."""

    user: str
    refusal: str = ""  # why they may not use the project at all
    rules: tuple[Rule, ...] = ()
    hosts: tuple[Rule, ...] = ()  # that the operator has named, as opposed to the user in an answer
    databases: Mapping[str, Access] | None = None  # by pattern; with None, all
    modes: tuple[Mode, ...] = ()
    budget_usd: float | None = None
    daily_budget_usd: float | None = None

    @property
    def can_approve(self) -> bool:
        return any(mode not in ("plan", "dontAsk") for mode in self.modes)

    def laid_on(self, policy: Policy) -> Policy:
        """The policy with this clearance and its rules, in the place of any earlier clearance's."""
        return replace(policy, clearance=self, rules=(*(rule for rule in policy.rules if not rule.role), *self.rules))

    def nearest_mode(self, wanted: Mode) -> Mode:
        """The loosest permitted mode that is no looser than `wanted`, or else the strictest permitted one."""
        permitted = sorted(self.modes, key=_STRICTEST_FIRST.index) or ["plan"]
        stricter = _STRICTEST_FIRST[: _STRICTEST_FIRST.index(wanted) + 1]
        return next((mode for mode in reversed(permitted) if mode in stricter), permitted[0])

    def objection(self, policy: Policy, mode: Mode, call: Examined, finding: Finding) -> str:
        """Why the finding is denied, whatever the rules and the user say. Empty if there is no objection."""
        if self.refusal:
            return self.refusal
        if isinstance(use := finding.effect, UseDatabase) and not self.may_use(use):
            return f"No role of {self.user} gives {use.access} access to the database {use.name}."
        if mode != "bypassPermissions" and (why := self._breach(policy, call, finding)):
            return f"{why} A session that works for a user cannot do that, even with approval."
        return ""

    def objection_to_undo(self, policy: Policy, path: str) -> str:
        """Undo is no call and asks nobody, so only the deny rules hold, as in the mode that bypasses the rest."""
        if self.modes == ("plan",):
            return f"The roles of {self.user} allow only plan mode, which only reads."
        edit = Examined("Edit", [Finding(Kind.EDIT, effect=WritePath(path))])
        verdict = decide(policy, Standing("bypassPermissions"), edit)
        return verdict.reason if verdict.action == "deny" else ""

    def may_use(self, use: UseDatabase) -> bool:
        if self.databases is None:
            return True
        given = (access for pattern, access in self.databases.items() if wildcard_match(pattern, use.name))
        return any(ACCESSES.index(access) >= ACCESSES.index(use.access) for access in given)

    def _breach(self, policy: Policy, call: Examined, finding: Finding) -> str:
        """How the finding would get past what keeps users apart. Empty if it would not."""
        kind, effect, why = finding.kind, finding.effect, finding.reason
        if call.line and not call.sandboxed:
            return _NO_SANDBOX[policy.sandbox]
        if kind in _NEVER_APPROVABLE:
            return _NEVER_APPROVABLE[kind] or why
        if finding.is_walled_off or kind is Kind.LEAVES_SANDBOX:
            return why
        if call.line and effect not in call.effects:  # the sandbox and its proxy see to the rest
            return ""
        if kind in _ONLY_IN_THE_SANDBOX:
            return why
        if kind is Kind.NETWORK and isinstance(effect, Connect) and not (effect.fixed or names_host(policy, effect)):
            private = f"It reaches {effect.host}, a private address that the settings do not name."
            return "" if scope_of(effect.host) == "public" else private
        return ""
