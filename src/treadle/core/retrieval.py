"""Finding text by its words or its meaning."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct


class Hit(Struct, frozen=True):
    """A passage, and where it starts. A relative path starts at the project's folder."""

    path: str
    line: int
    text: str
    title: str = ""  # the definition or heading that it is under
    page: int = 0  # of a PDF, in which `line` counts from the top of the page


class SyntaxFault(Struct, frozen=True):
    """A syntax error, with the text of its line."""

    line: int
    what: str
    text: str


class Retriever(Protocol):
    """If it has a `root` folder, the paths of its hits start there."""

    async def search(self, query: str, limit: int = 8) -> Sequence[Hit]:
        """The passages that match, the best first."""


class Index(Retriever, Protocol):
    """A retriever that also knows how the code hangs together."""

    @property
    def shortfall(self) -> str:
        """What the latest answer had to do without, such as files that are not read yet."""

    @property
    def lack(self) -> str:
        """Why it can only `search`, and the remedy. Empty if it can do all."""

    async def search(self, query: str, limit: int = 8, *, under: str = "") -> Sequence[Hit]: ...

    async def definitions(self, name: str, limit: int = 8, *, under: str = "") -> Sequence[Hit]: ...

    async def references(self, name: str, limit: int = 50, *, under: str = "") -> Sequence[Hit]: ...

    async def importers(self, path: str) -> Sequence[Hit]: ...

    async def map(self, tokens: int = 1_500, *, about: str = "", under: str = "") -> str: ...

    async def prepare_if_cheap(self) -> bool:
        """Start to catch up with the files, if it can parse them, and the index exists or the project is small."""

    async def close(self) -> None: ...


class Embedder(Protocol):
    name: str
    """Vectors can be compared only if this is the same."""

    async def embed(self, texts: Sequence[str], *, are_queries: bool = False) -> list[bytes]:
        """For each text, a vector of length 1, as little-endian 32-bit floats."""

    async def close(self) -> None: ...
