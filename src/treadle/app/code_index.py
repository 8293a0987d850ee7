"""The index on its own, for a program or for `treadle index`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from treadle.app.models.embedding import ready_embedder
from treadle.app.safety import safety
from treadle.app.settings import Loaded, load
from treadle.app.settings.credentials import redactor_for
from treadle.app.settings.layers import SettingsSource
from treadle.app.setup import existing_folder
from treadle.core.retrieval import Hit
from treadle.policy.decide import hides_file
from treadle.retrieval.index import ProjectIndex
from treadle.retrieval.updating import Project


def project_at(root: Path, loaded: Loaded) -> Project:
    """The project, with the bans and secrets that a session there would have."""
    redactor = redactor_for(loaded)
    policy = safety(root, loaded, "", [], redactor).policy
    return Project(root, lambda path: not hides_file(policy, path), redactor.redact)


class CodeIndex:
    """Searches a folder's code and documents. Each call first catches up with the files.

    It shares its index, and the read bans in the settings, with the sessions in that folder.
    """

    def __init__(
        self, folder: str | Path = ".", *, settings: SettingsSource | None = None, trust: bool = False
    ) -> None:
        self.root = root = existing_folder(folder)
        loaded = load(root, settings, {}, trust=trust)
        self._index = ProjectIndex(project_at(root, loaded), ready_embedder(loaded))

    async def search(self, query: str, limit: int = 8, *, under: str = "") -> Sequence[Hit]:
        """The best passages for a name, some words or a question. `under` is a file or folder to keep to."""
        return await self._index.search(query, limit, under=under)

    async def definitions(self, name: str, limit: int = 8, *, under: str = "") -> Sequence[Hit]:
        return await self._index.definitions(name, limit, under=under)

    async def references(self, name: str, limit: int = 50, *, under: str = "") -> Sequence[Hit]:
        return await self._index.references(name, limit, under=under)

    async def importers(self, path: str | Path) -> Sequence[Hit]:
        return await self._index.importers(str(path))

    async def map(self, tokens: int = 1_500, *, about: str = "", under: str = "") -> str:
        """The most used files and definitions, or those nearest to what it is `about`."""
        return await self._index.map(tokens, about=about, under=under)

    async def update(self) -> None:
        """Wait until every file is read and, if search by meaning is set up, embedded."""
        await self._index.update()

    async def close(self) -> None:
        await self._index.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
