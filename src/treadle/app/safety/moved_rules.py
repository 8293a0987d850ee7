"""A project's rules, as they hold in a copy of its files."""

from collections.abc import Iterable

from msgspec.structs import replace

from treadle.core.effects import is_within
from treadle.policy.rules import Rule, escaped

_FILE_TOOLS = ("Read", "Edit", "Write", "Glob", "Grep", "NotebookEdit", "apply_patch")


def moved_rules(rules: Iterable[Rule], original: str, copy: str) -> tuple[Rule, ...]:
    """A rule about the files holds for their copies. A ban also goes on holding for the originals."""
    top, moved = escaped(original), []
    for rule in rules:
        if rule.pattern and rule.tool in _FILE_TOOLS and is_within(glob := rule.anchored(), top):
            anchors = replace(rule.anchors, project=copy + rule.anchors.project.removeprefix(original))
            moved.append(replace(rule, pattern=f"/{escaped(copy)}{glob.removeprefix(top)}", anchors=anchors))
            if not rule.restricts:
                continue
        moved.append(rule)
    return tuple(moved)
