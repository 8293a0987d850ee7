"""What the three wires have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from treadle.core.media import Kind
from treadle.core.merging import overlaid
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

    pieces: int  # how many of the reply have arrived
    ended: bool  # the end marker has arrived
    usage: Usage  # so far. Its cost is None unless the provider has named it.
    extras: Extras

    def feed(self, data: str) -> None: ...

    def reply(self) -> Reply | None:
        """None if the stream stopped short."""


class Wire(ABC):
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
        self._schemas: dict[str, tuple[Json, Json]] = {}
        self.conversation = Conversation(self.spelled, self.may_change)

    @classmethod
    def headers(cls, endpoint: Endpoint) -> dict[str, str]:
        return ({"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}) | dict(endpoint.headers)

    def body(self, request: Request) -> Json:
        """For msgspec to encode, since its older messages are encoded already."""
        options = self._options_for_asides if request.is_aside else self.options
        tools = [*map(self.tool, request.tools), *options.server_tools]
        body = {"model": self.model_id, "stream": True, **options.fields(request, with_tools=bool(tools))}
        return overlaid(self.completed(body | {"tools": tools} if tools else body, request), self.profile.body)

    def shown(self, attachments: Sequence[Attachment]) -> "list[File | str]":
        if not attachments:
            return []
        from treadle.providers.wires.attachments import files_or_words

        return files_or_words(attachments, self.takes)

    def divided(self, turn: Turn) -> "tuple[list[list[File | str]], list[File | str]]":
        """What goes inside each result, and what follows them all. Only a result that worked can hold pictures."""
        if not turn.attachments:
            return [[]] * len(turn.results), []
        worked = {result.call_id for result in turn.results if not result.is_error}
        inside = [one for one in turn.attachments if one.kind == "image" and one.call_id in worked]
        by_result = [self.shown([one for one in inside if one.call_id == result.call_id]) for result in turn.results]
        return by_result, self.shown([one for one in turn.attachments if one not in inside])

    def schema_of(self, tool: ToolSpec) -> Json:
        if not (self.profile.plain_schemas or self.profile.refused_keywords):
            return tool.schema
        if self._schemas.get(tool.name, (None,))[0] is not tool.schema:
            from treadle.providers.wires.schemas import plain

            self._schemas[tool.name] = tool.schema, plain(tool.schema, self.profile.refused_keywords)
        return self._schemas[tool.name][1]

    @abstractmethod
    def tool(self, tool: ToolSpec) -> Json: ...

    @abstractmethod
    def spelled(self, message: Message, place: Place) -> list[Json]: ...

    def may_change(self, message: Message) -> bool:
        """Whether what comes after it can change how it is sent."""
        return False

    @abstractmethod
    def completed(self, body: Json, request: Request) -> Json:
        """With the system prompt and the conversation."""

    @abstractmethod
    def reader(self, request: Request, publish: Publish) -> Reader: ...

    @cached_property
    def _options_for_asides(self) -> Options:
        return Options(self.profile, self.name, for_asides=True)


class WiredModel(Model, Protocol):
    """One of ours, whose profile and options are on its wire."""

    wire: Wire
