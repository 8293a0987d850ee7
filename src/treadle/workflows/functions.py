"""The Python functions that a workflow's steps name."""

from collections.abc import Callable, Sequence
from typing import Any

from treadle.core.context import Context
from treadle.core.effects import Effect
from treadle.core.errors import ToolError, TreadleError
from treadle.core.function_tool import FunctionTool
from treadle.core.messages import Json, is_users
from treadle.core.tool import Tool, ToolOutput


class Functions:
    def __init__(self) -> None:
        self._tools: dict[str, Tool[Any]] = {}
        self._for_agents: set[str] = set()

    def add(self, function: Callable[..., Any] | Tool[Any], *, for_agents: bool) -> str:
        tool = function if isinstance(function, Tool) else FunctionTool(function)
        if not is_same(self._tools.setdefault(tool.name, tool), tool):
            raise TreadleError(f"Two tools are named {tool.name}. Rename one.")
        if for_agents:
            self._for_agents.add(tool.name)
        return tool.name

    def adopt(self, other: "Functions") -> None:
        for name, tool in other._tools.items():
            self.add(tool, for_agents=name in other._for_agents)

    def tools(self) -> list[Tool[Any]]:
        return [tool if name in self._for_agents else _ForSteps(tool) for name, tool in self._tools.items()]


def is_same(one: object, other: object) -> bool:
    def function_of(tool: object) -> object:
        tool = tool.inner if isinstance(tool, _ForSteps) else tool
        return tool.__wrapped__ if isinstance(tool, FunctionTool) else tool  # type: ignore[attr-defined]

    return function_of(one) == function_of(other)


class _ForSteps(Tool[Any]):
    """A tool that only steps can call. An agent could otherwise deploy before the step that approves it."""

    deferred = True

    def __init__(self, inner: Tool[Any]) -> None:
        self.inner = inner
        self.name = inner.name
        self.input_type = inner.input_type
        self.foreign = inner.foreign
        self.description = "Only the workflow can call this."

    def parse(self, arguments: Json) -> Any:
        return self.inner.parse(arguments)

    def effects(self, args: Any, context: Context) -> Sequence[Effect]:
        return self.inner.effects(args, context)

    async def run(self, args: Any, context: Context) -> ToolOutput:
        if not is_users(context.grant.call_id):
            raise ToolError(self.description)
        return await self.inner.run(args, context)
