"""Settings: the layers, their order, and what an untrusted project may say."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, field

from treadle.app.mcp_sources import PROJECT_FILE, Entry, stored_servers
from treadle.app.trust import is_trusted, runnable_files, trusted_content
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError, describe
from treadle.core.messages import Json
from treadle.core.text import suggestion
from treadle.features.browser import BrowserSettings
from treadle.features.code_search import IndexSettings
from treadle.features.compaction import CompactionSettings
from treadle.features.desktop import DesktopSettings
from treadle.features.instructions import InstructionSettings
from treadle.features.language_servers import DiagnosticSettings, ServerSettings
from treadle.features.memory import MemorySettings
from treadle.features.skills import SkillSettings
from treadle.features.sql import DatabaseSettings
from treadle.features.web import WebSettings
from treadle.policy.rules import ACTIONS, Action, Anchors, Rule, escaped, parse_rule
from treadle.providers.embeddings import EmbeddingSettings
from treadle.providers.profiles import check_layer
from treadle.providers.settings import Effort, ModelSettings
from treadle.store.home import make_private_folder, project_key, treadle_home
from treadle.store.jsonfile import parse_object, read_object

if TYPE_CHECKING:
    from treadle.app.plugins.reading import Plugin

SettingsSource = str | Path | Mapping[str, Any]

EFFORTS: tuple[str, ...] = ("auto", *get_args(Effort))

_Count = Annotated[int, Meta(gt=0)]
_Amount = Annotated[float, Meta(gt=0, le=1e12)]
_HOW_TO_TRUST = "Run `treadle trust`, or pass --trust for one run."
_WITH_PATTERNS = ("Bash", "Read", "Edit", "Write", "Grep", "Glob", "Skill")
_NAMES = ("settings.json", "settings.local.json")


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
    local_ports: list[Annotated[int, Meta(ge=1024, le=65535)]] = field(default_factory=list)


class Sandbox(Struct, rename="camel"):
    enabled: bool = True
    excluded_commands: list[str] = field(default_factory=list)
    allow_variables: list[str] = field(default_factory=list)
    filesystem: Filesystem = field(default_factory=Filesystem)
    network: Network = field(default_factory=Network)


class Checkpoints(Struct, rename="camel"):
    enabled: bool = True
    max_megabytes: _Count = 4_000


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
    embeddings: EmbeddingSettings = field(default_factory=EmbeddingSettings)
    web: WebSettings = field(default_factory=WebSettings)
    hooks: Any = None  # read a layer at a time, since one bad entry must not take the others with it
    disable_all_hooks: bool = False
    browser: BrowserSettings = field(default_factory=BrowserSettings)
    desktop: DesktopSettings = field(default_factory=DesktopSettings)
    diagnostics: DiagnosticSettings = field(default_factory=DiagnosticSettings)
    lsp_servers: dict[str, ServerSettings] = field(default_factory=dict)
    mcp_servers: dict[str, Any] = field(default_factory=dict)  # one bad entry must not take the others with it
    skills: SkillSettings = field(default_factory=SkillSettings)
    enabled_plugins: Json = field(default_factory=dict)
    plugin_configs: Json = field(default_factory=dict)
    extensions: list[str] = field(default_factory=list)
    databases: dict[str, DatabaseSettings] = field(default_factory=dict)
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


# Lists that are rules by another name: their place, action and form.
_RULE_LISTS: tuple[tuple[str, Action, str], ...] = (
    ("sandbox.filesystem.denyRead", "deny", "Read({path})"),
    ("sandbox.filesystem.denyWrite", "deny", "Edit({path})"),
    ("sandbox.network.deniedDomains", "deny", "WebFetch(domain:{text})"),
    ("sandbox.network.allowedDomains", "allow", "WebFetch(domain:{text})"),
)
# What an untrusted project may still say, because it only restricts: any list, or this one value.
_RESTRICTIONS = {
    "permissions.deny": None,
    "permissions.ask": None,
    "permissions.askAlways": True,
    "sandbox.enabled": True,
    "sandbox.filesystem.denyRead": None,
    "sandbox.filesystem.denyWrite": None,
    "sandbox.network.deniedDomains": None,
    "sandbox.network.allowRegistries": False,
    "memory.learn": False,
    "desktop.enabled": False,
    "diagnostics.enabled": False,
}


class Layer(Struct, frozen=True):
    source: str
    values: Json
    base: Path  # where a rule's `/path` starts
    from_project: bool = False
    ours: bool = True  # Claude Code's files hold many keys that are not ours, and are no typing mistakes
    variables: Mapping[str, str] = {}  # for a plugin's hooks


class Loaded(Struct, frozen=True):
    settings: Settings
    rules: tuple[Rule, ...]
    warnings: tuple[str, ...]
    model_borrowed_from: str = ""  # a file of Claude Code's, which can reach models that we cannot
    files: tuple[str, ...] = ()  # that the settings came from
    layers: tuple[Layer, ...] = ()  # as far as they apply
    servers: Mapping[str, Entry] = {}  # of MCP
    plugins: "tuple[Plugin, ...]" = ()
    is_trusted_for_now: bool = False  # by a flag, whatever the project holds

    def with_servers(self, given: Mapping[str, Entry], *, only: bool) -> "Loaded":
        files = (os.path.realpath(entry.source) for entry in given.values() if os.path.isabs(entry.source))
        servers = given if only else {**self.servers, **given}
        return msgspec.structs.replace(self, servers=servers, files=(*self.files, *dict.fromkeys(files)))

    @property
    def hook_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.values.get("hooks") and not self.settings.disable_all_hooks]


def load(root: Path, given: SettingsSource | None, arguments: Json, *, trust: bool) -> Loaded:
    """Merge every layer, lowest first. `arguments` are flags or Agent arguments, in the shape of settings."""
    layers = [*stored_layers(root), *_given(given, root), Layer("the arguments", arguments, root)]
    outer = _outer_layers(root)
    warnings = [warning for layer in (*outer, *layers) for warning in _check(layer)]
    silenced = [layer.source for layer in project_layers(layers) if _has_a_say(layer)]
    own = [layer.values for layer in project_layers(layers)]
    has_servers = os.path.isfile(root / PROJECT_FILE)
    trusted = trust or (bool(silenced or has_servers) and is_trusted(root, trusted_content(root, own)))
    if has_servers and not trusted:
        warnings.append(
            f"The servers in {PROJECT_FILE} are not started, as this project is not trusted. {_HOW_TO_TRUST}"
        )
    if silenced and not trusted:
        layers = [_restrictions_only(layer) if layer.from_project else layer for layer in layers]
        warnings.append(
            f"Only the deny and ask rules in {' and '.join(silenced)} apply, "
            f"as this project is not trusted as it is now. {_HOW_TO_TRUST}"
        )
    layers = [*map(_restrictions_only, outer), *layers]
    merged: Json = reduce(_merged, (layer.values for layer in layers), {})
    if plugins := tuple(_plugins(root, merged, warnings)):
        layers = [*(layer for plugin in plugins for layer in plugin_layers(plugin)), *layers]
        merged = reduce(_merged, (layer.values for layer in layers), {})
    rules = _rules(layers, root, warnings)
    chooser = next((layer for layer in reversed(layers) if "model" in layer.values), layers[-1])
    files = tuple(os.path.realpath(layer.source) for layer in layers if os.path.isabs(layer.source))
    borrowed_from = "" if chooser.ours else chooser.source
    servers = stored_servers(root, layers, warnings, trusted=trusted)
    settings = msgspec.convert(merged, Settings)
    return Loaded(settings, rules, tuple(warnings), borrowed_from, files, tuple(layers), servers, plugins, trust)


def checked_effort(word: str) -> Effort | None:
    if word not in EFFORTS:
        raise TreadleError(f"There is no effort {word!r}. Choose from {', '.join(EFFORTS)}.")
    return None if word == "auto" else cast("Effort", word)


def stored_layers(root: Path) -> list[Layer]:
    """The five files, each just above its twin from Claude Code."""
    homes = (Path.home() / ".claude", treadle_home())
    places = [(home / name, home, False) for name in _NAMES for home in homes]
    places += [(home / "projects" / project_key(root) / _NAMES[0], root, False) for home in homes]
    places += [(root / folder / name, root, True) for name in _NAMES for folder in (".claude", ".treadle")]
    layers: dict[Path, Layer] = {}
    for path, base, from_project in places:
        if values := read_object(path):  # in the home folder itself, the project's files are the user's
            layers.setdefault(
                path.resolve(),
                Layer(
                    str(path),
                    values,
                    base,
                    from_project,
                    ours=path.parent.name != ".claude" and not path.is_relative_to(homes[0]),
                ),
            )
    return list(layers.values())


def awaits_trust(root: Path) -> bool:
    """Whether the project has config that would take effect, and that the user has not accepted as it is now."""
    layers = project_layers(stored_layers(root))
    has_config = any(map(_has_a_say, layers)) or runnable_files(root)
    return bool(has_config) and not is_trusted(root, trusted_content(root, [layer.values for layer in layers]))


def plugin_layers(plugin: "Plugin") -> list[Layer]:
    """Raises TreadleError for a wrong value."""
    source, base = f"the plugin {plugin.name}", Path(plugin.root)
    layers = [Layer(source, values, base, ours=False, variables=plugin.variables) for values in plugin.settings]
    for layer in layers:
        list(_check(layer))
    return layers


def _plugins(root: Path, merged: Json, warnings: list[str]) -> "Iterator[Plugin]":
    choices, names = merged.get("enabledPlugins", {}), set[str]()
    if not (choices or (treadle_home() / "plugins").exists()):
        return
    from treadle.app.plugins.installed import installed

    for one in installed(root, warnings):
        try:
            if one.is_enabled(choices) and one.name not in names:
                plugin_layers(plugin := one.read(root, merged.get("pluginConfigs", {})))
                make_private_folder(Path(plugin.variables["CLAUDE_PLUGIN_DATA"]))
                names.add(one.name)
                yield plugin
        except (TreadleError, OSError) as error:
            warnings.append(f"The plugin {one.key} is not used. {describe(error)}")


def folders_above(root: Path) -> list[Path]:
    """Up to the top of the repository."""
    folders = (root, *root.parents)
    depth = next((place for place, folder in enumerate(folders) if os.path.lexists(folder / ".git")), 0)
    return [folder for folder in folders[1 : depth + 1] if not Path.home().resolve().is_relative_to(folder)]


def _outer_layers(root: Path) -> list[Layer]:
    """Starting in a subfolder must lift no ban."""
    above = folders_above(root)
    paths = (folder / own / name for folder in above for name in _NAMES for own in (".claude", ".treadle"))
    layers = (Layer(str(path), read_object(path), path.parents[1], from_project=True, ours=False) for path in paths)
    return [layer for layer in layers if layer.values]


def project_layers(layers: Sequence[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.from_project]


def _given(given: SettingsSource | None, root: Path) -> Iterator[Layer]:
    if isinstance(given, Mapping):
        yield Layer("the settings argument", dict(given), root)
    elif isinstance(given, str) and given.lstrip().startswith("{"):
        yield Layer("--settings", parse_object(given, "--settings"), root)
    elif given is not None:
        path = Path(given).expanduser().absolute()
        if not path.exists():
            raise TreadleError(f"The settings file {path} does not exist.")
        yield Layer(str(path), read_object(path), path.parent)


def _check(layer: Layer) -> Iterator[str]:
    """Raise for a wrong value, and yield a warning for each key that looks misspelt."""
    try:
        settings = msgspec.convert(layer.values, Settings)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).removesuffix("`").partition(" - at `$.")
        advice = f" Choose from {', '.join(choices)}." if (choices := _choices_at(place)) else ""
        raise TreadleError(f"In {layer.source}, `{place}` is wrong: {fault}.{advice}") from None
    for pattern, profile in settings.models.items():
        check_layer(profile, f"In {layer.source}, `models.{pattern}`")
    if layer.ours:
        yield from (f"In {layer.source}, {fault}" for fault in _unknown_keys(layer.values, settings))


def _choices_at(place: str) -> list[str]:
    """The words that a setting can be, if it is one of a few."""
    kind: Any = Settings
    for key in place.replace("[...]", "[]").split("."):
        fields = msgspec.structs.fields(kind) if hasattr(kind, "__struct_fields__") else ()
        kind = next((one.type for one in fields if one.encode_name == key.removesuffix("[]")), None)
        kind = get_args(kind)[-1] if key.endswith("[]") and get_args(kind) else kind
    return [word for one in (kind, *get_args(kind)) if get_origin(one) is Literal for word in get_args(one)]


def _unknown_keys(values: Json, section: Struct) -> Iterator[str]:
    known = dict(zip(section.__struct_encode_fields__, msgspec.structs.astuple(section), strict=True))
    for key, value in values.items():
        if isinstance(inner := known.get(key), Struct):
            yield from _unknown_keys(value, inner)
        elif isinstance(inner, dict):
            for name in (name for name, entry in inner.items() if isinstance(entry, Struct)):
                yield from _unknown_keys(value[name], inner[name])
        elif key not in known and ((hint := suggestion(key, known)) or not isinstance(section, Settings)):
            yield f"the key {key!r} is unknown.{hint}"


def _section(values: Json, place: str) -> Any:
    for key in filter(None, place.split(".")):
        values = values.get(key, {})
    return values


def _restrictions_only(layer: Layer) -> Layer:
    kept: Json = {}
    for place, wanted in _RESTRICTIONS.items():
        if isinstance(value := _section(layer.values, place), list) or value is wanted:
            for key in reversed(place.split(".")):
                value = {key: value}
            kept = _merged(kept, value)
    return msgspec.structs.replace(layer, values=kept)


def _has_a_say(layer: Layer) -> bool:
    restricted = msgspec.convert(_restrictions_only(layer).values, Settings)
    return msgspec.convert(layer.values | {"hooks": layer.values.get("hooks") or None}, Settings) != restricted


def _merged(lower: Any, upper: Any) -> Any:
    if isinstance(lower, dict) and isinstance(upper, dict):
        return lower | {key: _merged(lower.get(key), value) for key, value in upper.items()}
    if isinstance(lower, list) and isinstance(upper, list):
        return lower + upper
    return upper


def _behind_links(rule: Rule) -> Iterator[Rule]:
    """Calls are judged by their real paths, so a rule about a link must cover its target."""
    if rule.restricts and rule.pattern and rule.tool in ("Read", "Edit", "Write", "NotebookEdit"):
        fixed = rule.fixed_start()
        if fixed and (real := os.path.realpath(fixed)) != fixed:
            yield msgspec.structs.replace(rule, pattern=f"/{escaped(real)}{rule.anchored()[len(escaped(fixed)) :]}")


def _rule_texts(layer: Layer) -> Iterator[tuple[Action, Any]]:
    for action in ACTIONS:
        yield from ((action, text) for text in _section(layer.values, f"permissions.{action}"))
    for place, action, form in _RULE_LISTS:
        for text in _section(layer.values, place):  # in these lists, /x starts at the root
            yield action, form.format(text=text, path=re.sub("^/+", "//", text))


def doubt_about(rule: Rule) -> str:
    """Why the rule may match nothing, which for a deny rule would go unnoticed."""
    if rule.tool == "WebFetch" and rule.pattern:
        is_sound = re.fullmatch(r"[^/\s]+", rule.domain)
        return "" if is_sound else f"{rule} matches nothing. Write it like WebFetch(domain:example.com)."
    if rule.allows_any_server:
        return f"{rule} allows nothing. Name one server, like mcp__github."
    if rule.tool == "WebSearch" and rule.pattern:
        return f"{rule} cannot limit what is searched for. Write just WebSearch."
    if rule.pattern and rule.tool.title() not in _WITH_PATTERNS and (hint := suggestion(rule.tool, _WITH_PATTERNS)):
        return f"{rule} may name no tool.{hint}"
    return ""


def _rules(layers: Sequence[Layer], root: Path, warnings: list[str]) -> tuple[Rule, ...]:
    rules = []
    for layer in layers:
        project = layer.base if layer.from_project else root
        anchors = Anchors(str(project), str(Path.home().resolve()), str(layer.base.resolve()))
        for action, text in _rule_texts(layer):
            if isinstance(text, str) and (rule := parse_rule(text, action, layer.source, anchors)):
                rules += [rule, *_behind_links(rule)]
                if doubt := doubt_about(rule):
                    warnings.append(f"In {layer.source}, {doubt}")
            else:
                warnings.append(f"In {layer.source}, {text!r} is not a rule like Tool(pattern), and is ignored.")
    return tuple(rules)
