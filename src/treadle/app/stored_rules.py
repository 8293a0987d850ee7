"""Adds rules to the user's own settings, and removes them. No such rule is ever written into a project."""

from collections.abc import Sequence
from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.core.events import Always
from treadle.core.messages import Json
from treadle.policy.rules import ACTIONS, Action
from treadle.store.home import project_folder, treadle_home
from treadle.store.jsonfile import read_object, update_object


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


def remove_rule(root: Path, rule: str) -> list[Path]:
    """Returns the files that held it."""
    paths = [settings_file(root, scope) for scope in (Always.PROJECT, Always.EVERYWHERE)]
    found = [
        (path, action)
        for path in paths
        for action in ACTIONS
        if rule in read_object(path).get("permissions", {}).get(action, ())
    ]
    if not found:
        raise TreadleError(
            f"{rule} is not in {paths[0]} or {paths[1]}. `treadle permissions` shows where each rule is."
        )
    for path, action in found:
        change_rules(path, action, remove=[rule])
    return list(dict.fromkeys(path for path, _ in found))
