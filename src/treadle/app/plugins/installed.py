"""The plugins that are installed, by Treadle or by Claude Code."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from treadle.app.plugins.reading import MANIFEST, PLUGIN_NAME, Plugin, listed_in, read_plugin
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.store.formats import refuse_newer
from treadle.store.home import treadle_home
from treadle.store.jsonfile import read_object

FORMAT_VERSION = 1


class Installed(NamedTuple):
    key: str  # in the settings. Claude Code's are NAME@MARKETPLACE
    folder: Path
    source: str

    @property
    def name(self) -> str:
        return self.key.partition("@")[0]

    def is_enabled(self, choices: Json) -> bool:
        return bool(choices.get(self.key, "@" not in self.key))

    def read(self, project: Path, configs: Json) -> Plugin:
        if not self.folder.is_dir():
            raise TreadleError(f"Its folder {self.folder} is gone.")
        manifest = read_object(self.folder / MANIFEST)
        if not manifest and "@" in self.key:  # then its marketplace says what it holds
            manifest = listed_in(_claudes() / "marketplaces" / self.key.partition("@")[2]).get(self.name, {})
        match configs.get(self.key):
            case {"options": dict(options)}:
                return read_plugin(self.name, self.folder, manifest, project, options)
        return read_plugin(self.name, self.folder, manifest, project, {})


def register() -> Path:
    return treadle_home() / "plugins.json"


def folder_of(name: str) -> Path:
    return treadle_home() / "plugins" / name


def sources_in(stored: Json) -> dict[str, str]:
    refuse_newer(register(), stored.get("version"), FORMAT_VERSION)
    if not isinstance(stored.get("plugins", {}), dict):
        raise TreadleError(f"{register()} is damaged: `plugins` must be an object.")
    return {name: str(source) for name, source in stored.get("plugins", {}).items()}


def installed(project: Path, warnings: list[str]) -> list[Installed]:
    found: list[Installed] = []
    for find in (_by_treadle, _by_claude_code):
        try:
            found += find(project)
        except TreadleError as error:
            warnings.append(f"Some plugins are not used. {error}")
    return found


def given(folder: Path) -> Installed:
    """A plugin that is used where it lies, for one session."""
    if not folder.is_dir():
        raise TreadleError(f"--plugin-dir takes a plugin's folder, and {folder} is no folder.")
    name = str(read_object(folder / MANIFEST).get("name") or folder.name)
    if not re.fullmatch(PLUGIN_NAME, name):
        raise TreadleError(f"The plugin in {folder} cannot be named {name!r}. Use letters, digits and hyphens.")
    return Installed(name, folder, "--plugin-dir")


def _by_treadle(project: Path) -> Iterator[Installed]:
    return (Installed(name, folder_of(name), source) for name, source in sources_in(read_object(register())).items())


def _by_claude_code(project: Path) -> Iterator[Installed]:
    plugins = read_object(_claudes() / "installed_plugins.json").get("plugins")
    for key, copies in plugins.items() if isinstance(plugins, dict) else ():
        for copy in copies if isinstance(copies, list) else [copies]:
            is_sound = "@" in key and isinstance(copy, dict) and isinstance(copy.get("installPath"), str)
            if is_sound and project.is_relative_to(str(copy.get("projectPath") or "/")):
                yield Installed(key, Path(copy["installPath"]), "Claude Code")
                break


def _claudes() -> Path:
    return Path.home() / ".claude" / "plugins"
