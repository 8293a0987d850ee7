"""Builds the memory feature, and opens the store that the settings name."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.app.settings import Loaded, load
from treadle.app.settings.credentials import redactor_for
from treadle.app.settings.layers import SettingsSource
from treadle.app.setup import Setup, existing_folder
from treadle.core.display import Table
from treadle.core.errors import ToolError
from treadle.core.extension import Extension
from treadle.core.memory import MemoryStore, Passage
from treadle.core.retrieval import Embedder
from treadle.core.secrets import Redactor
from treadle.features.memory.extension import Remembering
from treadle.store.memory import memory_folders

if TYPE_CHECKING:
    from treadle.store.memory.postgres import PostgresMemory
    from treadle.store.memory.sessions import PastSessions


def memory_features(setup: Setup, store: MemoryStore | None) -> list[Extension]:
    settings = setup.loaded.settings.memory
    if not settings.enabled or not (setup.loaded.settings.personal or store):
        return []
    if setup.authority:  # the store in the settings is the operator's, and one user's memory would steer the next
        return [Remembering(OnlyGiven(store))] if store is not None else []
    features: list[Extension] = [Remembering(Stores(setup.root, setup.loaded, setup.redactor, store))]
    # Another process could not reach a store that is the program's own.
    if setup.attended and settings.learn and store is None and os.environ.get("TREADLE_MEMORY_LEARN") != "0":
        from treadle.app.memory.learning_later import LearningLater

        features.append(LearningLater(setup.root, setup.loaded))
    return features


@asynccontextmanager
async def open_memory(
    cwd: str | Path = ".", *, settings: SettingsSource | None = None, trust: bool = False
) -> AsyncIterator[MemoryStore]:
    """For `async with`: the store that an Agent with these arguments would use."""
    root = existing_folder(cwd)
    loaded = load(root, settings, {}, trust=trust)
    stores = Stores(root, loaded, redactor_for(loaded))
    try:
        yield stores.store
    finally:
        await stores.close()


class OnlyGiven:
    """Implements the feature's `Archive` for one user of many, with nothing of anybody's past sessions."""

    is_surely_empty = False

    def __init__(self, store: MemoryStore) -> None:
        self.store = store

    async def search_sessions(self, query: str, *, besides: str = "") -> Sequence[Passage]:
        raise ToolError("Past sessions cannot be searched here.")

    def drawings(self) -> Table:
        return Table(())

    async def close(self) -> None:
        """The store stays open, since other sessions may be using it."""


class Stores:
    """Implements the feature's `Archive`. Each part is opened when it is first used."""

    def __init__(self, root: Path, loaded: Loaded, redactor: Redactor, given: MemoryStore | None = None) -> None:
        self.root, self.redactor = root, redactor
        self._loaded, self._given = loaded, given
        self._url = loaded.settings.memory.url
        self._shared: PostgresMemory | None = None
        if self._url:
            from treadle.app.memory.shared import guard_password

            guard_password(loaded, redactor)

    @property
    def is_surely_empty(self) -> bool:
        return self._given is None and not self._url and not any(map(Path.exists, memory_folders(self.root).values()))

    @cached_property
    def store(self) -> MemoryStore:
        if self._given is not None:
            return self._given
        if self._url:
            from treadle.app.memory.shared import open_shared

            self._shared = open_shared(self.root, self._loaded, self.embedder)
            return self._shared
        from treadle.store.memory.files import FileMemory

        return FileMemory(self.root, embedder=self.embedder)

    async def search_sessions(self, query: str, *, besides: str = "") -> Sequence[Passage]:
        return await self._sessions.search(query, besides=besides)

    def drawings(self) -> Table:
        from treadle.app.memory.learning import drawings_as_table, drawings_in

        return drawings_as_table(drawings_in(self.root))

    async def close(self) -> None:
        """A store that was given stays open, since other sessions may be using it."""
        if self._shared:
            await self._shared.close()
        if embedder := vars(self).get("embedder"):
            await embedder.close()

    @cached_property
    def embedder(self) -> Embedder | None:
        from treadle.app.models.embedding import ready_embedder

        return ready_embedder(self._loaded)

    @cached_property
    def _sessions(self) -> "PastSessions":
        from treadle.store.memory.sessions import PastSessions

        return PastSessions(self.root, self.embedder, self.redactor)
