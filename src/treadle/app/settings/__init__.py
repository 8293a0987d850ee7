"""`load` merges the settings, as far as it is trusted. `keys.py` has each setting, and `layers.py` the files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from treadle.app.settings.checking import check
from treadle.app.settings.keys import Settings
from treadle.app.settings.layers import (
    Extras,
    Layer,
    SettingsSource,
    given_layers,
    has_a_say,
    impersonal,
    is_personal_in,
    merged_values,
    outer_layers,
    project_layers,
    restrictions_only,
    stored_layers,
    without_roles,
)
from treadle.app.settings.mcp_sources import PROJECT_FILE, Entry, configured_servers, slips_in_servers
from treadle.app.settings.rules import rules_in
from treadle.app.settings.trust import had_no_servers, is_trusted, runnable_files, trusted_content
from treadle.core.errors import TreadleError, describe
from treadle.core.messages import Json
from treadle.policy.rules import Rule
from treadle.store.home import make_private_folder, treadle_home

if TYPE_CHECKING:
    from treadle.app.plugins.reading import Plugin

_HOW_TO_TRUST = "Run `treadle trust`, or pass --trust for one run."
_NO_EXTRAS = Extras()


class Loaded(Struct, frozen=True):
    """The merged settings, with all else that was read with them."""

    settings: Settings
    rules: tuple[Rule, ...]
    warnings: tuple[str, ...]
    model_borrowed_from: str = ""  # a file of Claude Code's, which can reach models that we cannot
    files: tuple[str, ...] = ()  # that the settings came from
    layers: tuple[Layer, ...] = ()  # as far as they apply
    servers: Mapping[str, Entry] = {}  # of MCP
    plugins: "tuple[Plugin, ...]" = ()
    is_trusted_for_now: bool = False  # by a flag, whatever the project holds
    withheld: tuple[str, ...] = ()  # variables that are a server's own: no command, hook or log gets them
    extras: Extras = _NO_EXTRAS

    def with_servers(self, given: Mapping[str, Entry], *, only: bool) -> "Loaded":
        files = (os.path.realpath(entry.source) for entry in given.values() if os.path.isabs(entry.source))
        servers = given if only else {**self.servers, **given}
        warnings = (*self.warnings, *slips_in_servers(given))
        return msgspec.structs.replace(
            self, servers=servers, files=(*self.files, *dict.fromkeys(files)), warnings=warnings
        )

    @property
    def hook_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.values.get("hooks") and not self.settings.disable_all_hooks]


def load(
    root: Path, given: SettingsSource | None, arguments: Json, *, trust: bool, extras: Extras = _NO_EXTRAS
) -> Loaded:
    """Merge every layer, lowest first. `arguments` are flags or Agent arguments, in the shape of settings."""
    layers = [*stored_layers(root), *given_layers(given, root), *extras.layers, Layer("the arguments", arguments, root)]
    outer = outer_layers(root)
    warnings = [warning for layer in (*outer, *layers) for warning in check(layer)]
    overreaching = [layer.source for layer in project_layers(layers) if "roles" in layer.values]
    warnings += (f"In {source}, `roles` is ignored: a project cannot say who may use it." for source in overreaching)
    is_personal = is_personal_in(layers)
    if not is_personal:
        stored = {layer.source for layer in stored_layers(root) if not layer.from_project}
        layers = [impersonal(layer) if layer.source in stored else layer for layer in layers]
    layers, uses_servers = _as_far_as_trusted(root, layers, extras, warnings, trust=trust)
    layers = [layer if extras.uses(layer) else restrictions_only(layer) for layer in layers]
    layers = [*map(restrictions_only, outer), *(without_roles(one) if one.from_project else one for one in layers)]
    merged: Json = reduce(merged_values, (layer.values for layer in layers), {})
    given_plugins = [_plugin_in(folder, root, merged) for folder in extras.plugin_folders]
    if plugins := (*given_plugins, *(_plugins(root, merged, given_plugins, warnings) if is_personal else ())):
        layers = [*(layer for plugin in plugins for layer in plugin_layers(plugin)), *layers]
        merged = reduce(merged_values, (layer.values for layer in layers), {})
    rules = rules_in(layers, root, warnings)
    chooser = next((layer for layer in reversed(layers) if "model" in layer.values), layers[-1])
    files = tuple(os.path.realpath(layer.source) for layer in layers if os.path.isabs(layer.source))
    borrowed_from = "" if chooser.ours else chooser.source
    servers = configured_servers(root, layers, warnings, trusted=uses_servers, personal=is_personal)
    warnings += (*slips_in_servers(servers), *(slip for plugin in plugins for slip in plugin.slips))
    settings = msgspec.convert(merged | {"personal": is_personal}, Settings)
    loaded = Loaded(settings, rules, tuple(warnings), borrowed_from, files, tuple(layers), servers, plugins, trust)
    return msgspec.structs.replace(loaded, extras=extras)


def _as_far_as_trusted(
    root: Path, layers: list[Layer], extras: Extras, warnings: list[str], *, trust: bool
) -> tuple[list[Layer], bool]:
    """The layers, of which an untrusted project's can only restrict, and whether its MCP servers may start."""
    need_trust = [layer.source for layer in project_layers(layers) if has_a_say(layer) and extras.uses(layer)]
    own = [layer.values for layer in project_layers(layers)]
    if is_planted := _may_be_planted(root, own):
        warnings.append(f"A user may have made {PROJECT_FILE}, so it is not used. If it is sound, run `treadle trust`.")
    has_servers = not is_planted and os.path.isfile(root / PROJECT_FILE)
    trusted = trust or (
        bool(need_trust or has_servers) and is_trusted(root, trusted_content(root, own, with_servers=has_servers))
    )
    if has_servers and extras.project and not trusted:
        warnings.append(
            f"The servers in {PROJECT_FILE} are not started, as this project is not trusted. {_HOW_TO_TRUST}"
        )
    if need_trust and not trusted:
        layers = [restrictions_only(layer) if layer.from_project else layer for layer in layers]
        warnings.append(
            f"Only the deny and ask rules in {' and '.join(need_trust)} apply, "
            f"as this project is not trusted as it is now. {_HOW_TO_TRUST}"
        )
    return layers, trusted and extras.project and not is_planted


