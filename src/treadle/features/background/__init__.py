"""Live background from the program: asked for before each request, and sent only when it has changed."""

import inspect
from collections.abc import Callable
from typing import Any

import msgspec

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.errors import describe
from treadle.core.extension import Extension
from treadle.core.prompts import sections
from treadle.core.text import escape_note_tags

_PROMPTS = sections(__file__)
_TOPIC = "background"


class Background(Extension):
    def __init__(self, supply: Callable[..., Any]) -> None:
        self._supply = supply
        try:
            parameters = inspect.signature(supply).parameters.values()
            self._takes_context = any(one.default is one.empty and one.kind < one.VAR_POSITIONAL for one in parameters)
        except ValueError:  # some built-in functions have no signature
            self._takes_context = False

    async def before_request(self, context: Context) -> None:
        arguments = [context] if self._takes_context else []
        try:
            text = _text_of(await threads.call(self._supply, *arguments))
        except Exception as error:  # the model must not go on believing what may be stale
            if context.standing_notes.get(_TOPIC) != _PROMPTS["Failed"]:
                context.warn(f"The context function failed: {describe(error)}")
            context.note(_PROMPTS["Failed"], _TOPIC)
            return
        if len(text) > (limit := min(context.output_limit, context.window.size // 2)):
            text = f"{text[:limit]}\n[Cut at {limit:,} characters.]"
        if text:
            context.note(f"{_PROMPTS['Opening']}\n{escape_note_tags(text)}", _TOPIC)
        elif _TOPIC in context.standing_notes:
            context.note(_PROMPTS["Gone"], _TOPIC)


def _text_of(value: object) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return msgspec.json.encode(value, enc_hook=str, order="deterministic").decode()
