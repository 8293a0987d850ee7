"""The index, as its users see it. Each question first catches up with the files."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from treadle.core import threads
from treadle.core.errors import TreadleError
from treadle.core.events import Progress
from treadle.core.extras import lacking
from treadle.core.retrieval import Embedder, Hit
from treadle.core.text import count, well_formed
from treadle.retrieval import database_file, imports, ranking, symbols, tracked_files
from treadle.retrieval.grammars import has_grammars
from treadle.retrieval.listing import holds_at_most
from treadle.retrieval.repository_map import repository_map
from treadle.retrieval.scope import Scope
from treadle.retrieval.updating import Project
from treadle.retrieval.worker import DiscardedError, Parts, Worker

if TYPE_CHECKING:
    from treadle.retrieval.vectors import Nearness

Result = TypeVar("Result")
Report = Callable[[Progress], None]

LONGEST_QUERY = 2_000
_BATCH = 64
_MOST_EMBEDDED_AT_ONCE = 100  # a question waits for this many, but not for more
_MEANING_WAIT = 10  # seconds
_PAUSE_AFTER_FAILURE = 60
_SMALL_PROJECT = 1_000  # files


class Census(Struct, frozen=True):
    files: int
    passages: int
    symbols: int
    waiting: int  # files that have changed since they were read
    embedded: int
    unembedded: int
    problems: list[tuple[str, str]]


class ProjectIndex:
    """Implements `core.retrieval.Index`.

    With `patience`, a question waits only that many seconds for files to be read. If it `works_ahead`, what a question
    did not wait for goes on in the background.
    """

    def __init__(
        self,
        project: Project,
        embedder: Embedder | None = None,
        *,
        patience: float = float("inf"),
        works_ahead: bool = True,
        report: Report = lambda progress: None,
    ) -> None:
        self.shortfall = ""
        self._project, self._embedder, self._report = project, embedder, report
        self._patience, self._works_ahead = patience, works_ahead
        self._worker = Worker(project, embedder.name if embedder else "")
        self._background: dict[str, asyncio.Task[None]] = {}
        self._failure, self._paused_until = "", 0.0

    @property
    def lack(self) -> str:
        return "" if has_grammars() else lacking("search", "Finding definitions, references and importers")

    async def search(self, query: str, limit: int = 8, *, under: str = "") -> Sequence[Hit]:
        query = _checked(query)

        async def attempt() -> list[Hit]:
            await self._catch_up()
            vector = await self._meaning_of(query)
            return await self._ask(
                lambda scope, parts: ranking.search(scope, query, self._near(parts, vector), limit), under
            )

        return await _again_if_discarded(attempt)

    async def definitions(self, name: str, limit: int = 8, *, under: str = "") -> Sequence[Hit]:
        return await self._answer(lambda scope: symbols.definitions(scope, _checked(name), limit), under)

    async def definitions_of_each(self, names: Sequence[str], limit: int) -> dict[str, list[Hit]]:
        """It catches up with the files once for them all."""
        return await self._answer(lambda scope: {name: symbols.definitions(scope, name, limit) for name in names})

    async def references(self, name: str, limit: int = 50, *, under: str = "") -> Sequence[Hit]:
        return await self._answer(lambda scope: symbols.references(scope, _checked(name), limit), under)

    async def importers(self, path: str) -> Sequence[Hit]:
        return await self._answer(lambda scope: imports.importers(scope, self._project.name_of(path)))

    async def map(self, tokens: int = 1_500, *, about: str = "", under: str = "") -> str:
        def draw(scope: Scope) -> str:
            found = ranking.gather(scope, _checked(about), None, 0) if about.strip() else []
            focus = {file.id: score**4 for score, file, _ in reversed(ranking.ranked(found, about))}
            return repository_map(Scope(scope.db, scope.project), scope, tokens, focus)

        return await self._answer(draw, under)

    async def update(self) -> None:
        """Read and embed all that is waiting."""

        async def attempt() -> None:
            await self._worker.do(lambda parts: parts.updater.plan(thorough=True))
            await self._read_files(self._report)
            await self._embed(self._report)

        await _again_if_discarded(attempt)

    async def census(self) -> Census:
        def take(parts: Parts) -> Census:
            parts.updater.plan()
            counted = ("files WHERE role NOT NULL", "chunks WHERE end > 0", "symbols")
            files, passages, named = (parts.db.one(f"SELECT count(*) FROM {rows}") for rows in counted)
            missing = _unembedded(parts) if self._embedder else 0
            failed = parts.db.rows("SELECT path, problem FROM files WHERE problem != '' ORDER BY path")
            problems = [(os.fsdecode(path), problem) for path, problem in failed]
            embedded = parts.vectors.count if self._embedder else 0
            return Census(files, passages, named, len(parts.updater.waiting), embedded, missing, problems)

        return await _again_if_discarded(lambda: self._worker.do(take))

    async def prepare_if_cheap(self) -> bool:
        if not has_grammars():
            return False
        root = self._project.root
        is_cheap = (
            database_file(root).exists()
            or 0 < tracked_files(root) <= _SMALL_PROJECT
            or bool(await threads.call(holds_at_most, bytes(root), _SMALL_PROJECT))
        )
        if is_cheap:
            self._in_background("reading", self._read_files)
        return is_cheap

    async def close(self) -> None:
        tasks = [task for task in self._background.values() if not task.done()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._worker.close()
        if self._embedder:
            await self._embedder.close()

    async def _answer(self, question: Callable[[Scope], Result], under: str = "") -> Result:
        """A question about how the code hangs together."""
        if lack := self.lack:
            raise TreadleError(lack)

        async def attempt() -> Result:
            await self._catch_up()
            return await self._ask(lambda scope, parts: question(scope), under)

        return await _again_if_discarded(attempt)

    async def _ask(self, question: Callable[[Scope, Parts], Result], under: str) -> Result:
        def in_one_view(parts: Parts) -> Result:
            with parts.db.transaction():
                return question(Scope(parts.db, self._project, self._project.name_of(under) if under else ""), parts)

        return await self._worker.do(in_one_view)

    async def _catch_up(self) -> None:
        self.shortfall = ""
        if left := await self._read_files(self._report, time.monotonic() + self._patience):
            self.shortfall = f"{count(left, 'file')} not read yet, so ask again later."
            self._in_background("reading", self._read_files)

    async def _read_files(self, report: Report | None = None, until: float = float("inf")) -> int:
        """Returns how many are left."""

        def advance(parts: Parts, *, plan: bool) -> tuple[int, int]:
            if plan or not parts.updater.total:
                parts.updater.plan()
            if parts.updater.waiting:
                parts.updater.step()
            return len(parts.updater.waiting), parts.updater.total

        left, total = await self._worker.do(lambda parts: advance(parts, plan=True))
        while left and time.monotonic() < until:
            left, total = await self._worker.do(lambda parts: advance(parts, plan=False))
            if report:
                report(Progress("Reading files", max(total - left, 0), total))
        return left

    async def _meaning_of(self, query: str) -> bytes | None:
        """The query's vector, or None if the search must go by words alone."""
        if not self._embedder or self.shortfall:
            return None
        if time.monotonic() >= self._paused_until:
            try:
                async with asyncio.timeout(_MEANING_WAIT):
                    return await self._query_vector(self._embedder, query)
            except DiscardedError:
                raise
            except TreadleError as error:
                self._pause_embedding(str(error))
            except TimeoutError:
                self._failure = f"Embedding took over {_MEANING_WAIT} s."
                self._in_background("embedding", self._embed)
        self.shortfall = f"Found by words alone. {self._failure}"
        return None

    async def _query_vector(self, embedder: Embedder, query: str) -> bytes | None:
        missing, done = await self._worker.do(lambda parts: (_unembedded(parts), parts.vectors.count))
        if missing > _MOST_EMBEDDED_AT_ONCE:
            self._in_background("embedding", self._embed)
            how = "Found by words alone" if done < missing else "Found partly by words alone"
            self.shortfall = f"{how}, as {count(missing, 'passage')} are yet to be embedded."
            if done < missing:
                return None
        elif missing:
            await self._embed()
        return (await embedder.embed([query], are_queries=True))[0]

    def _near(self, parts: Parts, vector: bytes | None) -> "Nearness | None":
        return parts.vectors.nearness(vector) if vector else None

    async def _embed(self, report: Report | None = None) -> None:
        def keep_and_take(parts: Parts, vectors: dict[int, bytes]) -> tuple[dict[int, str], int]:
            if vectors:
                parts.vectors.keep(vectors)
            with parts.db.transaction():
                parts.vectors.catch_up()
                return parts.vectors.next_texts(_BATCH, self._project.allows), len(parts.vectors.missing)

        vectors: dict[int, bytes] = {}
        total = 0
        while self._embedder:
            texts, left = await self._worker.do(lambda parts: keep_and_take(parts, vectors))  # noqa: B023
            total = max(total, left)
            if report and total:
                report(Progress("Embedding passages", total - left, total))
            if not left:
                return
            embedded = await self._embedder.embed(list(texts.values())) if texts else []
            vectors = dict(zip(texts, embedded, strict=True))

    def _in_background(self, job: str, work: Callable[[], Awaitable[object]]) -> None:
        async def quietly() -> None:
            with suppress(OSError, DiscardedError):  # the next question meets the same, and reports it
                try:
                    await work()
                except TreadleError as error:
                    self._pause_embedding(str(error))

        if self._works_ahead and (job not in self._background or self._background[job].done()):
            self._background[job] = asyncio.create_task(quietly())

    def _pause_embedding(self, failure: str) -> None:
        """So that a service that is down does not hold up every question."""
        self._failure, self._paused_until = failure, time.monotonic() + _PAUSE_AFTER_FAILURE


def _unembedded(parts: Parts) -> int:
    with parts.db.transaction():
        parts.vectors.catch_up()
    return len(parts.vectors.missing)


async def _again_if_discarded(attempt: Callable[[], Awaitable[Result]]) -> Result:
    try:
        return await attempt()
    except DiscardedError:
        return await attempt()


def _checked(query: str) -> str:
    if not query.strip():
        raise TreadleError("The query is empty. Give a name, some words or a question.")
    return well_formed(query[:LONGEST_QUERY])
