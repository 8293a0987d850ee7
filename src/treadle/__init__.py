"""Treadle: a coding agent for any model.

from treadle import Agent

print(Agent().run_sync("What does this project do?").text)
"""

from treadle.core.version import __version__ as __version__

TYPE_CHECKING = False  # importing typing would slow `treadle --version`
if TYPE_CHECKING:
    from treadle import events
    from treadle.app.agent import Agent
    from treadle.app.code_index import CodeIndex
    from treadle.app.features.memory import open_memory
    from treadle.core.commands import Command, Job
    from treadle.core.context import PublicContext as Context
    from treadle.core.errors import ToolError, TreadleError
    from treadle.core.events import Always, Result
    from treadle.core.extension import Extension, Ruling
    from treadle.core.function_tool import tool
    from treadle.core.identity import Identity
    from treadle.core.memory import Memory, MemoryStore
    from treadle.core.messages import ToolCall, Usage
    from treadle.core.retrieval import Hit, Retriever
    from treadle.core.teams import Outcome, Task
    from treadle.core.tool import ToolOutput
    from treadle.engine.session import RunError, Session
    from treadle.workflows.api import Step, Workflow

__all__ = [
    "Agent",
    "Always",
    "CodeIndex",
    "Command",
    "Context",
    "Extension",
    "Hit",
    "Identity",
    "Job",
    "Memory",
    "MemoryStore",
    "Outcome",
    "Result",
    "Retriever",
    "Ruling",
    "RunError",
    "Session",
    "Step",
    "Task",
    "ToolCall",
    "ToolError",
    "ToolOutput",
    "TreadleError",
    "Usage",
    "Workflow",
    "events",
    "open_memory",
    "tool",
]

_HOMES = {
    "Agent": "app.agent",
    "Always": "core.events",
    "CodeIndex": "app.code_index",
    "Command": "core.commands",
    "Context": "core.context",
    "Extension": "core.extension",
    "Hit": "core.retrieval",
    "Identity": "core.identity",
    "Job": "core.commands",
    "Memory": "core.memory",
    "MemoryStore": "core.memory",
    "Outcome": "core.teams",
    "Result": "core.events",
    "Retriever": "core.retrieval",
    "Ruling": "core.extension",
    "RunError": "engine.session",
    "Session": "engine.session",
    "Step": "workflows.api",
    "Task": "core.teams",
    "ToolCall": "core.messages",
    "ToolError": "core.errors",
    "ToolOutput": "core.tool",
    "TreadleError": "core.errors",
    "Usage": "core.messages",
    "Workflow": "workflows.api",
    "open_memory": "app.features.memory",
    "tool": "core.function_tool",
}


def __getattr__(name: str) -> object:
    """Each name is imported on first use, so the command starts without loading the library."""
    from importlib import import_module

    if name == "events":
        return import_module("treadle.events")
    if name not in _HOMES:
        raise AttributeError(f"module 'treadle' has no attribute {name!r}")
    return getattr(import_module(f"treadle.{_HOMES[name]}"), "PublicContext" if name == "Context" else name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
