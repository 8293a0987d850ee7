"""Adds rules to the user's own settings, and removes them. No such rule is ever written into a project."""

from collections.abc import Sequence
from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.core.events import Always
from treadle.core.messages import Json
from treadle.policy.rules import Action
from treadle.store.home import project_folder, treadle_home
from treadle.store.jsonfile import update_object


def settings_file(root: Path, scope: Always) -> Path:
    return (treadle_home() if scope is Always.EVERYWHERE else project_folder(root)) / "settings.json"


def change_rules(path: Path, action: Action, *, add: Sequence[str] = (), remove: Sequence[str] = ()) -> None:
    def change(stored: Json) -> Json:
        permissions = stored.get("permissions", {})
        if not isinstance(permissions, dict) or not isinstance(rules := permissions.get(action, []), list):
            raise TreadleError(f"In {path}, `permissions.{action}` is not a list.")
        kept = [rule for rule in rules if rule not in remove]
        return stored | {"permissions": permissions | {action: kept + [rule for rule in add if rule not in kept]}}

    update_object(path, change)
