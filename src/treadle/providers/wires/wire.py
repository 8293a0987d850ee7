"""What the three wires have in common."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Protocol

from treadle.core.merging import overlaid
from treadle.core.messages import Json, Reply, Request, ToolSpec, Usage
from treadle.core.protocols import Model, Publish
from treadle.providers.endpoint import Endpoint
from treadle.providers.options import Options
from treadle.providers.prices import Extras
from treadle.providers.profiles import Profile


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

    def __init__(self, model_id: str, name: str, profile: Profile) -> None:
        """`name` is the one in the history's replies, which tells the model's own reasoning from another's."""
        self.model_id, self.name, self.profile = model_id, name, profile
        self.options = Options(profile, name)
        self._schemas: dict[str, tuple[Json, Json]] = {}

    @classmethod
    def headers(cls, endpoint: Endpoint) -> dict[str, str]:
        return ({"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}) | dict(endpoint.headers)

    def body(self, request: Request) -> Json:
        options = self._options_for_asides if request.is_aside else self.options
        tools = [*map(self.tool, request.tools), *options.server_tools]
        body = {"model": self.model_id, "stream": True, **options.fields(request, with_tools=bool(tools))}
        return overlaid(self.completed(body | {"tools": tools} if tools else body, request), self.profile.body)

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
