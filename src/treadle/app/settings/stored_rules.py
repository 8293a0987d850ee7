"""Changes the user's own settings, and the rules among them. Nothing is ever written into a project."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from treadle.app.settings.rules import doubt_about
from treadle.core.errors import TreadleError
from treadle.core.events import Always
from treadle.core.messages import Json
from treadle.policy.rules import ACTIONS, REGISTRIES_SOURCE, Anchors, Rule, parse_rule
from treadle.policy.rules import Action as Action
from treadle.store.home import project_folder, treadle_home
from treadle.store.jsonfile import read_object, update_object


class StoredRule(NamedTuple):
    text: str
    action: Action
    path: Path
    is_projects: bool


BINDS_OTHERS = "A stored answer would hold for other users too."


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


def stored_rules(root: Path) -> list[StoredRule]:
    files = {scope: settings_file(root, scope) for scope in (Always.PROJECT, Always.EVERYWHERE)}
    return [
        StoredRule(text, action, path, scope is Always.PROJECT)
        for scope, path in files.items()
        for action in ACTIONS
        for text in read_object(path).get("permissions", {}).get(action, ())
    ]


def add_rule(root: Path, scope: Always, action: Action, text: str) -> tuple[Path, str]:
    """Returns its file, and any reason why it may match nothing."""
    if not (rule := parse_rule(text, action, "", Anchors())):
        raise TreadleError(f"{text} is not a rule like Tool or Tool(pattern).")
    change_rules(path := settings_file(root, scope), action, add=[text])
    return path, doubt_about(rule)


def users_rules(rules: Sequence[Rule]) -> list[Rule]:
    """Without those that Treadle brings, and with the strictest first."""
    return sorted(
        (rule for rule in rules if rule.source != REGISTRIES_SOURCE), key=lambda rule: ACTIONS.index(rule.action)
    )


def store_setting(key: str, value: object, path: Path | None = None) -> Path:
    """For every project, unless the file is given. A dot in the key leads into a section."""

    def with_value(stored: Json, key: str) -> Json:
        first, _, rest = key.partition(".")
        return stored | {first: with_value(stored.get(first, {}), rest) if rest else value}

    update_object(path := path or treadle_home() / "settings.json", lambda stored: with_value(stored, key))
    return path
