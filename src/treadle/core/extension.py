"""The one way to add to Treadle, for built-in features and users alike."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.events import Checked, LoggedEvent
from treadle.core.messages import ToolCall
from treadle.core.tool import Tool, ToolOutput


class Ruling(NamedTuple):
    """An extension's word on one call. To allow it counts as a rule that names only the tool would."""

    action: Literal["allow", "ask", "deny"]
    reason: str


class Extension:
    """Tools, commands, prompt text and hooks. Override what you need."""

    tools: Sequence[Tool[Any] | Callable[..., Any]] = ()
    commands: Sequence[Command] = ()
    instructions: str = ""
    """Joins the system prompt. What changes during a session belongs in `context.note`."""

    async def before_prompt(self, text: str, context: Context) -> None:
        """Raise TreadleError to refuse the user's message, which then reaches neither the model nor the log."""

    async def before_request(self, context: Context) -> None:
        """Runs before each request to the model: the place to add a note, or to stop the run."""

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        """Return the call, or a changed one, which is checked afresh. Raise ToolError to refuse it."""
        return call

    async def rule_on(self, call: ToolCall, question: str, context: Context) -> Ruling | None:
        """`question` is why the call would need approval, or empty if it would run. A denied call never gets here."""
        return None

    async def after_tool(self, call: ToolCall, output: ToolOutput, context: Context) -> ToolOutput:
        """Return what the model should be told."""
        return output

    async def before_finish(self, context: Context) -> None:
        """Runs when the model thinks that it is done. A note sends it back to work."""

    def on_event(self, event: LoggedEvent) -> None:
        """Sees each event once it is in the log."""

    async def close(self) -> None:
        """Runs when a session ends."""


def overriding(method: str, extensions: Sequence[Extension]) -> list[Extension]:
    """The extensions that have their own version of this hook."""
    inherited = getattr(Extension, method)
    return [one for one in extensions if getattr(getattr(one, method), "__func__", None) is not inherited]


class Guide(Extension):
    """Tells a front end what can be typed, and what a change touches."""

    def command_named(self, name: str) -> Command | None:
        """A command that `commands` has under a longer name, or may have by the time it runs."""
        return None

    async def mentionable(self, context: Context) -> Sequence[str]:
        """Names to offer after an @."""
        return ()

    async def dependents(self, path: str, context: Context) -> Sequence[str]:
        """The files that rely on one that has changed. It must be quick, and may give up."""
        return ()


def command_named(name: str, extensions: Sequence[Extension]) -> Command | None:
    """One of their commands, perhaps by a short name, or one that a server which is still starting may bring."""
    listed = {command.name: command for extension in extensions for command in extension.commands}
    expected = (one.command_named(name) for one in extensions if isinstance(one, Guide))
    return listed.get(name) or next(filter(None, expected), None)


class Supplier(Guide):
    """Has tools and commands that come and go. A request's tool list is fixed, so the model loads such tools."""

    def supplied_tools(self) -> Iterable[str]:
        return ()

    def tool_named(self, name: str) -> Tool[Any] | None:
        """A tool that is supplied, or that may be by the time it is called."""
        return None

    def sources(self) -> dict[str, str]:
        """The state of each place that they come from."""
        return {}


class Checker(Extension):
    """Has a word on the work that a prompt led to, however the run ends."""

    async def last_word(self, context: Context) -> Sequence[Checked]:
        """For `Result.checks`. The run is over, so it can make no call."""
        return ()


class Briefer(Extension):
    """Adds to the system prompt when a session begins. Unlike with `instructions`, a resume sends none of it again."""

    def briefing(self, style: str, window: int) -> dict[str, str]:
        """Texts, by their source. `style` is "small" for a model that should be told little."""
        return {}
