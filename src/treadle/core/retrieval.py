"""Finding text by its words or its meaning."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct


class Hit(Struct, frozen=True):
    """A passage, and where it is."""

    path: str
    line: int
    text: str


class Retriever(Protocol):
    async def search(self, query: str, limit: int = 8) -> Sequence[Hit]:
        """The best first."""


class Embedder(Protocol):
    name: str
    """Vectors can be compared only if this is the same."""

    async def embed(self, texts: Sequence[str], *, are_queries: bool = False) -> list[bytes]:
        """For each text, a vector of length 1, as little-endian 32-bit floats."""

    async def close(self) -> None: ...
