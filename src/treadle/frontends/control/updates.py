"""Claude Code's updates to permissions, which go out as suggestions and come back with an approval."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Struct

from treadle.app.claude.backstage import Backstage
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError
from treadle.core.events import Always
from treadle.core.messages import Json
from treadle.frontends.control.launch import parsed
from treadle.policy.rules import Action, Anchors, parse_rule, split_rules

_SCOPES = {"localSettings": Always.PROJECT, "projectSettings": Always.PROJECT, "userSettings": Always.EVERYWHERE}


class _Rule(Struct, rename="camel"):
    tool_name: str
    rule_content: str | None = None

    def __str__(self) -> str:
        return f"{self.tool_name}({self.rule_content})" if self.rule_content else self.tool_name


class _Update(Struct):
    type: str
    rules: list[_Rule] = []
    behavior: Action | None = None
    mode: Literal[Mode, "manual"] | None = None
    destination: str = "session"


def suggestions_for(texts: Sequence[str]) -> list[Json]:
    rules = filter(None, (parse_rule(text, "allow", "", Anchors()) for text in texts))
    listed = [{"toolName": rule.tool} | ({"ruleContent": rule.pattern} if rule.pattern else {}) for rule in rules]
    if not listed:
        return []
    return [{"type": "addRules", "rules": listed, "behavior": "allow", "destination": "localSettings"}]


def apply_updates(given: list[Any], backstage: Backstage, set_mode: Callable[[Mode], None]) -> None:
    """Raises TreadleError, with no rule added, if one cannot be followed: it may be the condition of the others."""
    updates = parsed(given, list[_Update], "updatedPermissions")
    for update in updates:
        if not ((update.type == "addRules" and update.behavior) or (update.type == "setMode" and update.mode)):
            raise TreadleError(
                f"In `updatedPermissions`, Treadle supports addRules and setMode, not this {update.type}."
            )
        if broken := [text for text in map(str, update.rules) if not _is_one_rule(text)]:
            raise TreadleError(f"In `updatedPermissions`, {broken[0]!r} is not a rule like Tool(pattern).")
    for mode in (update.mode for update in updates if update.type == "setMode" and update.mode):
        set_mode("default" if mode == "manual" else mode)
    for update in updates:
        if update.type == "addRules" and update.behavior and update.rules:
            scope = _SCOPES.get(update.destination, Always.SESSION)
            backstage.add_rules(update.behavior, list(map(str, update.rules)), scope)


def _is_one_rule(text: str) -> bool:
    return split_rules([text]) == [text] and parse_rule(text, "deny", "", Anchors()) is not None
