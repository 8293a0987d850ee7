"""What a person can type after a slash."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from treadle.core.display import Display
from treadle.core.messages import ToolCall
from treadle.core.protocols import Context

Work = str | ToolCall
"""What a run starts from: a prompt, or a call that the user makes without the model."""


class Command(Struct, frozen=True):
    """`run` gets what was typed after the name. The text that it returns is shown, or if it `sends`, is a prompt."""

    name: str
    summary: str
    run: Callable[[str, Context], Awaitable[Work | Display | None]]
    usage: str = ""
    sends: bool = False
    waits: bool = False  # whether it must not overlap a run
