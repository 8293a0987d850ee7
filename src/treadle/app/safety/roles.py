"""Which of the settings' roles hold for an identity, and what they come to together."""

import os
from collections.abc import Collection
from pathlib import Path

from treadle.app.settings import Loaded
from treadle.app.settings.keys import Role, Settings
from treadle.app.settings.layers import stored_layers
from treadle.app.settings.rules import rules_of_role
from treadle.core.effects import MODES, Mode
from treadle.core.errors import TreadleError
from treadle.core.identity import Identity
from treadle.policy.clearance import ACCESSES, Clearance
from treadle.policy.rules import wildcard_match

EVERYBODY = "*"
_USUAL_MODES: tuple[Mode, ...] = tuple(mode for mode in MODES if mode != "bypassPermissions")


def may_use(settings: Settings, identity: Identity, name: str, folder: Path) -> bool:
    """Whether one of the user's roles lists the project, by its name or its folder."""
    return not settings.roles or any(_lists(role, name, folder) for role in _roles_of(settings, identity).values())


def modes_for(settings: Settings, identity: Identity, name: str = "", folder: Path | None = None) -> tuple[Mode, ...]:
    """The permission modes that the user may choose: in this project, or with no `folder`, in some project."""
    roles = _roles_in(settings, identity, name, folder) if folder else _roles_of(settings, identity)
    if not (lists := [role.modes for role in roles.values() if role.modes]):
        return _USUAL_MODES if roles or not settings.roles else ()
    return tuple(mode for mode in MODES if any(mode in modes for modes in lists))


def clearance_for(loaded: Loaded, name: str, folder: Path, identity: Identity) -> Clearance:
    """Each role adds to what the user may have, and a deny rule of any of them wins."""
    settings, user = loaded.settings, identity.user
    if not may_use(settings, identity, name, folder):
        return Clearance(user=user, refusal=f"No role of {user} has {name or folder} among its projects.")
    roles = _roles_in(settings, identity, name, folder)
    rules = tuple(rule for key, role in roles.items() for rule in rules_of_role(key, role, folder))
    given = (entry for role in roles.values() for entry in role.databases.items())
    return Clearance(
        user=user,
        rules=rules,
        hosts=tuple(rule for rule in (*loaded.rules, *rules) if rule.names_a_host and not rule.restricts),
        databases=dict(sorted(given, key=lambda entry: ACCESSES.index(entry[1]))) if settings.roles else None,
        modes=modes_for(settings, identity, name, folder),
        budget_usd=max(filter(None, (role.max_budget_usd for role in roles.values())), default=None),
        daily_budget_usd=max(filter(None, (role.max_daily_budget_usd for role in roles.values())), default=None),
    )


def check_roles_hold(settings: Settings, root: Path, projects: Collection[Path]) -> None:
    """For a server in `root`, which would otherwise let users do all that those roles forbid."""
    for layer in stored_layers(root):
        if layer.values.get("roles") and layer.base == root:
            is_lost = not settings.roles if layer.from_project else any(one != root for one in projects)
            if is_lost:
                advice = "Put them in your own settings.json, or in a file that --settings names."
                raise TreadleError(f"The roles in {layer.source} would not hold in the served projects. {advice}")


def _roles_of(settings: Settings, identity: Identity) -> dict[str, Role]:
    return {name: role for name, role in settings.roles.items() if name == EVERYBODY or name in identity.roles}


def _roles_in(settings: Settings, identity: Identity, name: str, folder: Path) -> dict[str, Role]:
    """A role that lists projects holds only there. One that lists none holds wherever another lets the user in."""
    if not may_use(settings, identity, name, folder):
        return {}
    roles = _roles_of(settings, identity)
    return {key: role for key, role in roles.items() if not role.projects or _lists(role, name, folder)}


def _lists(role: Role, name: str, folder: Path) -> bool:
    def matches(pattern: str) -> bool:
        if pattern.startswith(("/", "~")):
            return wildcard_match(os.path.realpath(os.path.expanduser(pattern)), os.path.realpath(folder))
        return wildcard_match(pattern, name)

    return any(map(matches, role.projects))
