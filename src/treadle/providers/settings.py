"""What the settings can say about providers, models and requests."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from treadle.core.messages import Json
from treadle.providers.vendors import KEY_VARIABLES, WireName

Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]

_Count = Annotated[int, Meta(gt=0)]
_Word = Annotated[str, Meta(min_length=1)]


class RequestOptions(Struct, frozen=True, rename="camel", omit_defaults=True):
    """In words that belong to no provider. A profile says how its model spells each."""

    effort: Effort | None = None
    """How hard the model thinks."""
    thinking: Literal["adaptive", "enabled", "off"] | None = None
    """Whether and how it thinks."""
    thinking_budget: Annotated[int, Meta(ge=1024)] | None = None
    """Tokens to think with. It implies `enabled`."""
    thinking_display: Literal["summarized", "omitted"] | None = None
    """Whether a summary of the thinking is sent."""
    max_tokens: _Count | None = None
    """Tokens of one reply."""
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    """How much chance there is in the choice of tokens."""
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    """Choose among the likeliest tokens that add up to this share."""
    top_k: _Count | None = None
    """Choose among this many of the likeliest tokens."""
    stop_sequences: tuple[_Word, ...] = ()
    """Texts that end a reply."""
    parallel_tool_calls: bool | None = None
    """Whether one reply may make several calls."""
    tool_choice: _Word | None = None
    """`auto`, `none`, `any`, or a tool's name, for a prompt's first step."""
    cache: Literal["5m", "1h", "off"] | None = None
    """How long the provider keeps the prompt cached."""
    metadata: dict[str, str] = {}
    """Sent with each request."""
    service_tier: _Word | None = None
    """The provider's word for a tier of service."""
    container: _Word | Json | None = None
    """The container for the provider's own tools: an id, or an object."""
    server_tools: tuple[_Word | Json, ...] = ()
    """Tools that the provider runs itself."""
    citations: bool | None = None
    """Whether the model cites the documents that it is given."""


class ProviderSettings(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A provider of the user's own, or changes to one of ours."""

    base_url: _Word | None = None
    """Its address, which a new provider needs."""
    wire: WireName | None = None
    """The protocol that it speaks. For a new one, `chat` by default."""
    vendor: _Word | None = None
    """Whose profiles and prices its models get."""
    api_key: _Word | None = None
    """The key."""
    key_variable: _Word | None = None
    """The variable that holds the key."""
    key_command: _Word | None = None
    """A command that prints the key."""
    headers: dict[str, str] = {}
    """Sent with each request. `${NAME}` is a variable."""
    ca_bundle: _Word | None = None
    """A PEM file that replaces the system's certificates."""
    proxy: str | None = None
    """A proxy in place of the variables' one; `""` for none."""


class ModelSettings(Struct, rename="camel"):
    model: str | None = None
    """The main model. By default, that of the first provider with a key. See models.md."""
    small_model: str | None = None
    """Writes summaries and titles, and learns from sessions."""
    large_model: str | None = None
    """Plans, and takes over a run that is stuck."""
    media_model: str | None = None
    """Describes the files that the model at work cannot take. See media.md."""
    fallback_model: str | list[str] = field(default_factory=list)
    """Those that take over when the model keeps failing: a list, or names with commas between."""
    model_aliases: dict[str, _Word] = field(default_factory=dict)
    """The model that stands for a name such as `sonnet`, or for a pattern of names."""
    providers: dict[str, ProviderSettings] = field(default_factory=dict)
    """Your own providers, or changes to the built-in ones. See providers.md."""
    models: dict[str, Json] = field(default_factory=dict)
    """Parts of profiles, such as a window or a price, by a pattern for models' names. See providers.md."""
    request: RequestOptions = RequestOptions()
    """Options for every model. See requests.md."""
    effort: Effort | None = None
    """How hard the model thinks, over the effort of any `request`."""
    context_window: _Count | None = None
    """Every model's window, in tokens."""
    stream_idle_timeout_seconds: Annotated[float, Meta(gt=0, le=1e12)] = 120
    """How long a reply may be silent before the request is sent again."""
    effort_level: str | int = ""
    """Claude Code's name for the effort, which any other overrides."""
    api_key_helper: str = ""
    """Claude Code's command that prints Anthropic's key."""

    @property
    def key_variables(self) -> frozenset[str]:
        return KEY_VARIABLES.union(filter(None, (own.key_variable for own in self.providers.values())))

    @property
    def fallbacks(self) -> list[str]:
        names = self.fallback_model.split(",") if isinstance(self.fallback_model, str) else self.fallback_model
        return [name for name in names if name.strip()]
