"""The permission rules in the layers of settings."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from treadle.app.settings.keys import Role
from treadle.app.settings.layers import (
    Layer,
    section_of,
)
from treadle.core.errors import TreadleError
from treadle.core.spelling import Trail
from treadle.core.text import suggestion
from treadle.policy.rules import ACTIONS, Action, Anchors, Rule, escaped, parse_rule

_WITH_PATTERNS = ("Bash", "Read", "Edit", "Write", "Grep", "Glob", "Skill")
# Lists that are rules by another name: their place, action and form.
_RULE_LISTS: tuple[tuple[str, Action, str], ...] = (
    ("sandbox.filesystem.denyRead", "deny", "Read({path})"),
    ("sandbox.filesystem.denyWrite", "deny", "Edit({path})"),
    ("sandbox.network.deniedDomains", "deny", "WebFetch(domain:{text})"),
    ("sandbox.network.allowedDomains", "allow", "WebFetch(domain:{text})"),
)


def rules_in(layers: Sequence[Layer], root: Path, warnings: list[str]) -> tuple[Rule, ...]:
    rules = []
    for layer in layers:
        project = layer.base if layer.from_project else root
        anchors = Anchors(str(project), str(Path.home().resolve()), str(layer.base.resolve()))
        for trail, action, text in _rule_texts(layer):
            if isinstance(text, str) and (rule := parse_rule(text, action, layer.source, anchors)):
                rules += [rule, *behind_links(rule)]
                if doubt := doubt_about(rule):
                    warnings.append(f"In {layer.where(trail)}, {doubt}")
            else:
                warnings.append(f"In {layer.where(trail)}, {text!r} is not a rule like Tool(pattern), and is ignored.")
    return tuple(rules)


def rules_of_role(name: str, role: Role, root: Path) -> Iterator[Rule]:
    """Raises TreadleError for one that is no rule, since to pass over a ban would go unnoticed."""
    anchors = Anchors(str(root), str(Path.home().resolve()), str(root))
    for action in ACTIONS:
        for text in getattr(role, action):
            if not (rule := parse_rule(text, action, f"the role {name}", anchors)):
                raise TreadleError(f"In the role {name}, {text!r} is not a rule like Tool(pattern).")
            yield (rule := msgspec.structs.replace(rule, role=name))
            yield from behind_links(rule)


def behind_links(rule: Rule) -> Iterator[Rule]:
    """Calls are judged by their real paths, so a rule about a link must cover its target."""
    if rule.restricts and rule.pattern and rule.tool in ("Read", "Edit", "Write", "NotebookEdit"):
        fixed = rule.fixed_start()
        if fixed and (real := os.path.realpath(fixed)) != fixed:
            yield msgspec.structs.replace(rule, pattern=f"/{escaped(real)}{rule.anchored()[len(escaped(fixed)) :]}")


def _rule_texts(layer: Layer) -> Iterator[tuple[Trail, Action, Any]]:
    for action in ACTIONS:
        for number, text in enumerate(section_of(layer.values, f"permissions.{action}")):
            yield ("permissions", action, number), action, text
    for place, action, form in _RULE_LISTS:
        for number, text in enumerate(section_of(layer.values, place)):  # in these lists, /x starts at the root
            yield (*place.split("."), number), action, form.format(text=text, path=re.sub("^/+", "//", text))


def doubt_about(rule: Rule) -> str:
    """Why the rule may match nothing, which for a deny rule would go unnoticed."""
    if rule.tool == "WebFetch" and rule.pattern:
        is_sound = re.fullmatch(r"[^/\s]+", rule.domain)
        return "" if is_sound else f"{rule} matches nothing. Write it like WebFetch(domain:example.com)."
    if rule.allows_any_server:
        return f"{rule} allows nothing. Name one server, like mcp__github."
    if rule.tool == "WebSearch" and rule.pattern:
        return f"{rule} cannot limit what is searched for. Write just WebSearch."
    if rule.pattern and rule.tool.title() not in _WITH_PATTERNS and (hint := suggestion(rule.tool, _WITH_PATTERNS)):
        return f"{rule} may name no tool.{hint}"
    return ""
