"""The keys that a settings file can hold."""

from typing import Annotated, Any, Literal, cast, get_args

from msgspec import Meta, Struct, field

from treadle.core.effects import Access, Mode
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.features.browser import BrowserSettings
from treadle.features.code_search import IndexSettings
from treadle.features.compaction import CompactionSettings
from treadle.features.desktop import DesktopSettings
from treadle.features.instructions import InstructionSettings
from treadle.features.language_servers import DiagnosticSettings, ServerSettings
from treadle.features.memory import MemorySettings
from treadle.features.skills import SkillSettings
from treadle.features.sql import DatabaseSettings
from treadle.features.subagents import AgentSettings
from treadle.features.verify import VerifySettings
from treadle.features.web import WebSettings
from treadle.providers.embeddings import EmbeddingSettings
from treadle.providers.settings import Effort, ModelSettings

EFFORTS: tuple[str, ...] = ("auto", *get_args(Effort))
_Count = Annotated[int, Meta(gt=0)]
_Amount = Annotated[float, Meta(gt=0, le=1e12)]


class Permissions(Struct, rename="camel"):
    allow: list[Any] = field(default_factory=list)  # one bad entry must not take the others with it
    ask: list[Any] = field(default_factory=list)
    deny: list[Any] = field(default_factory=list)
    default_mode: Literal[Mode, "manual"] = "default"
    additional_directories: list[str] = field(default_factory=list)
    ask_always: bool = False

    @property
    def mode(self) -> Mode:
        return "default" if self.default_mode == "manual" else self.default_mode


class Filesystem(Struct, rename="camel"):
    allow_write: list[str] = field(default_factory=list)
    deny_read: list[str] = field(default_factory=list)
    deny_write: list[str] = field(default_factory=list)


class Network(Struct, rename="camel"):
    allowed_domains: list[str] = field(default_factory=list)
    denied_domains: list[str] = field(default_factory=list)
    allow_registries: bool = True
    strict_allowlist: bool = False
    local_ports: list[Annotated[int, Meta(ge=1024, le=65535)]] = field(default_factory=list)


class Sandbox(Struct, rename="camel"):
    enabled: bool = True
    allow_unsandboxed_commands: bool = True
    excluded_commands: list[str] = field(default_factory=list)
    allow_variables: list[str] = field(default_factory=list)
    filesystem: Filesystem = field(default_factory=Filesystem)
    network: Network = field(default_factory=Network)


class Checkpoints(Struct, rename="camel"):
    enabled: bool = True
    max_megabytes: _Count = 4_000


class Completion(Struct, rename="camel"):
    model: str = ""
    context_tokens: Annotated[int, Meta(ge=100, le=100_000)] | None = None  # by default, what suits the model
    debounce_ms: Annotated[int, Meta(ge=0, le=10_000)] = 75
    exclude: list[str] = field(default_factory=list)


class Telemetry(Struct):
    enabled: bool = False
    endpoint: str = ""
    content: bool | None = None  # by default, as the standard variable has it


class Role(Struct, rename="camel", forbid_unknown_fields=True):
    """A misspelt key is an error here, since it could be a limit that would not hold."""

    allow: list[str] = field(default_factory=list)
    ask: list[str] = field(default_factory=list)
    deny: list[str] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)
    databases: dict[str, Access] = field(default_factory=dict)
    modes: list[Mode] = field(default_factory=list)
    max_budget_usd: _Amount | None = None
    max_daily_budget_usd: _Amount | None = None


class Settings(ModelSettings, rename="camel"):
    env: dict[str, str | int | float | bool] = field(default_factory=dict)
    permissions: Permissions = field(default_factory=Permissions)
    sandbox: Sandbox = field(default_factory=Sandbox)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    instructions: InstructionSettings = field(default_factory=InstructionSettings)
    claude_md_excludes: list[str] = field(default_factory=list)
    compaction: CompactionSettings = field(default_factory=CompactionSettings)
    memory: MemorySettings = field(default_factory=MemorySettings)
    index: IndexSettings = field(default_factory=IndexSettings)
    completion: Completion = field(default_factory=Completion)
    embeddings: EmbeddingSettings = field(default_factory=EmbeddingSettings)
    web: WebSettings = field(default_factory=WebSettings)
    verify: VerifySettings = field(default_factory=VerifySettings)
    hooks: Any = None  # read a layer at a time, since one bad entry must not take the others with it
    disable_all_hooks: bool = False
    browser: BrowserSettings = field(default_factory=BrowserSettings)
    desktop: DesktopSettings = field(default_factory=DesktopSettings)
    diagnostics: DiagnosticSettings = field(default_factory=DiagnosticSettings)
    lsp_servers: dict[str, ServerSettings] = field(default_factory=dict)
    mcp_servers: dict[str, Any] = field(default_factory=dict)  # one bad entry must not take the others with it
    skills: SkillSettings = field(default_factory=SkillSettings)
    agents: AgentSettings = field(default_factory=AgentSettings)
    enabled_plugins: Json = field(default_factory=dict)
    plugin_configs: Json = field(default_factory=dict)
    extensions: list[str] = field(default_factory=list)
    databases: dict[str, DatabaseSettings] = field(default_factory=dict)
    roles: dict[Annotated[str, Meta(min_length=1)], Role] = field(default_factory=dict)
    server: Json = field(default_factory=dict)  # only `treadle serve` reads it
    personal: bool = True
    telemetry: Telemetry = field(default_factory=Telemetry)
    max_turns: _Count | None = None
    max_total_tokens: _Count | None = None
    max_seconds: _Amount | None = None
    max_budget_usd: _Amount | None = None
    max_daily_budget_usd: _Amount | None = None
    max_retries: Annotated[int, Meta(ge=0)] | None = None
    # Claude Code has these three too, with more values, so none is refused.
    language: str = "auto"
    theme: str = "auto"
    editor_mode: str = "normal"
    bell: bool = True


def checked_effort(word: str) -> Effort | None:
    if word not in EFFORTS:
        raise TreadleError(f"There is no effort {word!r}. Choose from {', '.join(EFFORTS)}.")
    return None if word == "auto" else cast("Effort", word)
