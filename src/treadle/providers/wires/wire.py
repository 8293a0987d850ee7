"""What the three wires have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from treadle.core.json_values import overlaid
from treadle.core.media import Kind
from treadle.core.messages import Attachment, Json, Message, Reply, Request, ToolSpec, Turn, Usage
from treadle.core.protocols import Model, Publish
from treadle.providers.endpoint import Endpoint
from treadle.providers.options import Options
from treadle.providers.prices import Extras
from treadle.providers.profiles import Profile
from treadle.providers.wires.conversation import Conversation, Place

if TYPE_CHECKING:
    from treadle.providers.wires.attachments import File


class Reader(Protocol):
    """Builds one reply from the data of its events."""

    pieces: int  # how many pieces of the reply have arrived; keep-alives are none
    ended: bool  # the end marker has arrived
    usage: Usage  # so far. Its cost is None unless the provider has named it.
    extras: Extras

    def feed(self, data: str) -> None: ...

    def reply(self) -> Reply | None:
        """None if the stream stopped short."""


class Wire(ABC):
    """Builds one model's requests in one API format, and gives the reader for each reply."""

    path: str
    models_path = "/models"
    counting_path = ""
    counted_fields: tuple[str, ...] = ()
    carries: tuple[Kind, ...] = ("image", "pdf")

    def __init__(self, model_id: str, name: str, profile: Profile) -> None:
        """`name` is the one in the history's replies, which tells the model's own reasoning from another's."""
        self.model_id, self.name, self.profile = model_id, name, profile
        self.options = Options(profile, name)
        self.takes = tuple(kind for kind in profile.takes if kind in self.carries)
        self._schemas: dict[str, tuple[Json, Json]] = {}  # by tool: its schema, and the plain form of that
        self.conversation = Conversation(self.message_items, self.may_change)

    @classmethod
    def headers(cls, endpoint: Endpoint) -> dict[str, str]:
        return endpoint.bearer_header | dict(endpoint.headers)

    def body(self, request: Request) -> Json:
        """The request's JSON. Only msgspec can encode it, since its older messages are `msgspec.Raw`."""
        options = self._options_for_asides if request.is_aside else self.options
        tools = [*map(self.tool_definition, request.tools), *options.server_tools]
        body = {"model": self.model_id, "stream": True, **options.fields(request, with_tools=bool(tools))}
        if tools:
            body["tools"] = tools
        return overlaid(self.with_conversation(body, request), self.profile.body)

    def attachment_parts(self, attachments: Sequence[Attachment]) -> "list[File | str]":
        if not attachments:
            return []
        from treadle.providers.wires.attachments import files_or_words

        return files_or_words(attachments, self.takes)

    def split_attachments(self, turn: Turn) -> "tuple[list[list[File | str]], list[File | str]]":
        """What goes inside each result, and what follows them all. Only a result that worked can hold pictures."""
        if not turn.attachments:
            return [[]] * len(turn.results), []
        worked = {result.call_id for result in turn.results if not result.is_error}
        inside = [one for one in turn.attachments if one.kind == "image" and one.call_id in worked]
        by_result = [
            self.attachment_parts([one for one in inside if one.call_id == result.call_id]) for result in turn.results
        ]
        return by_result, self.attachment_parts([one for one in turn.attachments if one not in inside])

    def schema_of(self, tool: ToolSpec) -> Json:
        if not (self.profile.plain_schemas or self.profile.refused_keywords):
            return tool.schema
        if tool.name not in self._schemas or self._schemas[tool.name][0] is not tool.schema:
            from treadle.providers.wires.schemas import plain

            self._schemas[tool.name] = tool.schema, plain(tool.schema, self.profile.refused_keywords)
        return self._schemas[tool.name][1]

    @abstractmethod
    def tool_definition(self, tool: ToolSpec) -> Json: ...

    @abstractmethod
    def message_items(self, message: Message, place: Place) -> list[Json]: ...

    def may_change(self, message: Message) -> bool:
        """Whether later messages can change how this one is sent."""
        return False

    @abstractmethod
    def with_conversation(self, body: Json, request: Request) -> Json:
        """The body, with the system prompt and the messages added."""

    @abstractmethod
    def reader(self, request: Request, publish: Publish) -> Reader: ...

    @cached_property
    def _options_for_asides(self) -> Options:
        return Options(self.profile, self.name, for_asides=True)


class WiredModel(Model, Protocol):
    """A model of ours, as opposed to a program's own. Its profile and options are on its wire."""

    wire: Wire
