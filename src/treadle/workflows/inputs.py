"""Matches the values that a run is given to the inputs that its workflow declares."""

from collections.abc import Mapping
from typing import Any

import msgspec

from treadle.app.yaml.fields import as_text
from treadle.core.errors import TreadleError
from treadle.core.text import one_line, suggestion
from treadle.workflows.plan import Input, Plan

_TYPES: dict[str, tuple[Any, str]] = {
    "integer": (int, "a whole number"),
    "number": (int | float, "a number"),
    "boolean": (bool, "true or false"),
    "array": (list, 'a JSON list, such as ["a", "b"]'),
    "object": (dict, "a JSON object"),
}


def bind(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    if fault := mismatch(plan, given):
        raise TreadleError(fault)
    return {one.name: typed(one, given[one.name]) if one.name in given else one.default for one in plan.inputs}


def mismatch(plan: Plan, given: Mapping[str, Any]) -> str:
    names = [one.name for one in plan.inputs]
    if unknown := next((name for name in given if name not in names), None):
        hint = suggestion(unknown, names) or f" It takes {', '.join(names) or 'none'}."
        return f"{plan.name} has no input {unknown}.{hint}"
    if missing := [one for one in plan.inputs if one.required and one.name not in given]:
        listed = ", ".join(f"{one.name} ({one.description})" if one.description else one.name for one in missing)
        return f"{plan.name} needs the {'inputs' if len(missing) > 1 else 'input'} {listed}."
    return ""


def typed(wanted: Input, value: Any) -> Any:
    """Text, as a command line gives it, is read as JSON where another type is wanted."""
    if wanted.type is None or (value is None and not wanted.required):
        return value
    if wanted.type == "string":
        return as_text(value)
    kind, words = _TYPES[wanted.type]
    try:
        return msgspec.json.decode(value, type=kind) if isinstance(value, str) else msgspec.convert(value, kind)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise TreadleError(f"The input {wanted.name} must be {words}, not `{one_line(as_text(value), 40)}`.") from None
