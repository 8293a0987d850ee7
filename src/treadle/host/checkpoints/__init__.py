"""Checkpoints of the user's files. Nothing here loads or opens until a call is about to change one.

`scanning.py` finds what has changed, `restoring.py` puts it back, and `files.py` spells a file's version as text.
"""

import os
import threading
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from treadle.core.effects import is_within
from treadle.core.errors import TreadleError
from treadle.core.events import FileChange
from treadle.core.text import some

if TYPE_CHECKING:
    from treadle.host.checkpoints.repositories import Repository
    from treadle.host.checkpoints.scanning import Tree
    from treadle.store.versions import Versions


class FileCheckpoints:
    """Implements `core.protocols.Checkpoints`. With a `cap` of 0, it saves nothing new."""

    def __init__(self, store: Path, session_id: str, folders: Sequence[str], skipped: Sequence[str], cap: int) -> None:
        self._path, self._session_id, self._skipped, self._cap = store, session_id, skipped, cap
        outermost = (one for one in folders if not any(one != other and is_within(one, other) for other in folders))
        self._roots = [os.fsencode(folder) for folder in dict.fromkeys(outermost)]
        self._lock = threading.RLock()  # a scan goes on in its thread after an interrupt
        self._versions: Versions | None = None
        self._trees: list[Tree] = []
        self._repositories: list[Repository] = []
        self._times_trimmed = 0
        self._settled = True
        self._changes: list[FileChange] = []
        self._remarks: list[str] = []
        self._written: dict[bytes, str] = {}  # since the last scan, and logged already

    @property
    def has_started(self) -> bool:
        return bool(self._trees)

    def scan(self, *, quickly: bool = False) -> None:
        if not self._cap:
            return
        from treadle.host.checkpoints.strays import killed_in

        with self._store() as versions:
            killed = {root: set(killed_in(versions, root)) - {self._session_id} for root in self._roots}
            # Another session's trimming may have dropped contents that the listings in memory count on.
            if not self._trees or versions.times_trimmed != self._times_trimmed:
                self._load(versions)
            else:
                self._rescan(versions, quickly=quickly)
            self._written.clear()
            self._look_after_repositories(versions)
            if self._settled or any(killed.values()):  # a killed session now has all of its changes on record
                for root in self._roots:
                    versions.mark(root, unsettled=self._session_id, settled=killed[root])
                self._settled = False
            self._keep_under_cap(versions)

    def take_changes(self) -> list[FileChange]:
        taken, self._changes = self._changes, []
        return taken

    def take_remarks(self) -> list[str]:
        taken, self._remarks = self._remarks, []
        return taken

    def versions_along(self, paths: Sequence[str]) -> dict[bytes, str]:
        if not self._cap:
            return {}
        missing = [folder for path in paths for folder in reversed(Path(path).parents) if not folder.exists()]
        with self._store() as versions:
            self._keep_under_cap(versions)
            before = self.save(map(os.fsencode, [*map(str, missing), *paths]))
            self._intend(versions, list(before), before)
            return before

    def changes_since(self, versions: Mapping[bytes, str]) -> list[FileChange]:
        now = {name: self._version_even_if_full(name) for name in versions}
        self._written |= now
        return [FileChange.of(name, before, now[name]) for name, before in versions.items() if before != now[name]]

    def confirm(self) -> None:
        if self._versions:
            with suppress(TreadleError), self._store() as versions:
                if not self._changes:  # a scan that went on after an interrupt may have found more
                    versions.drop_strays(self._session_id)

    def settle(self) -> None:
        if not self._settled:
            with suppress(TreadleError), self._store() as versions:
                for root in self._roots:
                    versions.mark(root, settled=[self._session_id])
                self._settled = True
        self.confirm()

    def strays(self) -> list[FileChange]:
        if not self._path.exists():
            return []
        from treadle.host.checkpoints.strays import recover

        with self._store() as versions:
            if versions.unsettled_roots(self._session_id):
                self.scan()
            return [*recover(versions, self._session_id, self.save), *self.take_changes()]

    def save(self, paths: Iterable[bytes], *, even_if_large: Container[bytes] = ()) -> dict[bytes, str]:
        from treadle.host.checkpoints.files import LARGEST_REPLACED, LARGEST_SAVED, hash_in, version_at

        with self._store() as versions:
            limits = {path: LARGEST_REPLACED if path in even_if_large else LARGEST_SAVED for path in paths}
            saved = {path: version_at(path, versions, largest) for path, largest in limits.items()}
            versions.flush(map(hash_in, saved.values()))
            return saved

    def content(self, version: str) -> bytes:
        from treadle.host.checkpoints.files import hash_in

        with self._store() as versions:
            return versions.get(hash_in(version))

    def can_make(self, change: FileChange) -> bool:
        from treadle.host.checkpoints.restoring import can_make

        with self._store() as versions:
            return can_make(change, versions)

    def make(self, changes: Sequence[FileChange]) -> tuple[list[FileChange], list[str]]:
        from treadle.host.checkpoints.restoring import make

        with self._store() as versions:
            with suppress(TreadleError), versions.explained():  # an undo may be what frees the disk
                self._intend(versions, [change.name for change in changes], {})
            outcome = make(changes, versions)
            self.confirm()
            return outcome

    def unsaved(self, path: str, *, only_data: bool) -> list[str]:
        """What is at or under the path that the last scan left out."""
        if not self._cap:
            return [path]
        with self._lock:
            found = (name for tree in self._trees for name in tree.unsaved(os.fsencode(path), only_data=only_data))
            return list(map(os.fsdecode, found))

    def close(self) -> None:
        for tree in self._all_trees():
            tree.abandon()
        with self._lock:
            if self._changes and not self._settled:  # a second interrupt has kept them from the log
                with suppress(TreadleError), self._store() as versions:
                    versions.add_strays(self._session_id, msgspec.msgpack.encode(self.take_changes()))
            for tree in self._trees:
                tree.close()
            if self._versions:
                self._versions.close()
            self._close_repositories()
            self._versions, self._trees = None, []

    @contextmanager
    def _store(self) -> Iterator["Versions"]:
        from treadle.store.versions import Versions

        with self._lock:
            self._versions = self._versions or Versions(self._path)
            with self._versions.explained():
                yield self._versions

    def _intend(self, versions: "Versions", paths: list[bytes], before: dict[bytes, str]) -> None:
        from treadle.host.checkpoints.strays import Intent, keep
        from treadle.host.drafts import writer

        keep(versions, self._session_id, Intent(writer(), paths, before))

    def _rescan(self, versions: "Versions", *, quickly: bool = False) -> None:
        from treadle.host.checkpoints.strays import keep, share

        def keep_all(root: bytes, changes: list[FileChange]) -> None:
            keep(versions, self._session_id, self._unlogged(changes))
            share(versions, root, [self._session_id], changes)

        for tree in self._trees:
            self._changes += self._unlogged(tree.scan(partial(keep_all, tree.root), quickly=quickly))

    def _version_even_if_full(self, path: bytes) -> str:
        """The file has been written, so the log must hear of it. Its content is saved with the next that can be."""
        from treadle.host.checkpoints.files import hash_in, version_at

        with self._store() as versions:
            version = version_at(path, versions, largest=-1)
            with suppress(TreadleError), versions.explained():
                version = version_at(path, versions)
                versions.flush([hash_in(version)])
            return version

    def _load(self, versions: "Versions") -> None:
        from treadle.host.checkpoints.scanning import Tree
        from treadle.host.checkpoints.strays import share

        earlier, self._times_trimmed = self._trees, versions.times_trimmed
        self._rescan(versions)
        for tree in earlier:
            tree.close()
        room = self._cap // 4 // len(self._roots)
        self._trees = [Tree(root, versions, room, list(map(os.fsencode, self._skipped))) for root in self._roots]
        try:
            for root, tree in zip(self._roots, self._trees, strict=True):
                tree.scan(partial(share, versions, root, [self._session_id] if earlier else []))
        except BaseException:
            self._trees = []
            raise
        if not earlier and (large := [os.fsdecode(name) for tree in self._trees for name in tree.too_large()]):
            self._remarks.append(f"Checkpoints leave out what is too large, so undo cannot bring back {some(large)}.")

    def _look_after_repositories(self, versions: "Versions") -> None:
        from treadle.host.checkpoints.repositories import Repository

        if self._settled:  # a new run
            self._close_repositories()
            for folder in (root + b"/.git" for root in self._roots):
                with suppress(OSError):
                    self._repositories.append(Repository(folder, versions, self._cap // 16))
                    versions.mark(folder)
        for repository in list(self._repositories):
            if repository.is_whole:
                repository.save()
                continue
            others = [change for change in self._changes if change.name != repository.folder]  # it is not lost
            self._changes = others + repository.damage()
            self._remarks.append(f"{os.fsdecode(repository.folder)} has been wrecked. `treadle undo` brings it back.")
            self._repositories.remove(repository)
            repository.close()

    def _close_repositories(self) -> None:
        while self._repositories:
            self._repositories.pop().close()

    def _all_trees(self) -> "list[Tree]":
        return [*self._trees, *(repository.tree for repository in self._repositories)]

    def _unlogged(self, changes: list[FileChange]) -> list[FileChange]:
        rebased = (msgspec.structs.replace(item, before=self._written.get(item.name, item.before)) for item in changes)
        return [change for change in rebased if change.before != change.after]

    def _keep_under_cap(self, versions: "Versions") -> None:
        if self._cap and versions.size > self._cap:
            from treadle.host.checkpoints.scanning import hashes_in

            versions.trim(self._cap * 2 // 3, [tree.root for tree in self._all_trees()], hashes_in)
            self._times_trimmed += 1
            self._remarks.append(
                f"Checkpoints reached their cap of {self._cap // 10**6:,} MB. The oldest were dropped."
            )
