"""The keys that a settings file can hold. `scripts/settings` makes the reference and the schema from them."""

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
    """Rules for calls that run without approval."""
    ask: list[Any] = field(default_factory=list)
    """Rules for calls that need approval."""
    deny: list[Any] = field(default_factory=list)
    """Rules for calls that never run."""
    default_mode: Literal[Mode, "manual"] = "default"
    """The permission mode at the start. `manual` means `default`."""
    additional_directories: list[str] = field(default_factory=list)
    """More folders that count as part of the project."""
    ask_always: bool = False
    """Every call asks, in every mode but `bypassPermissions`."""

    @property
    def mode(self) -> Mode:
        return "default" if self.default_mode == "manual" else self.default_mode


class Filesystem(Struct, rename="camel"):
    allow_write: list[str] = field(default_factory=list)
    """More folders that commands may write, which checkpoints do not cover."""
    deny_read: list[str] = field(default_factory=list)
    """Paths or globs; the same as `Read` deny rules."""
    deny_write: list[str] = field(default_factory=list)
    """Paths or globs; the same as `Edit` deny rules."""


class Network(Struct, rename="camel"):
    allowed_domains: list[str] = field(default_factory=list)
    """Hosts that commands may reach, such as `*.example.com`."""
    denied_domains: list[str] = field(default_factory=list)
    """Hosts that they may not."""
    allow_registries: bool = True
    """Whether the usual package registries are allowed."""
    strict_allowlist: bool = False
    """Deny a host that no rule allows, and ask nobody."""
    local_ports: list[Annotated[int, Meta(ge=1024, le=65535)]] = field(default_factory=list)
    """Ports of this machine that commands may reach."""


class Sandbox(Struct, rename="camel"):
    enabled: bool = True
    """Whether commands run in the sandbox."""
    allow_unsandboxed_commands: bool = True
    """Whether a command may ask to leave the sandbox."""
    excluded_commands: list[str] = field(default_factory=list)
    """Commands that run outside. They still need an allow rule or approval."""
    allow_variables: list[str] = field(default_factory=list)
    """Variables to pass in, though they look secret."""
    filesystem: Filesystem = field(default_factory=Filesystem)
    """What commands may read and write."""
    network: Network = field(default_factory=Network)
    """What commands may reach."""


class Checkpoints(Struct, rename="camel"):
    enabled: bool = True
    """Whether changes to files can be undone."""
    max_megabytes: _Count = 4_000
    """The cap on saved contents. Past it, the longest unused are dropped."""


class Completion(Struct, rename="camel"):
    model: str = ""
    """The model that completes. By default `smallModel`, or else the main one."""
    context_tokens: Annotated[int, Meta(ge=100, le=100_000)] | None = None
    """The most that is sent. By default, what suits the model."""
    debounce_ms: Annotated[int, Meta(ge=0, le=10_000)] = 75
    """How long after a keystroke a request waits."""
    exclude: list[str] = field(default_factory=list)
    """Files to leave out, spelt as in a `Read` rule."""


class Telemetry(Struct):
    enabled: bool = False
    """Whether traces and metrics are sent."""
    endpoint: str = ""
    """The OTLP collector. By default `OTEL_EXPORTER_OTLP_ENDPOINT`, or else port 4318 of this machine."""
    content: bool | None = None
    """Also send prompts, replies, arguments and results. By default, as the standard variable has it."""


class Role(Struct, rename="camel", forbid_unknown_fields=True):
    """A misspelt key is an error here, since it could be a limit that would not hold."""

    allow: list[str] = field(default_factory=list)
    """Allow rules, beside those of the settings."""
    ask: list[str] = field(default_factory=list)
    """Ask rules, beside those of the settings."""
    deny: list[str] = field(default_factory=list)
    """Deny rules, beside those of the settings."""
    projects: list[str] = field(default_factory=list)
    """The projects that its holders may use: names, folders or patterns."""
    databases: dict[str, Access] = field(default_factory=dict)
    """The most that they may do in each database."""
    modes: list[Mode] = field(default_factory=list)
    """The permission modes that they may choose. By default, all but `bypassPermissions`."""
    max_budget_usd: _Amount | None = None
    """Dollars for one run, with its subagents."""
    max_daily_budget_usd: _Amount | None = None
    """Dollars for all of one user's sessions on one day."""


