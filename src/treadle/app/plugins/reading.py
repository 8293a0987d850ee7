"""What one plugin holds."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from treadle.core.effects import is_within
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.spelling import slips_among
from treadle.features.skills.catalogue import Place
from treadle.store.home import treadle_home
from treadle.store.jsonfile import place_in, read_object

MANIFEST = ".claude-plugin/plugin.json"
MARKETPLACE = ".claude-plugin/marketplace.json"
PLUGIN_NAME = r"\w[\w.-]{0,63}"

_KEYS = ("name", "description", "userConfig", "hooks", "mcpServers", "lspServers", "skills", "commands", "agents")


class Plugin(Struct, frozen=True):
    name: str
    root: str
    description: str
    places: list[Place]
    settings: list[Json]  # one for each file of hooks, and one for the servers
    variables: Mapping[str, str]
    agents: list[Place]
    slips: list[str]  # in its manifest


def read_plugin(name: str, folder: Path, manifest: Json, project: Path, options: Json) -> Plugin:
    """`options` are the user's values for what the manifest's `userConfig` names."""
    root = os.path.realpath(folder)
    declared = manifest.get("userConfig")
    defaults = {key: one.get("default") for key, one in _objects(declared).items()}
    chosen = {key: str(value) for key, value in (defaults | options).items() if value is not None}
    paths = {
        "CLAUDE_PLUGIN_ROOT": root,
        "CLAUDE_PLUGIN_DATA": str(treadle_home() / "plugin-data" / name),
        "CLAUDE_PROJECT_DIR": str(project),
    }
    values = paths | {f"user_config.{key}": value for key, value in chosen.items()}

    settings = [{"hooks": config} for config in _configs(root, manifest, "hooks", "hooks/hooks.json")]
    settings.append(_servers(name, root, manifest, values, paths))
    skills = _skill_folders(root, manifest)
    commands = _paths(root, manifest.get("commands")) or [f"{root}/commands"]
    places = [Place(path, "skills", "plugin", f"{name}:", values) for path in skills]
    places += (Place(path, "commands", "plugin", f"{name}:", values) for path in commands)
    variables = paths | {f"CLAUDE_PLUGIN_OPTION_{key.upper()}": value for key, value in chosen.items()}
    folders = _paths(root, manifest.get("agents")) or [f"{root}/agents"]
    agents = [Place(path, "agents", "plugin", f"{name}:", values) for path in folders]
    slips = list(slips_among(manifest, _KEYS, partial(place_in, f"{root}/{MANIFEST}")))
    return Plugin(name, root, str(manifest.get("description") or ""), places, settings, variables, agents, slips)


def listed_in(marketplace: Path) -> dict[str, Json]:
    """The entries of the marketplace in this folder, by name."""
    entries = read_object(marketplace / MARKETPLACE).get("plugins")
    return {str(one.get("name")): one for one in entries if isinstance(one, dict)} if isinstance(entries, list) else {}


def inside(root: str, name: str) -> str:
    path = os.path.realpath(os.path.join(root, name.removeprefix("${CLAUDE_PLUGIN_ROOT}/").replace("\0", "")))
    if not is_within(path, root):
        raise TreadleError(f"It names {name}, which is outside its folder.")
    return path


def _servers(plugin: str, root: str, manifest: Json, values: Mapping[str, str], paths: dict[str, str]) -> Json:
    """Its MCP and language servers, as settings. `values` fill in `${...}`, and a command gets `paths` as variables."""

    def declared(key: str, usual: str) -> Json:
        found = {name: one for config in _configs(root, manifest, key, usual) for name, one in _objects(config).items()}
        return {f"plugin_{plugin}_{name}": _expanded(config, values) for name, config in found.items()}

    mcp = declared("mcpServers", ".mcp.json")
    for server in mcp.values():
        if "command" in server:
            env = server.get("env")
            server["env"] = paths | (env if isinstance(env, dict) else {})
    return {"mcpServers": mcp, "lspServers": declared("lspServers", ".lsp.json")}


def _skill_folders(root: str, manifest: Json) -> list[str]:
    named = _paths(root, manifest.get("skills"))
    if named and manifest.get("strict") is False:  # a marketplace may pick a few out of a shared folder
        return named
    own = [root] if os.path.isfile(f"{root}/SKILL.md") else []
    return [*named, *own, f"{root}/skills"]


def _paths(root: str, given: Any) -> list[str]:
    return [inside(root, name) for name in (given if isinstance(given, list) else [given]) if isinstance(name, str)]


def _configs(root: str, manifest: Json, key: str, usual: str) -> Iterator[Json]:
    """The manifest may hold them, or name their files. Either way they may be wrapped in their key."""
    given = manifest.get(key)
    files = [read_object(Path(path)) for path in dict.fromkeys([inside(root, usual), *_paths(root, given)])]
    for config in (*files, *(given if isinstance(given, list) else [given])):
        if config and isinstance(config, dict):
            yield config.get(key, config)


def _objects(value: Any) -> dict[str, Json]:
    return {key: one for key, one in value.items() if isinstance(one, dict)} if isinstance(value, dict) else {}


def _expanded(value: Any, values: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, values) for item in value]
    if isinstance(value, str):
        return re.sub(r"\$\{([\w.]+)\}", lambda match: values.get(match[1], match[0]), value)
    return value
