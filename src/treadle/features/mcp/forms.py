"""Puts a server's form to the user a field at a time, or asks whether to open its page."""

import math
import re
import threading
import webbrowser
from collections.abc import Callable
from typing import Any

from treadle.core.context import Context
from treadle.core.messages import Json
from treadle.core.text import fenced, one_line

MOST_FIELDS = 50

_MOST_TRIES = 3
_SKIP = "(leave it empty)"
_TRUTHS = {"Yes": True, "No": False}
_OTHER_TRUTHS = {"y": True, "true": True, "是": True, "n": False, "false": False, "否": False}
_LEFT_EMPTY = object()


async def fill_in(
    server: str, message: str, schema: Json, context: Context, translate: Callable[[str], str] = str
) -> Json | None:
    """The answer in the protocol's terms, or None if the user gave up."""
    fields = schema.get("properties") or {}
    question = f"Answer the MCP server {server}?" if fields else f"Agree to what the MCP server {server} asks?"
    if len(fields) > MOST_FIELDS or not (consent := await _consent(question, message, context)):
        return None
    if consent != "Yes":
        return {"action": "decline"}
    content = {}
    for name, field in fields.items():
        title, is_required = f"{server}: {field.get('title') or name}", name in schema.get("required", ())
        value = await _value_of(title, field, is_required, context, translate)
        if value is None:
            return None
        if value is not _LEFT_EMPTY:
            content[name] = value
    return {"action": "accept", "content": content}


async def open_page(server: str, message: str, address: str, context: Context) -> Json | None:
    if not re.match(r"(?i)https?://", address):
        return {"action": "decline"}
    consent = await _consent(f"Open this page for the MCP server {server}?", f"{message}\n\n{address}", context)
    if consent != "Yes":
        return {"action": "decline"} if consent else None
    open_in_browser(address)
    return {"action": "accept"}


def open_in_browser(address: str) -> None:
    threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()  # some browsers never return


def quoted(text: str) -> str:
    """As Markdown that shows every character, so that no link can hide where it leads."""
    return fenced(text)


async def _consent(question: str, about: str, context: Context) -> str | None:
    return await context.ask(question, list(_TRUTHS), about=quoted(about), own=True)


async def _value_of(
    title: str, field: Json, is_required: bool, context: Context, translate: Callable[[str], str]
) -> Any:
    from jsonschema import Draft202012Validator, FormatChecker
    from referencing import Registry

    choices, is_list = _choices(field), field.get("type") == "array"
    offered = dict(choices)
    if (default := field.get("default")) is not None:
        labels = [_label(one, choices) for one in (default if isinstance(default, list) else [default])]
        offered = {"; ".join(labels) or _SKIP: default} | choices
    elif not is_required:
        offered = {_SKIP: _LEFT_EMPTY} | choices
    labels_shown = {translate(one) if one == _SKIP or one in _TRUTHS else one: one for one in offered}
    validator = Draft202012Validator(field, format_checker=FormatChecker(), registry=Registry())
    question, fault = one_line(" - ".join(filter(None, (title, field.get("description")))), 300), ""
    for _ in range(_MOST_TRIES):
        if (answer := await context.ask(question + fault, list(labels_shown), multiple=is_list)) is None:
            return None
        answer = "; ".join(labels_shown.get(one, one) for one in answer.split("; "))
        if (value := _meaning(answer, field, offered)) is _LEFT_EMPTY:
            return value
        if not (error := next(validator.iter_errors(value), None)):
            return value
        fault = f" ({one_line(error.message)})"
    return None


def _choices(field: Json) -> dict[str, Any]:
    """Values by their labels, in any of the protocol's five ways to list them."""
    if field.get("type") == "boolean":
        return dict(_TRUTHS)
    field = field.get("items") or field
    if titled := field.get("oneOf") or field.get("anyOf"):
        return {str(one.get("title") or one.get("const")): one.get("const") for one in titled}
    values = field.get("enum") or []
    return dict(zip(map(str, field.get("enumNames") or values), values, strict=False))


def _label(value: Any, choices: dict[str, Any]) -> str:
    return next((label for label, choice in choices.items() if choice == value), str(value))


def _meaning(answer: str, field: Json, offered: dict[str, Any]) -> Any:
    """What cannot be read stays text, and the validator says what is wrong with it."""
    if field.get("type") == "array" and offered.get(answer) is not _LEFT_EMPTY:
        picks = [offered.get(label, label) for label in answer.split("; ") if label != _SKIP]
        return list(dict.fromkeys(one for pick in picks for one in (pick if isinstance(pick, list) else [pick])))
    if answer in offered:
        return offered[answer]
    if field.get("type") == "boolean":
        return _TRUTHS.get(answer.strip().title(), _OTHER_TRUTHS.get(answer.strip().lower(), answer))
    if field.get("type") in ("integer", "number"):
        for kind in (int, float):
            try:
                return kind(answer) if math.isfinite(kind(answer)) else answer
            except (ValueError, OverflowError):
                continue
    return answer
