"""Finds what the walls must cover: repositories, agent config, credentials and banned files."""

import os
import re
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from treadle.core.effects import is_within
from treadle.core.errors import ToolError
from treadle.host.sandbox import Plan
from treadle.host.sandbox.credentials import SUSPECTS, holds_a_secret
from treadle.host.sandbox.repositories import guarded_parts, outer_git_folder
from treadle.host.sandbox.walls import Access, Walls, upwards
from treadle.policy.places import PROTECTED_NAMES
from treadle.policy.rules import Rule

MOST_FOLDERS = 50_000
MOST_WALLS = 2_000

_NOT_ENTERED = frozenset({"node_modules", "__pycache__", ".tox", ".hg", ".svn"})
_MARKERS = frozenset({"pyvenv.cfg", "CACHEDIR.TAG"})
_SETTLED_NS = 20_000_000


class _Folder(NamedTuple):
    stamp: tuple[int, int]
    subfolders: list[str]
    finds: list[tuple[str, Access]]


class Survey:
    """Each look after the first costs one stat a folder."""

    def __init__(self, plan: Plan, made_by_commands: Container[str]) -> None:
        """A command may go on changing the config of the repositories that are `made_by_commands`."""
        self._made_by_commands = made_by_commands
        self._plan = plan
        self.ban(plan.bans)
        self._last_wanted: object = None
        self._last_walls = Walls()
        self._suspects: dict[str, tuple[int, bool]] = {}
        self._git_folders = list(filter(None, (outer_git_folder(folder, plan.home) for folder in plan.folders)))
        projects = (*plan.folders, *self._git_folders)
        viewed = projects if plan.is_read_only else ()
        writable: dict[str, Access] = dict.fromkeys((*projects, plan.temp, plan.cache), "writable")
        shown: dict[str, Access] = dict.fromkeys(plan.shown, "read-only")
        self._open_walls = Walls(shown | writable | dict.fromkeys((*viewed, *plan.outputs), "read-only"), viewed=viewed)

    def ban(self, bans: Sequence[Rule]) -> None:
        """From the next look on."""
        self._bans = [(rule.path_matcher(), rule.guards_reading) for rule in bans]
        self._ban_places = [(rule.fixed_start(), rule.has_wildcards, rule.guards_reading) for rule in bans]
        self._folders: dict[str, _Folder] = {}

    def repositories(self) -> list[str]:
        """The path of each `.git`."""
        return [path for path, _ in self._finds() if path.endswith("/.git")]

    def last_repositories(self) -> list[str]:
        """Those that the last look found."""
        return [path for folder in self._folders.values() for path, _ in folder.finds if path.endswith("/.git")]

    @property
    def size(self) -> int:
        """How many folders the last look took in."""
        return len(self._folders)

    def walls(self) -> Walls:
        """The very same object, for as long as nothing changes."""
        wanted = [(path, access, _identity(path)) for path, access in self._wanted()]
        gone = frozenset(path for path in self._open_walls.places if not os.access(path, os.F_OK))
        if (wanted, gone) != self._last_wanted:
            self._last_walls = self._build([(path, access, bool(identity)) for path, access, identity in wanted], gone)
            self._last_wanted = wanted, gone
        return self._last_walls

    def _build(self, wanted: list[tuple[str, Access, bool]], gone: frozenset[str]) -> Walls:
        places, absent, pinned = dict(self._open_walls.places), set(gone), set[str]()
        # What is hidden goes first, or a read-only link into it would open its target.
        for path, access, exists in sorted(wanted, key=lambda one: (one[1] != "hidden", one[0])):
            for name in {path, os.path.realpath(path)} if exists else {path}:
                around = Walls(places).access(name)
                if name in self._open_walls.places or around in ("hidden", access):
                    continue
                places[name] = access
                if not exists or os.path.islink(name) or not os.path.exists(name):
                    absent.add(name)
                elif around == "writable" and self._depends_on_its_folder(name):
                    pinned.update(upwards(name))
        if len(places) > MOST_WALLS:
            raise ToolError(f"The deny rules name over {MOST_WALLS:,} files, the sandbox's limit. Name their folders.")
        movable = (folder for folder in pinned - set(places) if Walls(places).access(folder) == "writable")
        return Walls(places, frozenset(absent), frozenset(movable), self._open_walls.viewed)

    def _wanted(self) -> Iterator[tuple[str, Access]]:
        plan = self._plan
        yield from ((path, "hidden") for path in (plan.state, *plan.credentials))
        for path in (*(f"{plan.home}/{name}" for name in SUSPECTS), *plan.config):
            if self._is_secret(path):
                yield path, "hidden"
        yield from ((path, "read-only") for path in plan.config)
        for folder in plan.folders:
            yield from ((f"{folder}/{name}", "read-only") for name in PROTECTED_NAMES - {".git"})
        yield from ((path, "hidden" if hides else "read-only") for path, wild, hides in self._ban_places if not wild)
        repositories = list(self._git_folders)
        for path, access in self._finds():
            if not path.endswith("/.git") or access == "hidden":
                yield path, access
            elif path not in self._made_by_commands:
                repositories.append(path)
        yield from ((part, "read-only") for path in repositories for part in guarded_parts(path))

    def _depends_on_its_folder(self, path: str) -> bool:
        """`Read(.env)` would follow the file to any folder, but `Read(./config/key)` would not."""
        elsewhere = f"/elsewhere/{os.path.basename(path)}"
        by_a_rule = any(regex.fullmatch(path) and not regex.fullmatch(elsewhere) for regex, _ in self._bans)
        return (
            by_a_rule
            or "/.git/" in path
            or any(is_within(path, place) for place in (*self._plan.credentials, self._plan.state))
        )

    def _is_secret(self, path: str) -> bool:
        if not os.access(path, os.R_OK):
            return False
        changed = os.stat(path).st_ctime_ns
        if self._suspects.get(path, (0, False))[0] != changed:
            self._suspects[path] = changed, holds_a_secret(path, self._plan.redactor)
        return self._suspects[path][1]

    def _finds(self) -> Iterator[tuple[str, Access]]:
        starts = (path for path, wild, _ in self._ban_places if wild)
        waiting = list(dict.fromkeys((*self._plan.folders, *filter(None, starts))))
        known, self._folders = self._folders, {}
        for path in waiting:  # it grows, so the nearest folders come first
            if len(self._folders) < MOST_FOLDERS and path not in self._folders:
                with suppress(OSError):
                    info = os.stat(path)
                    folder = known.get(path)
                    if not folder or folder.stamp != (info.st_ino, info.st_ctime_ns):
                        folder = self._list(path, info)
                    self._folders[path] = folder
                    waiting += folder.subfolders
                    yield from folder.finds

    def _list(self, path: str, info: os.stat_result) -> _Folder:
        settled = time.time_ns() - info.st_ctime_ns > (_SETTLED_NS if info.st_ctime_ns % 10**9 else 2 * 10**9)
        folder = _Folder((info.st_ino, info.st_ctime_ns if settled else 0), [], [])
        with os.scandir(path) as scan:
            entries = list(scan)
        is_generated = path not in self._plan.folders and any(entry.name in _MARKERS for entry in entries)
        for entry in entries:
            bans = [hides for regex, hides in self._bans if regex.fullmatch(entry.path)]
            if bans or entry.name in PROTECTED_NAMES:
                folder.finds.append((entry.path, "hidden" if any(bans) else "read-only"))
            skipped = any(bans) or entry.name in _NOT_ENTERED or entry.name in (".git", ".treadle") or is_generated
            if not skipped and entry.is_dir(follow_symlinks=False) and not re.match("/(proc|sys|dev)$", entry.path):
                folder.subfolders.append(entry.path)
        return folder


def _identity(path: str) -> tuple[int, ...]:
    """Empty if nothing is there. Most of these paths are absent, and `access` is the quickest to say so."""
    found: tuple[int, ...] = ()
    if os.access(path, os.F_OK, follow_symlinks=False):
        with suppress(OSError):
            found = (os.lstat(path).st_ino,)
            found += (os.stat(path).st_ino,)
    return found
