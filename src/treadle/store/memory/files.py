"""Memories as Markdown files, which are the truth. The index only follows them."""

import fcntl
import math
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

from treadle.core import threads
from treadle.core.errors import TreadleError
from treadle.core.memory import Kind, Memory, Scope
from treadle.core.retrieval import Embedder
from treadle.store.home import make_private_folder, private_opener
from treadle.store.memory import memory_folders
from treadle.store.memory.checking import checked, is_key
from treadle.store.memory.index import Index
from treadle.store.memory.markdown import as_markdown, read_memory
from treadle.store.memory.ranking import Ranker

_FORMER = ".former"
# One recall asks several questions in a row. Where a look at every file is slow, they share one.
_MANY_FILES = 500
_SHARED_SECONDS = 1.0


class FileMemory:
    """A `MemoryStore` in Treadle's home, for the project that `cwd` is in. With an `embedder`, it knows meaning."""

    def __init__(self, cwd: str | Path = ".", *, embedder: Embedder | None = None) -> None:
        self.folders = memory_folders(Path(cwd).expanduser().resolve())
        self._index = Index(self.folders["project"].parent, "memory", Memory)
        self._ranker = Ranker(self._index, embedder)
        self._last_look: tuple[float, list[int]] = (-math.inf, [])  # when, and how the folders were

    async def save(self, memory: Memory) -> None:
        await threads.call(self._write, checked(memory))

    async def get(self, key: str, scope: Scope = "project") -> Memory | None:
        return read_memory(self._path(key, scope), key, scope) if is_key(key) else None

    async def forget(self, key: str, scope: Scope = "project") -> None:
        if is_key(key) and self._path(key, scope).is_file():
            await threads.call(self._remove, self._path(key, scope))

    async def latest(self, limit: int, kind: Kind | None = None) -> Sequence[Memory]:
        return await threads.call(self._index.latest, limit, kind or "") if await self._refresh() else []

    async def search(self, query: str, limit: int = 8) -> Sequence[Memory]:
        return await self._ranker.find(query, limit) if await self._refresh() else []

    async def related(self, prompt: str, limit: int, *, by_meaning: bool) -> Sequence[Memory]:
        if not await self._refresh():
            return []
        return await self._ranker.find(prompt, limit, strictly=True, by_meaning=by_meaning)

    async def former(self, key: str = "") -> Sequence[Memory]:
        kept = sorted(self._former_files(), key=lambda pair: pair[1].name, reverse=True)
        found = (read_memory(path, path.parent.name, scope) for scope, path in kept if key in ("", path.parent.name))
        return list(filter(None, found))

    async def purge(self) -> int:
        number = len(list(self._former_files()))
        for folder in self.folders.values():
            with suppress(FileNotFoundError):
                shutil.rmtree(folder / _FORMER)
        await self._refresh()
        return number

    async def faults(self) -> Sequence[str]:
        """Why some files are left out."""
        return await threads.call(self._index.faults) if await self._refresh() else []

    def _path(self, key: str, scope: Scope) -> Path:
        return self.folders[scope] / f"{key}.md"

    def _former_files(self) -> Iterator[tuple[Scope, Path]]:
        return ((scope, path) for scope, folder in self.folders.items() for path in folder.glob(f"{_FORMER}/*/*.md"))

    async def _refresh(self) -> bool:
        """Bring the index up to date, and say whether there is any file."""
        stamps = list(map(_stamp, self.folders.values()))
        looked, stamps_then = self._last_look
        if stamps == stamps_then and time.monotonic() - looked < _SHARED_SECONDS:
            return True
        number: int = await threads.call(self._follow_files)
        if number > _MANY_FILES:
            self._last_look = time.monotonic(), stamps
        return number > 0

    def _follow_files(self) -> int:
        files = {
            f"{scope}/{key}": status for scope, folder in self.folders.items() for key, status in _files_in(folder)
        }
        if files or self._index.path.exists():
            self._index.follow(files, self._read)
        return len(files)

    def _read(self, name: str) -> list[Memory]:
        scope, key = cast(tuple[Scope, str], name.split("/"))
        return [memory] if (memory := read_memory(self._path(key, scope), key, scope)) else []

    def _write(self, memory: Memory) -> None:
        path = self._path(memory.key, memory.scope)
        with _changing(path.parent):
            old = read_memory(path, memory.key, memory.scope)  # raises rather than replace what it cannot read
            if old and old.text != memory.text:
                _keep_former(path)
            target = path.resolve()  # a link stays one
            draft = target.with_name(".memory.draft")
            with open(draft, "wb", opener=private_opener) as file:
                file.write(as_markdown(memory))
                file.flush()
                os.fsync(file.fileno())
            os.utime(draft, ns=(time.time_ns(),) * 2)  # the file system's own clock is too coarse to order by
            draft.replace(target)

    def _remove(self, path: Path) -> None:
        with _changing(path.parent), suppress(FileNotFoundError):
            _keep_former(path)
            path.unlink()


def _stamp(folder: Path) -> int:
    """A number that changes when a file is added, replaced or removed, but not when one is edited in place."""
    with suppress(OSError):
        return folder.stat().st_mtime_ns
    return 0


def _files_in(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".md") and is_key(key := entry.name[:-3]):
                try:
                    yield key, entry.stat()
                except OSError:  # just deleted, or a link to nothing
                    continue


def _keep_former(path: Path) -> None:
    content = path.read_bytes()
    folder = make_private_folder(path.parent / _FORMER / path.name[:-3])
    with open(folder / f"{time.time_ns()}.md", "xb", opener=private_opener) as file:
        file.write(content)


@contextmanager
def _changing(folder: Path) -> Iterator[None]:
    """One writer at a time, so that each keeps the version that it replaces."""
    try:
        lock = os.open(make_private_folder(folder), os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)
    except OSError as error:
        raise TreadleError(f"Cannot change the memories in {folder}: {error.strerror}.") from None
