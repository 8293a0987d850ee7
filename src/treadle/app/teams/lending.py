"""What a subagent uses of the main agent's extensions, and which tools its role leaves it."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from treadle.core.context import Context
from treadle.core.extension import Extension, Ruling, Supplier
from treadle.core.messages import ToolCall
from treadle.core.tool import Tool, ToolOutput

# A role that has the first has the others too.
_BRINGS = {
    "edit": ("apply_patch",),
    "multiedit": ("Edit", "apply_patch"),
    "task": ("Agent",),
}
_SERVES = {
    "TaskOutput": "Bash",
    "TaskStop": "Bash",
    "SendMessage": "Agent",
    "AgentOutput": "Agent",
    "AgentStop": "Agent",
}


class Lent(Extension):
    """Its tools and guards hold for the child. Its events, its last word and its end stay the main agent's."""

    def __init__(self, extension: Extension, speaks: bool) -> None:
        self._speaks = speaks
        self._extension, self.tools, self.instructions = extension, extension.tools, extension.instructions

    async def before_request(self, context: Context) -> None:
        if self._speaks:
            await self._extension.before_request(context)

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        return await self._extension.before_tool(call, context)

    async def rule_on(self, call: ToolCall, question: str, context: Context) -> Ruling | None:
        return await self._extension.rule_on(call, question, context)

    async def after_tool(self, call: ToolCall, output: ToolOutput, context: Context) -> ToolOutput:
        return await self._extension.after_tool(call, output, context)


class _LentSupplier(Lent, Supplier):
    _extension: Supplier

    def supplied_tools(self) -> Iterable[str]:
        return self._extension.supplied_tools()

    def tool_named(self, name: str) -> Tool[Any] | None:
        return self._extension.tool_named(name)


def lent(extensions: Iterable[Extension], *, speaks: bool = True) -> list[Extension]:
    """Unless it `speaks`, it tells the child nothing of tools that the child's role leaves out."""
    return [(_LentSupplier if isinstance(one, Supplier) else Lent)(one, speaks) for one in extensions]


def role_filter(tools: Sequence[str] | None, disallowed: Sequence[str]) -> Callable[[str], bool]:
    """Only a name counts in `tools`. In `disallowed`, an entry with a pattern is a rule, and no matter for this."""
    wanted = _with_kin([] if tools is None else (entry.partition("(")[0] for entry in tools))
    unwanted = _with_kin(entry for entry in disallowed if "(" not in entry)

    def permits(name: str) -> bool:
        if name == "ToolSearch" and any(one.startswith("mcp__") for one in wanted):
            return True
        names = (name, _SERVES.get(name, name))
        return (tools is None or _names_any(wanted, names)) and not _names_any(unwanted, names)

    return permits


def _with_kin(names: Iterable[str]) -> list[str]:
    return [one for name in names for one in (name, *_BRINGS.get(name.lower(), ()))]


def _names_any(patterns: Sequence[str], names: Sequence[str]) -> bool:
    forms = (form.lower() for pattern in patterns for form in (pattern, f"{pattern}__*"))
    return any(fnmatchcase(name.lower(), form) for form in forms for name in names)
