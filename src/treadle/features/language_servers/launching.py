"""Works out which server a file gets, and how to start it."""

import os
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.json_values import overlaid
from treadle.core.protocols import Host
from treadle.features.language_servers import LANGUAGES, ServerSettings
from treadle.features.language_servers.known import KNOWN, VIRTUALENVS, Known, Workspace

_PROJECT_PROGRAMS = ("node_modules/.bin", *(f"{name}/bin" for name in VIRTUALENVS))
_USERS_PROGRAMS = ("~/go/bin", "~/.cargo/bin", "~/.local/bin")  # often not on PATH


class Launch(NamedTuple):
    name: str
    root: Path
    server: ServerSettings  # complete, with the path of the program as its command
    known: Known
    libraries: Sequence[Path]


class Candidate(NamedTuple):
    name: str
    program: str  # its path, if it can be used
    fault: str = ""  # why not, if the user has asked for it


class Launcher:
    def __init__(self, given: Mapping[str, ServerSettings], host: Host, folders: Sequence[Path], cache: Path) -> None:
        """Only files in the `folders` are checked."""
        self.host = host
        self._given, self._folders, self._cache = given, folders, cache
        built_in = {name: ServerSettings() for name in LANGUAGES if name not in given}
        # The settings of a later layer come later, and any come before what is built in.
        servers = (*reversed(list(given.items())), *built_in.items())
        self._servers = {name: _completed(name, server) for name, server in servers if server.diagnostics}

    def launch_for(self, path: Path, warn: Callable[[str], None]) -> Launch | None:
        top = next((folder for folder in self._folders if path.is_relative_to(folder)), None)
        if top is None:
            return None
        above = [folder for folder in path.parents if folder.is_relative_to(top)]
        for name, server in self._servers.items():
            if path.suffix.lower() in server.languages:
                candidate = self._candidate(name, above)
                if candidate.program:
                    return self._launch(name, replace(server, command=candidate.program), above)
                if candidate.fault:
                    warn(candidate.fault)
        return None

    def candidates(self) -> list[Candidate]:
        """For files at the top of the project."""
        return [self._candidate(name, self._folders[:1]) for name in self._servers]

    def _candidate(self, name: str, above: Sequence[Path]) -> Candidate:
        server, known = self._servers[name], KNOWN.get(name, Known())
        programs = [server.command] if server.command else known.programs
        if server.transport != "stdio":
            return Candidate(name, "", f"The language server {name} must use stdio, and not {server.transport}.")
        if not (programs and server.extension_to_language):
            return Candidate(name, "", f"The language server {name} needs both command and extensionToLanguage.")
        if not (server.command or known.suits(Workspace(self.host, above, self._cache))):
            return Candidate(name, "")
        places = (place for program in programs for place in self._places(program, server, above))
        if program := next(filter(self._can_run, places), None):
            return Candidate(name, str(program))
        missing = f"The language server {name} needs {programs[0]}, which is not installed."
        return Candidate(name, "", missing if name in self._given else "")

    def _places(self, program: str, server: ServerSettings, above: Sequence[Path]) -> list[Path]:
        """The project's own copy comes first, as it has the version that the project is checked with."""
        if "/" in program:
            return [self._folders[0] / os.path.expanduser(program)]
        search_path = server.env.get("PATH") or self.host.env.get("PATH", os.defpath)
        folders = [folder / inner for folder in above for inner in _PROJECT_PROGRAMS]
        folders += [Path(folder) for folder in search_path.split(os.pathsep) if os.path.isabs(folder)]
        folders += map(self.host.resolve, _USERS_PROGRAMS)
        return [folder / program for folder in folders]

    def _can_run(self, path: Path) -> bool:
        with suppress(OSError, ValueError):
            info = self.host.stat(path)
            return info is not None and stat.S_ISREG(info.st_mode) and bool(info.st_mode & 0o111)
        return False

    def _launch(self, name: str, server: ServerSettings, above: list[Path]) -> Launch:
        known = _known_by_program(server.command)
        marked = (folder for marker in known.markers for folder in above if self.host.stat(folder / marker))
        root = self.host.resolve(server.workspace_folder) if server.workspace_folder else next(marked, above[-1])
        folders = [root, *(folder for folder in root.parents if folder in above)]
        tuning = known.tune(Workspace(self.host, folders, self._cache))
        server = replace(
            server,
            args=list(known.args) if server.args is None else server.args,
            env={**tuning.env, **server.env},
            initialization_options=overlaid(tuning.options, server.initialization_options or {}),
            settings=overlaid(tuning.settings, server.settings or {}),
        )
        return Launch(name, root, server, known, tuning.libraries)


def _known_by_program(command: str) -> Known:
    """Not by name, since a plugin may call pyright anything."""
    return next((known for known in KNOWN.values() if os.path.basename(command) in known.programs), Known())


def _completed(name: str, server: ServerSettings) -> ServerSettings:
    """An entry with the name of a built-in server may give only what differs."""
    return replace(server, extension_to_language=server.extension_to_language or LANGUAGES.get(name, {}))