class Settings(ModelSettings, rename="camel"):
    env: dict[str, str | int | float | bool] = field(default_factory=dict)
    """Variables for commands and providers, over those of the environment."""
    permissions: Permissions = field(default_factory=Permissions)
    """What runs, asks or is denied. See permissions.md."""
    sandbox: Sandbox = field(default_factory=Sandbox)
    """What commands can reach. See sandbox.md."""
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    """What undo rests on. See undo.md."""
    instructions: InstructionSettings = field(default_factory=InstructionSettings)
    """Files such as AGENTS.md. See instructions.md."""
    claude_md_excludes: list[str] = field(default_factory=list)
    """Claude Code's name for `instructions.exclude`."""
    compaction: CompactionSettings = field(default_factory=CompactionSettings)
    """How a long conversation is shortened. See compaction.md."""
    memory: MemorySettings = field(default_factory=MemorySettings)
    """What is remembered between sessions. See memory.md."""
    index: IndexSettings = field(default_factory=IndexSettings)
    """The code index. See code-search.md."""
    completion: Completion = field(default_factory=Completion)
    """Tab completion in an editor. See tab-completion.md."""
    embeddings: EmbeddingSettings = field(default_factory=EmbeddingSettings)
    """Search by meaning. See embeddings.md."""
    web: WebSettings = field(default_factory=WebSettings)
    """Fetching and searching. See web.md."""
    verify: VerifySettings = field(default_factory=VerifySettings)
    """The check of the agent's work. See verify.md."""
    hooks: Any = None  # read a layer at a time, since one bad entry must not take the others with it
    """Handlers by event, in Claude Code's format. See hooks.md."""
    disable_all_hooks: bool = False
    """Run no hook."""
    browser: BrowserSettings = field(default_factory=BrowserSettings)
    """The browser that the agent drives. See computer-use.md."""
    desktop: DesktopSettings = field(default_factory=DesktopSettings)
    """The screen, keyboard and mouse. See computer-use.md."""
    diagnostics: DiagnosticSettings = field(default_factory=DiagnosticSettings)
    """What language servers say after an edit. See language-servers.md."""
    lsp_servers: dict[str, ServerSettings] = field(default_factory=dict)
    """Language servers by name, which come before the built-in ones. See language-servers.md."""
    mcp_servers: dict[str, Any] = field(default_factory=dict)  # one bad entry must not take the others with it
    """MCP servers by name, in Claude Code's format. See mcp.md."""
    skills: SkillSettings = field(default_factory=SkillSettings)
    """Instructions that are loaded on demand. See skills.md."""
    agents: AgentSettings = field(default_factory=AgentSettings)
    """Caps on subagents. See agents.md."""
    enabled_plugins: Json = field(default_factory=dict)
    """`{"NAME": false}` turns a plugin off."""
    plugin_configs: Json = field(default_factory=dict)
    """`{"NAME": {"options": {"KEY": "value"}}}`, for a plugin's `userConfig`."""
    extensions: list[str] = field(default_factory=list)
    """The entry points of Python extensions to load. See skills.md."""
    databases: dict[str, DatabaseSettings] = field(default_factory=dict)
    """Databases by name, for the `Sql` tool. See databases.md."""
    roles: dict[Annotated[str, Meta(min_length=1)], Role] = field(default_factory=dict)
    """What users may do, by role. A project's own settings cannot set it. See users.md."""
    server: Json = field(default_factory=dict)  # only `treadle serve` reads it
    """For `treadle serve`. See server.md."""
    personal: bool = True
    """`false` leaves out your own instructions, skills, agents, memory, hooks, plugins, servers and allow rules."""
    telemetry: Telemetry = field(default_factory=Telemetry)
    """OpenTelemetry. See trace.md."""
    max_turns: _Count | None = None
    """Requests to the model in one run. By default 2,000."""
    max_total_tokens: _Count | None = None
    """Tokens of one run, summed over its requests. By default 200 million."""
    max_seconds: _Amount | None = None
    """Seconds for one run."""
    max_budget_usd: _Amount | None = None
    """Dollars for one run. See cost.md."""
    max_daily_budget_usd: _Amount | None = None
    """Dollars for all sessions in all projects, until local midnight."""
    max_retries: Annotated[int, Meta(ge=0)] | None = None
    """How often a failed request is sent again. See models.md."""
    # Claude Code has these three too, with more values, so none is refused.
    language: str = "auto"
    """Of the terminal app: `auto`, `en` or `zh`."""
    theme: str = "auto"
    """`auto`, `dark` or `light`."""
    editor_mode: str = "normal"
    """`normal` or `vim`."""
    bell: bool = True
    """Whether the terminal app rings when it needs you."""


def checked_effort(word: str) -> Effort | None:
    if word not in EFFORTS:
        raise TreadleError(f"There is no effort {word!r}. Choose from {', '.join(EFFORTS)}.")
    return None if word == "auto" else cast("Effort", word)
