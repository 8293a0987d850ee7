"""What a tool is: a typed input, the effects it would have, and the work."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from msgspec import Meta, Struct

from treadle.core import schema
from treadle.core.context import Context
from treadle.core.display import Display
from treadle.core.effects import Effect, Unknown
from treadle.core.errors import Fault
from treadle.core.media import Media
from treadle.core.messages import Json, ToolSpec
from treadle.core.text import one_line

Input = TypeVar("Input", bound=Struct)

UNLISTED = Meta(extra_json_schema={schema.UNLISTED_MARK: True})
"""Marks a parameter that is accepted but not worth its bytes in every request."""


def about(description: str, **limits: Any) -> Meta:
    """Describe a parameter: `Annotated[int, about("First line", ge=0)]`."""
    return Meta(description=description, **limits)


class ToolOutput(Struct, frozen=True):
    """`text` and `media` are for the model, and `display` for people. `state` is merged into `Context.state`."""

    text: str
    is_error: bool = False
    display: Display | None = None
    state: Json | None = None
    media: tuple[Media, ...] = ()
    foreign: bool = False  # whether this output is somebody else's text, though not all of the tool's are
    fault: Fault = ""


class Tool(ABC, Generic[Input]):
    """Only the gate calls `run`."""

    name: str
    description: str
    input_type: type[Input]
    deferred = False
    """Whether the tool stays out of the request until the model looks for it."""
    foreign = False
    """Whether its output is somebody else's text, such as a web page."""
    runs_alone = False
    """Whether later calls wait for this tool whatever its effects, as they must if it changes the mode."""
    purpose_parameter = ""
    """An argument in which the model can say why it calls. It is listed only when somebody is there to read it."""

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, schema.advertised(self.input_type))

    def parse(self, arguments: Json) -> Input:
        return schema.parse(arguments, self.input_type, self.name)

    def effects(self, args: Input, context: Context) -> Sequence[Effect]:
        return [Unknown()]

    def subject(self, args: Input) -> str:
        """What the call is about, for one line on a screen. By default, the first text argument."""
        values = (getattr(args, name) for name in args.__struct_fields__)
        return next((value for value in values if isinstance(value, str)), "")

    def purpose(self, arguments: Json) -> str:
        return one_line(str(arguments.get(self.purpose_parameter) or ""), 200)

    async def preview(self, args: Input, context: Context) -> Display | None:
        """What the call would change, for someone who is asked to approve it."""
        return None

    @abstractmethod
    async def run(self, args: Input, context: Context) -> ToolOutput: ...
