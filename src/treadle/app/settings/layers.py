"""Where settings come from, in order, and what an untrusted project may say."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from treadle.app.settings.keys import (
    Settings,
)
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.spelling import Trail
from treadle.providers.settings import ModelSettings
from treadle.store.home import project_key, treadle_home
from treadle.store.jsonfile import parse_object, place_in, read_object

if TYPE_CHECKING:
    from treadle.core.teams import Expert
    from treadle.features.hooks.config import Hook
    from treadle.features.mcp.services import Relay

SettingsSource = str | Path | Mapping[str, Any]
_NAMES = ("settings.json", "settings.local.json")
# What an untrusted project may still say, because it only restricts: any list, or this one value.
_RESTRICTIONS = {
    "permissions.deny": None,
    "permissions.ask": None,
    "permissions.askAlways": True,
    "sandbox.enabled": True,
    "sandbox.allowUnsandboxedCommands": False,
    "sandbox.filesystem.denyRead": None,
    "sandbox.filesystem.denyWrite": None,
    "sandbox.network.deniedDomains": None,
    "sandbox.network.allowRegistries": False,
    "sandbox.network.strictAllowlist": True,
    "completion.exclude": None,
    "memory.learn": False,
    "desktop.enabled": False,
    "diagnostics.enabled": False,
    "telemetry.content": False,
}

_OF_THE_MACHINE = ("env", "sandbox", "roles", "server", "maxDailyBudgetUsd", "maxRetries")
_IMPERSONAL = {*ModelSettings.__struct_encode_fields__, *_OF_THE_MACHINE}


class Layer(Struct, frozen=True):
    source: str
    values: Json
    base: Path  # where a rule's `/path` starts
    from_project: bool = False
    ours: bool = True  # Claude Code's files hold many keys that are not ours, and are no typing mistakes
    variables: Mapping[str, str] = {}  # for a plugin's hooks

    def where(self, trail: Trail) -> str:
        return place_in(self.source, trail)


class Extras(Struct, frozen=True, kw_only=True):
    """What Claude Code's flags and its SDK can ask of an agent, beyond the arguments of `Agent`."""

    layers: Sequence[Layer] = ()  # over the given settings
    project: bool = True  # whether the project's settings, servers, instructions, skills and agents are used
    local: bool = True  # likewise, for its settings.local.json and CLAUDE.local.md
    asks_in_bypass: bool = False  # ask rules hold in that mode too, as they do in Claude Code
    plugin_folders: Sequence[Path] = ()
    experts: "Sequence[Expert]" = ()
    skills: Sequence[str] | None = None  # the only ones that the model is offered
    hooks: "Sequence[Hook]" = ()  # the program's own, which no setting turns off
    program: "Relay | None" = None  # that drives the session, and may have MCP servers inside it

    def uses(self, layer: Layer) -> bool:
        return not layer.from_project or (self.local if layer.source.endswith(_NAMES[1]) else self.project)


def possible_files(root: Path) -> list[Path]:
    """All that would be read if they existed."""
    return [*(path for path, _, _ in _stored_places(root)), *_files_in(folders_above(root))]


def _files_in(folders: Sequence[Path]) -> list[Path]:
    return [folder / own / name for folder in folders for name in _NAMES for own in (".claude", ".treadle")]


def _stored_places(root: Path) -> list[tuple[Path, Path, bool]]:
    homes = (Path.home() / ".claude", treadle_home())
    places = [(home / name, home, False) for name in _NAMES for home in homes]
    places += [(home / "projects" / project_key(root) / _NAMES[0], root, False) for home in homes]
    return places + [(path, root, True) for path in _files_in([root])]


def stored_layers(root: Path) -> list[Layer]:
    """The five files, each just above its twin from Claude Code."""
    layers: dict[Path, Layer] = {}
    for path, base, from_project in _stored_places(root):
        if values := read_object(path):  # in the home folder itself, the project's files are the user's
            layers.setdefault(
                path.resolve(),
                Layer(
                    str(path),
                    values,
                    base,
                    from_project,
                    ours=path.parent.name != ".claude" and not path.is_relative_to(Path.home() / ".claude"),
                ),
            )
    return list(layers.values())


def folders_above(root: Path) -> list[Path]:
    """Up to the top of the repository."""
    folders = (root, *root.parents)
    depth = next((place for place, folder in enumerate(folders) if os.path.lexists(folder / ".git")), 0)
    return [folder for folder in folders[1 : depth + 1] if not Path.home().resolve().is_relative_to(folder)]


def outer_layers(root: Path) -> list[Layer]:
    """Starting in a subfolder must lift no ban."""
    paths = _files_in(folders_above(root))
    layers = (Layer(str(path), read_object(path), path.parents[1], from_project=True, ours=False) for path in paths)
    return [layer for layer in layers if layer.values]


def project_layers(layers: Sequence[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.from_project]


def given_layers(given: SettingsSource | None, root: Path) -> Iterator[Layer]:
    if isinstance(given, Mapping):
        yield Layer("the settings argument", dict(given), root)
    elif isinstance(given, str) and given.lstrip().startswith("{"):
        yield Layer("--settings", parse_object(given, "--settings"), root)
    elif given is not None:
        path = Path(given).expanduser().absolute()
        if not path.exists():
            raise TreadleError(f"The settings file {path} does not exist.")
        yield Layer(str(path), read_object(path), path.parent)


def section_of(values: Json, place: str) -> Any:
    for key in filter(None, place.split(".")):
        values = values.get(key, {})
    return values


def restrictions_only(layer: Layer) -> Layer:
    kept: Json = {}
    for place, wanted in _RESTRICTIONS.items():
        if isinstance(value := section_of(layer.values, place), list) or value is wanted:
            for key in reversed(place.split(".")):
                value = {key: value}
            kept = merged_values(kept, value)
    return msgspec.structs.replace(layer, values=kept)


def without_roles(layer: Layer) -> Layer:
    return msgspec.structs.replace(layer, values={key: value for key, value in layer.values.items() if key != "roles"})


def is_personal_in(layers: Sequence[Layer]) -> bool:
    """A project has no say in it, or it could switch off the user's hooks."""
    said = [layer.values["personal"] for layer in layers if "personal" in layer.values and not layer.from_project]
    return bool(said[-1]) if said else True


def impersonal(layer: Layer) -> Layer:
    """What it takes to reach a model and run commands on this machine, and all that restricts."""
    needed = {key: value for key, value in layer.values.items() if key in _IMPERSONAL}
    permissions = {key: value for key, value in restrictions_only(layer).values.items() if key == "permissions"}
    return msgspec.structs.replace(layer, values=needed | permissions)


def has_a_say(layer: Layer) -> bool:
    restricted = msgspec.convert(restrictions_only(layer).values, Settings)
    said: Json = layer.values | {"hooks": layer.values.get("hooks") or None, "roles": {}}
    return msgspec.convert(said, Settings) != restricted


def merged_values(lower: Any, upper: Any) -> Any:
    if isinstance(lower, dict) and isinstance(upper, dict):
        return lower | {key: merged_values(lower.get(key), value) for key, value in upper.items()}
    if isinstance(lower, list) and isinstance(upper, list):
        return lower + upper
    return upper
