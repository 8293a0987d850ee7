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
    thinking: Literal["adaptive", "enabled", "off"] | None = None
    thinking_budget: Annotated[int, Meta(ge=1024)] | None = None
    thinking_display: Literal["summarized", "omitted"] | None = None
    max_tokens: _Count | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: _Count | None = None
    stop_sequences: tuple[_Word, ...] = ()
    parallel_tool_calls: bool | None = None
    tool_choice: _Word | None = None  # auto, none, any, or a tool's name
    cache: Literal["5m", "1h", "off"] | None = None
    metadata: dict[str, str] = {}
    service_tier: _Word | None = None
    container: _Word | Json | None = None
    server_tools: tuple[_Word | Json, ...] = ()
    citations: bool | None = None


class ProviderSettings(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A provider of the user's own, or changes to one of ours."""

    base_url: _Word | None = None
    wire: WireName | None = None
    vendor: _Word | None = None  # whose profiles and prices its models get
    api_key: _Word | None = None
    key_variable: _Word | None = None
    key_command: _Word | None = None
    headers: dict[str, str] = {}
    ca_bundle: _Word | None = None
    proxy: str | None = None  # "" for none at all


class ModelSettings(Struct, rename="camel"):
    model: str | None = None
    small_model: str | None = None
    large_model: str | None = None
    media_model: str | None = None
    fallback_model: str | list[str] = field(default_factory=list)
    model_aliases: dict[str, _Word] = field(default_factory=dict)  # what stands for a name, or a pattern for names
    providers: dict[str, ProviderSettings] = field(default_factory=dict)
    models: dict[str, Json] = field(default_factory=dict)  # parts of profiles, by a pattern for their names
    request: RequestOptions = RequestOptions()
    effort: Effort | None = None  # over that of any `request`
    context_window: _Count | None = None
    stream_idle_timeout_seconds: Annotated[float, Meta(gt=0, le=1e12)] = 120
    # Claude Code's
    effort_level: str | int = ""
    api_key_helper: str = ""

    @property
    def key_variables(self) -> frozenset[str]:
        return KEY_VARIABLES.union(filter(None, (own.key_variable for own in self.providers.values())))

    @property
    def fallbacks(self) -> list[str]:
        names = self.fallback_model.split(",") if isinstance(self.fallback_model, str) else self.fallback_model
        return [name for name in names if name.strip()]
