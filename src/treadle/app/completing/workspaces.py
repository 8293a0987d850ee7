"""Which project a file belongs to, and which projects have a say in whether it is sent."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from treadle.app.completing.finding import Finder, Given
from treadle.app.completing.workspace import Terms, Workspace
from treadle.core.effects import ReadPath, is_within


class Workspaces:
    def __init__(self, given: Given, make_finder: Callable[[Path, Given], Finder]) -> None:
        self.folders: list[str] = []  # that the editor has open, as real paths
        self._given, self._make_finder = given, make_finder
        self._home = os.path.realpath(Path.home())
        self._by_root: dict[str, Workspace] = {}
        # Neovim names a file in a linked folder by its target, which leaves only this to tell whose rules guard it.
        self._started_in: list[str] = []
        with suppress(FileNotFoundError):
            self._started_in = self._marked_around(os.getcwd())

    def terms(self, root: str) -> Terms:
        if root not in self._by_root:
            self._by_root[root] = Workspace(Path(root), self._given, self._make_finder)
        return self._by_root[root].terms()

    def root_of(self, path: str) -> tuple[str, bool]:
        """The file's root, and whether that is a project and not just the folder that a stray file is in."""
        if not path:
            return (self.folders[0], True) if self.folders else (os.getcwd(), False)
        folder = os.path.realpath(os.path.dirname(path))
        opened = [one for one in self.folders if is_within(folder, one)]
        root = max(opened or self._marked_around(folder), key=len, default="")
        return root or folder, bool(root)

    def objections(self, files: frozenset[ReadPath], terms: Terms) -> dict[ReadPath, str]:
        """Beside those `terms`, each project around a file can ban it, whichever folder the editor has opened."""
        own = str(terms.root)
        found: dict[ReadPath, str] = {}
        marked = frozenset(filter(_is_marked, _folders_around(files, self._home) - {own}))
        for root, guarded in _guards(files, (own, *self._started_in), tuple(self.folders), marked).items():
            bans = terms.bans if root == own else self.terms(os.path.realpath(root)).bans
            for file in guarded:
                if objection := bans.objection(file):
                    found.setdefault(file, objection)
        return found

    async def close(self) -> None:
        await asyncio.gather(*(one.close() for one in self._by_root.values()))

    def _marked_around(self, folder: str) -> list[str]:
        return list(filter(_is_marked, _upwards(folder, self._home)))


@lru_cache(maxsize=1)  # most keystrokes are about the same files
def _guards(
    files: frozenset[ReadPath], always: tuple[str, ...], opened: tuple[str, ...], marked: frozenset[str]
) -> dict[str, set[ReadPath]]:
    """By each project's root, the files in which it has a say."""
    guards: dict[str, set[ReadPath]] = {}
    for file in files:
        for folder in _folders_of(file):
            holding = [one for one in opened if is_within(folder, one)] or opened
            for root in (*always, *holding, *sorted(one for one in marked if is_within(folder, one))):
                guards.setdefault(root, set()).add(file)
    return guards


@lru_cache(maxsize=1)
def _folders_around(files: frozenset[ReadPath], home: str) -> set[str]:
    return {one for file in files for folder in _folders_of(file) for one in _upwards(folder, home)}


def _folders_of(file: ReadPath) -> list[str]:
    return [path.rpartition("/")[0] for path in (file.path, file.alias) if path]


def _upwards(folder: str, home: str) -> Iterator[str]:
    """The folder and those above it that could be a project."""
    while folder and folder != home:
        yield folder
        folder = folder.rpartition("/")[0]


def _is_marked(folder: str) -> bool:
    """Whether the folder is the top of a project."""
    return any(os.access(f"{folder}/{name}", os.F_OK) for name in (".git", ".treadle", ".claude"))
