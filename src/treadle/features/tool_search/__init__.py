"""ToolSearch: rarely used tools cost no bytes until the model looks for them.

A definition arrives as a tool result, because changing the request's tool list would break the cache.
"""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.effects import Effect
from treadle.core.errors import ToolError
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall, ToolSpec
from treadle.core.prompts import sections
from treadle.core.text import fair_share
from treadle.core.tool import UNLISTED, Tool, ToolOutput, about

_PROMPTS = sections(__file__)
_SELECT = "select:"
_MOST_NAMED = 60
# Advertised as text, since some providers refuse an object with no listed properties.
_AS_TEXT = Meta(description="JSON arguments, to run the selected tool", extra_json_schema={"type": "string"})


class SearchInput(Struct):
    query: Annotated[str, about("select:NAME, or keywords")]
    input: Annotated[Any, _AS_TEXT] = ""
    max_results: Annotated[int, UNLISTED] = 5


class ToolSearch(Tool[SearchInput]):
    name = "ToolSearch"
    description = _PROMPTS[name]
    input_type = SearchInput

    def effects(self, args: SearchInput, context: Context) -> Sequence[Effect]:
        return []

    async def run(self, args: SearchInput, context: Context) -> ToolOutput:
        specs = context.unlisted_tools()
        if args.query.startswith(_SELECT):
            names = re.split(r"[\s,]+", args.query.removeprefix(_SELECT))
            found = [spec for spec in specs if spec.name in names]
        else:
            words = re.findall(r"[a-z0-9]+|\w\w?", args.query.lower())
            found = sorted((spec for spec in specs if _score(spec, words)), key=lambda spec: -_score(spec, words))
            found = found[: max(args.max_results, 1)]
        if not found:
            others = _some(context.unlisted_names()) or "none"
            raise ToolError(f"No match. A tool in your list needs no loading. The others: {others}.")
        definitions = (f"{s.name}: {s.description}\nInput: {json.dumps(s.schema, ensure_ascii=False)}" for s in found)
        return ToolOutput(
            "\n\n".join([*definitions, _PROMPTS["How to call"]]), display=Summary(_some([spec.name for spec in found]))
        )


class DeferredTools(Extension):
    def __init__(self) -> None:
        self.tools = [ToolSearch()]

    async def before_request(self, context: Context) -> None:
        if names := context.unlisted_names():
            context.note(f"ToolSearch can load these tools: {_some(names)}.", topic="unlisted tools")

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        """Some servers let a model name only the tools in the request. It can call the others through this one."""
        query, arguments = str(call.input.get("query")), call.input.get("input")
        if call.name != ToolSearch.name or not query.startswith(_SELECT) or arguments in (None, ""):
            return call
        try:
            arguments = dict(json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments)
        except (ValueError, TypeError):
            raise ToolError("input must be one JSON object, holding the tool's arguments.", fault="bad_call") from None
        return ToolCall(call.id, query.removeprefix(_SELECT).strip(), arguments)


def _score(spec: ToolSpec, words: list[str]) -> int:
    """A word in the name counts three times as much as one in the description."""
    return sum(3 * (word in spec.name.lower()) + (word in spec.description.lower()) for word in words)


def _some(names: Sequence[str]) -> str:
    """A server with hundreds of tools must not crowd out the others."""
    by_server: dict[str, list[str]] = {}
    for name in names:
        by_server.setdefault(name.rpartition("__")[0], []).append(name)
    share = max(fair_share(map(len, by_server.values()), _MOST_NAMED), 1)
    named = [name for group in by_server.values() for name in group[:share]][:_MOST_NAMED]
    return ", ".join(named) + (f" and {len(names) - len(named)} more" if len(names) > len(named) else "")
