"""Which project a file belongs to, and which projects have a say in whether it is sent."""

import asyncio
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from treadle.app.completing.bans import Bans
from treadle.app.completing.finding import Finder, Given
from treadle.app.completing.workspace import Terms, Workspace
from treadle.core.effects import ReadPath, is_within


class Workspaces:
    def __init__(self, given: Given, make_finder: Callable[[Path, Given], Finder]) -> None:
        self.folders: list[str] = []  # that the editor has open, as real paths
        self._given, self._make_finder = given, make_finder
        self._home = os.path.realpath(Path.home())
        self._by_root: dict[str, Workspace] = {}

    def terms(self, root: str) -> Terms:
        if root not in self._by_root:
            self._by_root[root] = Workspace(Path(root), self._given, self._make_finder)
        return self._by_root[root].terms()

    def root_of(self, path: str) -> tuple[str, bool]:
        """With whether it is a project, and not just the folder that a stray file is in."""
        if not path:
            return (self.folders[0], True) if self.folders else (os.getcwd(), False)
        folder = os.path.realpath(os.path.dirname(path))
        opened = [one for one in self.folders if is_within(folder, one)]
        root = max(opened or self._marked_around(folder, {}), key=len, default="")
        return root or folder, bool(root)

    def objections(self, files: Iterable[ReadPath], terms: Terms) -> dict[ReadPath, str]:
        """Beside those `terms`, each project around a file can ban it, whichever folder the editor has opened."""
        current = {str(terms.root): terms.bans}
        marked: dict[str, list[str]] = {}
        by_folder: dict[str, list[Bans]] = {}

        def bans_around(path: str) -> list[Bans]:
            if (folder := path.rpartition("/")[0]) not in by_folder:
                opened = [one for one in self.folders if is_within(folder, one)] or self.folders
                roots = dict.fromkeys([str(terms.root), *opened, *self._marked_around(folder, marked)])
                for root in roots.keys() - current:
                    current[root] = self.terms(os.path.realpath(root)).bans
                by_folder[folder] = [current[root] for root in roots]
            return by_folder[folder]

        found: dict[ReadPath, str] = {}
        for file in files:
            for bans in bans_around(file.path) + (bans_around(file.alias) if file.alias else []):
                if objection := bans.objection(file):
                    found.setdefault(file, objection)
        return found

    async def close(self) -> None:
        await asyncio.gather(*(one.close() for one in self._by_root.values()))

    def _marked_around(self, folder: str, known: dict[str, list[str]]) -> list[str]:
        if not folder or folder == self._home:
            return []
        if folder not in known:
            known[folder] = [folder] * _is_marked(folder) + self._marked_around(folder.rpartition("/")[0], known)
        return known[folder]


def _is_marked(folder: str) -> bool:
    has, exists = os.access, os.F_OK
    return has(f"{folder}/.git", exists) or has(f"{folder}/.treadle", exists) or has(f"{folder}/.claude", exists)
