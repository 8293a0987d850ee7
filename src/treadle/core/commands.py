"""What a person can type after a slash."""

import re
from collections.abc import Awaitable, Callable

from msgspec import Struct

from treadle.core.context import Context
from treadle.core.display import Display
from treadle.core.messages import ToolCall


class Job(Struct, frozen=True):
    """A program that takes the model's place for one run. What it returns is the answer."""

    title: str
    run: Callable[[Context], Awaitable[str]]


Work = str | ToolCall | Job
"""What a run starts from: a prompt, a call that the user makes without the model, or a job."""


class Command(Struct, frozen=True):
    """`run` gets what was typed after the name. The text that it returns is shown, or if it `sends`, is a prompt."""

    name: str
    summary: str
    run: Callable[[str, Context], Awaitable[Work | Display | None]]
    usage: str = ""
    sends: bool = False
    waits: bool = False  # whether it must not overlap a run


class PromptCommand(Command, frozen=True, kw_only=True):
    """A command that can also give its whole prompt, for another program's model."""

    text_for: Callable[[str, Context], Awaitable[str]]
    parameters: tuple[str, ...] = ()  # the names of the words that it takes, if they have names


def command_typed(text: str) -> tuple[str, str]:
    """The name, if there is one, and the arguments. A path such as /usr/bin is no command."""
    match = re.match(r"(?s)(?:(!)|/([\w:.-]+)(?:\s|$))(.*)", text)
    return (match[1] or match[2], match[3].strip()) if match else ("", "")
