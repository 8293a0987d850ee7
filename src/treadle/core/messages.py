"""A conversation, in a form that belongs to no provider."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.media import PICTURE_TOKENS, Kind, kind_of

Json = dict[str, Any]

USERS_CALL = "user:"


def is_users(call_id: str) -> bool:
    """Whether the user made the call, or mentioned what it reads. The model gets its result as a note."""
    return call_id.startswith(USERS_CALL)


class Tagged(Struct, frozen=True, tag=True, omit_defaults=True):
    """An immutable value that is stored under its class name. Renaming one changes the log format."""


class Citation(Struct, frozen=True, omit_defaults=True):
    """Where the model says that it has a statement from."""

    title: str
    place: str  # an address, or such as "page 3"
    quote: str = ""


def sources_in(citations: Iterable[Citation]) -> list[str]:
    """A line for each place, however often it is quoted."""
    lines = (" ".join(", ".join(filter(None, (one.title, one.place))).split()) for one in citations)
    return [line for line in dict.fromkeys(lines) if line]


class Text(Tagged, frozen=True):
    text: str
    citations: tuple[Citation, ...] = ()
    extra: Json | None = None  # the provider's own fields


class Thinking(Tagged, frozen=True):
    """Reasoning. It goes back, unchanged, only to the model that wrote it."""

    text: str
    signature: str = ""


class Opaque(Tagged, frozen=True):
    """A block that only its provider understands, kept for replay."""

    data: Json


class ToolCall(Tagged, frozen=True):
    """A call that the model asks for. One with a `problem` arrived broken, and never runs."""

    id: str
    name: str
    input: Json
    problem: str = ""
    extra: Json | None = None  # the provider's own fields, such as a signature


def copy_of(call: ToolCall) -> ToolCall:
    """A deep copy for a tool, a hook or a front end, whose changes in place must not reach the history."""
    return replace(call, input=deepcopy(call.input))


class ToolResult(Tagged, frozen=True):
    call_id: str
    text: str
    is_error: bool = False


Block = Text | Thinking | Opaque | ToolCall
Stop = Literal["end", "length", "interrupted", "stop_sequence", "paused"]  # a paused reply goes on in the next


class Usage(Struct, frozen=True):
    """Token counts, which do not overlap. `cost_usd` is None when a price is unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = 0.0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
        )


class Reply(Tagged, frozen=True):
    """One whole answer of the model."""

    model: str
    blocks: tuple[Block, ...]
    stop: Stop = "end"
    usage: Usage = Usage()
    server_tools: tuple[str, ...] = ()  # those that the provider has run for it
    extra: Json | None = None  # the provider's own fields

    @property
    def citations(self) -> tuple[Citation, ...]:
        return tuple(dict.fromkeys(one for block in self.blocks if isinstance(block, Text) for one in block.citations))

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks if isinstance(block, Text))

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.blocks if isinstance(block, ToolCall)]


class Attachment(Struct, frozen=True, omit_defaults=True):
    """A stored picture, PDF, recording or video."""

    blob: str  # its file, from the folder of the logs; empty once it is withdrawn from the conversation
    media_type: str
    size: int
    name: str = ""
    words: str = ""  # for a model that cannot take the file: its text, or a description
    tokens: int = PICTURE_TOKENS  # an estimate
    call_id: str = ""  # of the call that brought it

    @property
    def kind(self) -> Kind:
        return kind_of(self.media_type)


class Turn(Struct, frozen=True, omit_defaults=True):
    """All that the model is told between two of its replies."""

    results: tuple[ToolResult, ...]
    notes: tuple[str, ...]
    said: tuple[str, ...]  # by the user
    attachments: tuple[Attachment, ...] = ()

    @property
    def texts(self) -> tuple[str, ...]:
        return self.notes + self.said

    def attached_to(self, result: ToolResult | None) -> tuple[Attachment, ...]:
        """A result's attachments, or with None, those that the user gave."""
        if result:
            return tuple(one for one in self.attachments if one.call_id == result.call_id)
        return tuple(one for one in self.attachments if not one.call_id or is_users(one.call_id))


Message = Turn | Reply


def attachments_in(messages: Iterable[Message]) -> list[Attachment]:
    """The attachments that are not withdrawn, oldest first."""
    return [one for turn in messages if isinstance(turn, Turn) for one in turn.attachments if one.blob]


class ToolSpec(Struct, frozen=True):
    """A tool as the model sees it."""

    name: str
    description: str
    schema: Json


class Request(Struct, frozen=True):
    """What a model is asked. Between compactions, each request starts with the whole of the one before."""

    system: str
    tools: tuple[ToolSpec, ...]
    messages: tuple[Message, ...]
    carried: int = 0  # how many of the messages came through a compaction, and so follow other text than they did
    is_aside: bool = False  # apart from the conversation, so that no later request starts with it
    output_schema: Json | None = None  # which the final answer must fit
    session_id: str = ""

    @property
    def results(self) -> tuple[ToolResult, ...]:
        """The tool results in the newest message."""
        newest = self.messages[-1]
        return newest.results if isinstance(newest, Turn) else ()
