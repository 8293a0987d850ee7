"""The system prompt and the tool list: what every request starts with."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from treadle.core.context import Context
from treadle.core.events import Briefed
from treadle.core.extension import Extension
from treadle.core.messages import ToolSpec
from treadle.core.prompts import sections
from treadle.core.tool import Tool
from treadle.core.window import tokens_in

_KEPT_FOR_SMALL_MODELS = {"offset"}  # beside the required parameters; without it, a long file cannot be read


def brief(style: str, base: str | None, additions: Mapping[str, str], specs: Iterable[ToolSpec]) -> Briefed:
    """`base` replaces Treadle's own prompt. `additions` are by their source."""
    parts = {"conduct": sections(__file__)[style] if base is None else base, **additions}
    sizes = tuple((source, tokens_in(text)) for source, text in parts.items() if text)
    return Briefed(style, "\n\n".join(filter(None, parts.values())), tuple(specs), sizes)


def spec_for(tool: Tool[Any], style: str, attended: bool) -> ToolSpec:
    if style == "small":
        return _shortened(tool)
    return _with_purpose(tool) if attended and tool.purpose_parameter else tool.spec


def _shortened(tool: Tool[Any]) -> ToolSpec:
    """A built-in tool for a small model, which reads slowly and is led astray by choices."""
    schema = tool.spec.schema
    kept = {*schema["required"], *_KEPT_FOR_SMALL_MODELS}
    properties = {name: value for name, value in schema["properties"].items() if name in kept}
    return ToolSpec(tool.name, tool.description.partition(". ")[0] + ".", schema | {"properties": properties})


def _with_purpose(tool: Tool[Any]) -> ToolSpec:
    purpose = {tool.purpose_parameter: {"type": "string", "description": "Why, in a few words for the user"}}
    schema = tool.spec.schema
    return ToolSpec(tool.name, tool.description, schema | {"properties": schema["properties"] | purpose})


class LateInstructions(Extension):
    """A resumed session keeps its system prompt. What this run would have added to it arrives as a note."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._text = "\n\n".join(texts)

    async def before_request(self, context: Context) -> None:
        context.note(f"Further instructions:\n{self._text}", topic="instructions")
