"""Search by words and meaning together, over any database that can do each."""

import logging
import struct
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import mul
from statistics import median
from typing import Generic, Protocol, TypeVar

from treadle.core import threads
from treadle.core.errors import TreadleError
from treadle.core.memory import Memory, Passage
from treadle.core.relevance import clearly_related, keywords
from treadle.core.retrieval import Embedder

Item = TypeVar("Item", Memory, Passage)

_log = logging.getLogger("treadle")

_CANDIDATES = 50
_LONGEST_QUERY = 4_000
_MOST_WORDS = 100
_BATCH = 64
PATIENCE = 10.0  # seconds for which one search embeds what is new
_RANK_OFFSET = 10  # the k of reciprocal rank fusion
# Models differ in how alike they find unrelated texts. These show that level, and a match must rise above it by a
# share of what is left to 1.
_UNRELATED = (
    "Thanks, that looks good. Please go on.",
    "Fix the bug in this function and run it again.",
    "The project has a few files and some settings.",
    "The user asked a question about the code.",
    "It rained in the mountains all through October.",
    "好的，谢谢，请继续。",
    "请看一下这段代码有什么问题。",
)
_SOME_RISE, _CLEAR_RISE = 0.1, 0.22


class Searchable(Protocol[Item]):
    """A database that `Ranker` can search. Every method blocks."""

    def with_words(self, words: Sequence[str], limit: int) -> list[Item]:
        """The items that have any of these keywords, the best first."""

    def unembedded(self, model: str, limit: int) -> list[str]:
        """Texts that have no vector yet, the newest first."""

    def keep_vectors(self, model: str, vectors: Mapping[str, bytes]) -> None: ...

    def nearest(self, model: str, vector: bytes, limit: int) -> list[tuple[float, Item]]:
        """The items nearest to the vector, each with its cosine, the highest first."""


class Ranker(Generic[Item]):
    def __init__(self, items: Searchable[Item], embedder: Embedder | None) -> None:
        self._items: Searchable[Item] = items
        self._embedder = embedder
        self._unrelated: list[bytes] = []

    async def find(self, query: str, limit: int, *, strictly: bool = False, by_meaning: bool = True) -> list[Item]:
        """`strictly` keeps only what is worth bringing up unasked."""
        query, most = query[:_LONGEST_QUERY], max(limit, _CANDIDATES)
        words = list(dict.fromkeys(keywords(query)))[:_MOST_WORDS]
        by_words: list[Item] = await threads.call(self._items.with_words, words, most) if words else []
        if strictly:
            verdicts = clearly_related(query, [item.text for item in by_words])
            by_words = [item for item, is_related in zip(by_words, verdicts, strict=True) if is_related]
        by_vectors: list[Item] = []
        if by_meaning and self._embedder and query.strip():
            try:
                by_vectors = await self._by_meaning(self._embedder, query, most, strictly)
            except TreadleError as error:
                if strictly:  # recall has had the words already, and can tell the user
                    raise
                _log.info("The search went by words alone. %s", error)
        scores = Counter[Item]()
        for ranking in (by_words, by_vectors):
            scores.update({item: 10**6 // (_RANK_OFFSET + place) for place, item in enumerate(ranking)})
        return [item for item, _ in scores.most_common(limit)]

    async def _by_meaning(self, embedder: Embedder, query: str, limit: int, strictly: bool) -> list[Item]:
        await self._embed_new(embedder)
        self._unrelated = self._unrelated or await embedder.embed(_UNRELATED)
        [vector] = await embedder.embed([query], are_queries=True)
        nearest: list[tuple[float, Item]] = await threads.call(self._items.nearest, embedder.name, vector, limit)
        chance = cosines(vector, self._unrelated)
        level = median(chance)
        floor = level + (1 - level) * (_CLEAR_RISE if strictly else _SOME_RISE)
        return [item for cosine, item in nearest if cosine > (max(floor, *chance) if strictly else floor)]

    async def _embed_new(self, embedder: Embedder) -> None:
        deadline = time.monotonic() + PATIENCE
        while texts := await threads.call(self._items.unembedded, embedder.name, _BATCH):
            if time.monotonic() > deadline:
                _log.info("The oldest texts were searched by words alone. Each search embeds more of them.")
                return
            vectors = dict(zip(texts, await embedder.embed(texts), strict=True))
            await threads.call(self._items.keep_vectors, embedder.name, vectors)


def floats(vector: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(vector) // 4}f", vector)


def cosines(vector: bytes, others: Sequence[bytes]) -> list[float]:
    try:
        import numpy
    except ImportError:  # an embeddings API needs no extra
        own = floats(vector)
        return [sum(map(mul, own, floats(other))) for other in others]
    matrix = numpy.frombuffer(b"".join(others), "<f4").reshape(len(others), len(vector) // 4)
    return list((matrix @ numpy.frombuffer(vector, "<f4")).tolist())
