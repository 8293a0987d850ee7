"""Recovers the calls that a server has failed to parse, and has sent as text in the model's own markup.

Only markup that ends the reply, outside any code, is taken for a call. Anywhere else the model is quoting it.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from treadle.core.json_values import parse_json
from treadle.core.messages import Block, Json, Reply, Text, ToolCall, ToolSpec
from treadle.providers.wires.calls import finished_call

_BAR = r"[|｜‖]{1,2}"
_DSML = rf"{_BAR} ?DSML ?{_BAR} ?"


def _token(words: str) -> str:
    return f"<{_BAR}{words.replace(' ', '[_▁]')}{_BAR}>"


_WRAPPER = rf"</?{_DSML}\w*calls>|{_token('tool calls (?:section )?(?:begin|end)')}|{_token('end of sentence')}"
_START = rf"<{_DSML}|{_token('tool calls? (?:section )?begin')}|(?m:^)[ \t]*<tool_call>|(?m:^)<function="
_CODE = r"(?ms:^[ \t]*(`{3,}|~{3,}).*?(?:^[ \t]*\1|\Z))|`[^`\n]+`"
# Each has a name, and then either JSON arguments or parameters in tags.
_FORMS = (
    rf'<{_DSML}invoke name="(?P<name>[^"]+)">(?P<tags>.*?)</{_DSML}invoke>',  # DeepSeek from V3.2
    rf"{_token('tool call begin')}\s*(?:function{_token('tool sep')}|functions\.)?(?P<name>[\w-]+)(?::\d+)?\s*"
    rf"(?:{_token('tool sep')}|{_token('tool call argument begin')}|```json)(?P<json>.*?)(?:```)?\s*"
    rf"{_token('tool call end')}",  # earlier DeepSeek, and Kimi
    r"(?:<tool_call>\s*)?<function=(?P<name>[\w-]+)>(?P<tags>.*?)</function>(?:\s*</tool_call>)?",  # Qwen Coder
    r"<tool_call>\s*(?P<name>[\w-]+)\s*(?P<tags><arg_key>.*?)?</tool_call>",  # GLM
    r"<tool_call>\s*(?P<whole>\{.*?\})\s*</tool_call>",  # Hermes, Qwen
)
_PARAMETERS = (
    rf'<{_DSML}parameter name="([^"]+)"[^>]*>(.*?)</{_DSML}parameter>',
    r"<parameter=([\w-]+)>\n?(.*?)\n?</parameter>",
    r"<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
)
_BROKEN = "Not run: you wrote this call as text, and it was not complete. Send it again as a real tool call."


def with_leaked_calls(reply: Reply, tools: Sequence[ToolSpec]) -> Reply:
    text = reply.text
    start = next((found for found in re.finditer(f"{_CODE}|(?P<start>{_START})", text) if found["start"]), None)
    if start is None:
        return reply
    calls, rest = _calls(text[start.start() :], {tool.name: tool.schema for tool in tools})
    if rest.startswith("<") or (rest and not calls and "DSML" in start[0]):
        name = re.search(r'name"?[=:] ?"([\w-]+)"|<function=([\w-]+)', rest)
        calls = [ToolCall("", name[1] or name[2] if name else "unnamed", {}, _BROKEN)]  # the others may rest on it
    elif rest or not calls:
        return reply
    kept: list[Block] = [block for block in reply.blocks if not isinstance(block, Text)]
    if before := text[: start.start()].rstrip():
        kept.append(Text(before))
    return replace(reply, blocks=(*kept, *calls))


def _calls(markup: str, schemas: dict[str, Json]) -> tuple[list[ToolCall], str]:
    """The calls at the start of the markup, and the text that follows them."""
    between = re.compile(rf"(?:\s|{_WRAPPER})*")
    forms = [re.compile(form, re.DOTALL) for form in _FORMS]
    calls: list[ToolCall] = []
    at = 0
    while True:
        if gap := between.match(markup, at):
            at = gap.end()
        found = next(filter(None, (form.match(markup, at) for form in forms)), None)
        if found is None:
            return calls, markup[at:]
        calls.append(_call(found.groupdict(""), schemas))
        at = found.end()


def _call(parts: dict[str, str], schemas: dict[str, Json]) -> ToolCall:
    if "whole" in parts:
        whole = finished_call("", "", parts["whole"])
        arguments = json.dumps(whole.input.get("arguments", whole.input.get("parameters")))
        return whole if whole.problem else finished_call("", str(whole.input.get("name", "")), arguments)
    if "json" in parts:
        return finished_call("", parts["name"], parts["json"])
    form = next((form for form in _PARAMETERS if re.search(form, parts["tags"], re.DOTALL)), _PARAMETERS[0])
    if re.sub(form, "", parts["tags"], flags=re.DOTALL).strip():
        return ToolCall("", parts["name"], {}, _BROKEN)
    kinds = schemas.get(parts["name"], {}).get("properties", {})
    return ToolCall("", parts["name"], dict(_typed(re.findall(form, parts["tags"], re.DOTALL), kinds)))


def _typed(pairs: list[tuple[str, str]], kinds: Json) -> Iterator[tuple[str, Any]]:
    """A value is decoded only where the schema wants no text."""
    for name, text in pairs:
        value: Any = text
        if kinds.get(name, {}).get("type", "string") != "string":
            with suppress(ValueError):
                value = parse_json(text, exact=True)
        yield name, value
