"""A spare copy of a `.git`. Undo leaves a repository alone, unless a command has wrecked it."""

import os
from contextlib import suppress

from treadle.core.events import FileChange
from treadle.host.checkpoints.scanning import Tree
from treadle.store.versions import Versions


class Repository:
    def __init__(self, folder: bytes, versions: Versions, room: int) -> None:
        """Raises OSError if the folder is no repository."""
        self.folder = folder
        self.tree = Tree(folder, versions, room, ())
        # Git never removes this folder. While it is held open, one made in its place cannot get the same inode.
        self._packs = os.open(folder + b"/objects/pack", os.O_RDONLY | os.O_DIRECTORY)
        self._saved_at: int | None = None

    @property
    def is_whole(self) -> bool:
        with suppress(OSError):
            is_the_same = os.path.samestat(os.fstat(self._packs), os.stat(self.folder + b"/objects/pack"))
            return is_the_same and os.path.exists(self.folder + b"/HEAD") and os.path.exists(self.folder + b"/refs")
        return False

    def save(self) -> None:
        """Copy it the first time, and whenever HEAD has moved."""
        moved_at = 0
        with suppress(OSError):
            moved_at = os.stat(self.folder + b"/logs/HEAD").st_ctime_ns
        if moved_at != self._saved_at:
            self.tree.scan()
            self._saved_at = moved_at

    def damage(self) -> list[FileChange]:
        """New files are no part of it, so that undo never removes an object."""
        return [change for change in self.tree.scan() if change.before]

    def close(self) -> None:
        os.close(self._packs)
