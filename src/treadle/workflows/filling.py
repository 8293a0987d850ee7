"""Turns a step's templates into the work that they stand for."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.app.yaml.fields import as_text
from treadle.core.text import one_line
from treadle.workflows.expressions import TemplateError
from treadle.workflows.plan import Approve, Delegate, Leaf, Route, Run, Use
from treadle.workflows.shell_quoting import fill_command
from treadle.workflows.templates import Scope, fill, fill_text

MOST_ITEMS = 10_000


def filled(action: Leaf, scope: Scope) -> Leaf:
    def name(source: str | None) -> str | None:
        return fill_text(source or "", scope).strip() or None

    match action:
        case Run(command):
            return Run(fill_command(command, scope))
        case Use(tool, arguments):
            return Use(tool, fill(arguments, scope))
        case Approve(question):
            return Approve(fill_text(question, scope))
    action = replace(action, prompt=fill_text(action.prompt, scope), model=name(action.model))
    if isinstance(action, Route):
        return action
    action = replace(action, instructions=fill_text(action.instructions, scope))
    return replace(action, expert=name(action.expert)) if isinstance(action, Delegate) else action


def items_of(for_each: Any, scope: Scope) -> list[Any]:
    items = fill(for_each, scope)
    if items is None:
        return []
    if isinstance(items, str):  # as jq prints it, or as an input with no type has it
        with suppress(msgspec.DecodeError, RecursionError):
            items = msgspec.json.decode(items, type=list)
    if not isinstance(items, list):
        advice = " For a text's lines, add `| lines`." if isinstance(items, str) else ""
        raise TemplateError(f"for_each needs a list, and got `{one_line(as_text(items), 40)}`.{advice}")
    if len(items) > MOST_ITEMS:
        raise TemplateError(f"for_each got {len(items):,} items, and takes at most {MOST_ITEMS:,}.")
    return items


def labels_of(items: list[Any]) -> Iterator[str]:
    """Each is named by its value and not its position, so that a resumed run knows it even in an edited list."""
    seen: dict[str, int] = {}
    for item in items:
        label = as_text(item)
        if not re.fullmatch(r"[\w./ @+-]{1,80}", label):
            first = next(iter(item.values()), "") if isinstance(item, dict) else label
            start = " ".join(re.findall(r"[\w./-]+", as_text(first)[:30]))
            label = f"{start}…{hashlib.sha256(ascii(label).encode()).hexdigest()[:6]}"
        seen[label] = seen.get(label, 0) + 1
        yield label if seen[label] == 1 else f"{label}~{seen[label]}"