def _may_be_planted(root: Path, own: list[Json]) -> bool:
    if not (os.path.lexists(root / PROJECT_FILE) and had_no_servers(root).exists()):
        return False
    return not (os.path.isfile(root / PROJECT_FILE) and is_trusted(root, trusted_content(root, own)))


def awaits_trust(root: Path) -> bool:
    """Whether the project has config that would take effect, and that the user has not accepted as it is now."""
    layers = project_layers(stored_layers(root))
    has_config = any(map(has_a_say, layers)) or runnable_files(root)
    return bool(has_config) and not is_trusted(root, trusted_content(root, [layer.values for layer in layers]))


def plugin_layers(plugin: "Plugin") -> list[Layer]:
    """Raises TreadleError for a wrong value."""
    source, base = f"the plugin {plugin.name}", Path(plugin.root)
    layers = [Layer(source, values, base, ours=False, variables=plugin.variables) for values in plugin.settings]
    for layer in layers:
        list(check(layer))
    return layers


def _plugin_in(folder: Path, root: Path, merged: Json) -> "Plugin":
    from treadle.app.plugins.installed import given

    plugin = given(folder).read(root, merged.get("pluginConfigs", {}))
    make_private_folder(Path(plugin.variables["CLAUDE_PLUGIN_DATA"]))
    return plugin


def _plugins(root: Path, merged: Json, given: "Sequence[Plugin]", warnings: list[str]) -> "Iterator[Plugin]":
    choices, names = merged.get("enabledPlugins", {}), {plugin.name for plugin in given}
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
