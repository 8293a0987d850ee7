"""Memories in PostgreSQL with pgvector, for a team that shares them."""

import asyncio
import getpass
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict

from treadle.core import threads
from treadle.core.errors import TreadleError
from treadle.core.memory import Kind, Memory, Scope
from treadle.core.relevance import keywords
from treadle.core.retrieval import Embedder
from treadle.store.memory.checking import checked, is_key
from treadle.store.memory.database import Connection, Database
from treadle.store.memory.ranking import Ranker, floats

_COLUMNS = "text, key, scope, kind, source, date"
_OURS = "(scope, owner) in (('project', %(project)s), ('user', %(user)s))"
_CURRENT = f"treadle_memories where {_OURS} and retired is null"
_NAMED = f"{_OURS} and retired is null and scope = %(scope)s and key = %(key)s"
_LONGEST_WORD = 200


class PostgresMemory:
    """A `MemoryStore` on a server. Nothing is contacted until it is used, and it makes its own tables.

    All who give the same `project` share its memories. Those of the scope "user" go by `user`, which is
    LOGIN@HOST by default. With an `embedder`, it knows meaning.
    """

    def __init__(self, url: str, *, project: str, user: str = "", embedder: Embedder | None = None) -> None:
        if not project.strip():
            raise TreadleError("Give the project a name, by which teammates share its memories.")
        self._tables = _Tables(Database(url), project, user or f"{getpass.getuser()}@{socket.gethostname()}")
        self._ranker = Ranker(self._tables, embedder)

    async def save(self, memory: Memory) -> None:
        await threads.call(self._tables.replace, checked(memory))

    async def get(self, key: str, scope: Scope = "project") -> Memory | None:
        found = await self._select(f"treadle_memories where {_NAMED}", key=key, scope=scope) if is_key(key) else []
        return found[0] if found else None

    async def forget(self, key: str, scope: Scope = "project") -> None:
        if is_key(key):
            retire = f"update treadle_memories set retired = clock_timestamp() where {_NAMED} returning id"
            await threads.call(self._tables.rows, retire, key=key, scope=scope)

    async def latest(self, limit: int, kind: Kind | None = None) -> Sequence[Memory]:
        chosen = f"{_CURRENT} and %(kind)s in (kind, '') order by id desc limit %(limit)s"
        return await self._select(chosen, kind=kind or "", limit=limit)

    async def search(self, query: str, limit: int = 8) -> Sequence[Memory]:
        return await self._ranker.find(query, limit)

    async def related(self, prompt: str, limit: int, *, by_meaning: bool) -> Sequence[Memory]:
        return await self._ranker.find(prompt, limit, strictly=True, by_meaning=by_meaning)

    async def former(self, key: str = "") -> Sequence[Memory]:
        chosen = f"treadle_memories where {_OURS} and retired is not null and %(key)s in (key, '')"
        return await self._select(f"{chosen} order by retired desc", key=key) if not key or is_key(key) else []

    async def purge(self) -> int:
        erase = f"delete from treadle_memories where {_OURS} and retired is not null returning id"
        return len(await threads.call(self._tables.rows, erase))

    async def close(self) -> None:
        """Any later use connects again. A server that hangs is not waited for."""
        with suppress(TimeoutError):
            await asyncio.wait_for(threads.call(self._tables.database.close), 0.2)

    async def _select(self, chosen: str, **values: Any) -> list[Memory]:
        rows = await threads.call(self._tables.rows, f"select {_COLUMNS} from {chosen}", **values)
        return [Memory(*row) for row in rows]


class _Tables:
    """Implements `ranking.Searchable`. Statements are put together from constants alone."""

    def __init__(self, database: Database, project: str, user: str) -> None:
        self.database = database
        self._owners = {"project": project, "user": user}

    def rows(self, statement: str, **values: Any) -> list[tuple[Any, ...]]:
        return self.database.transact(lambda db: db.execute(statement, self._owners | values).fetchall())

    def replace(self, memory: Memory) -> None:
        words = [word for word in keywords(f"{memory.text} {memory.key}") if len(word) <= _LONGEST_WORD]
        values = self._owners | asdict(memory) | {"owner": self._owners[memory.scope], "words": words}

        def write(db: Connection) -> None:
            db.execute("select pg_advisory_xact_lock(hashtext(%(owner)s), hashtext(%(key)s))", values)
            db.execute(f"delete from treadle_memories where {_NAMED} and text = %(text)s", values)
            db.execute(f"update treadle_memories set retired = clock_timestamp() where {_NAMED}", values)
            db.execute(
                f"""insert into treadle_memories ({_COLUMNS}, owner, words) values (%(text)s, %(key)s, %(scope)s,
                    %(kind)s, %(source)s, %(date)s, %(owner)s, array_to_tsvector(%(words)s::text[]))""",
                values,
            )

        self.database.transact(write)

    def with_words(self, words: Sequence[str], limit: int) -> list[Memory]:
        """The words are our own and not the server's, which cannot cut Chinese. A rare one counts for more."""
        statement = f"""
            with hits as (
                select id, 1 / ln(1 + count(*) over (partition by word)) as weight
                from unnest(%(words)s::text[]) as word, {_CURRENT} and words @@ quote_literal(word)::tsquery
            )
            select {_COLUMNS} from treadle_memories join hits using (id)
            group by id order by sum(weight) desc, length(words), id desc limit %(limit)s"""
        fitting = [word for word in words if len(word) <= _LONGEST_WORD]
        return [Memory(*row) for row in self.rows(statement, words=fitting, limit=limit)]

    def unembedded(self, model: str, limit: int) -> list[str]:
        statement = f"""
            select text from {_CURRENT}
            and not exists (select from treadle_memory_vectors where memory = id and model = %(model)s)
            order by id desc limit %(limit)s"""
        return list(dict.fromkeys(text for (text,) in self.rows(statement, model=model, limit=limit)))

    def keep_vectors(self, model: str, vectors: Mapping[str, bytes]) -> None:
        statement = f"""
            insert into treadle_memory_vectors select id, %(model)s, given.embedding::vector
            from unnest(%(texts)s::text[], %(vectors)s::text[]) as given (embedded, embedding), {_CURRENT}
            and text = embedded order by id on conflict do nothing returning memory"""
        self.rows(statement, model=model, texts=list(vectors), vectors=list(map(_literal, vectors.values())))

    def nearest(self, model: str, vector: bytes, limit: int) -> list[tuple[float, Memory]]:
        statement = f"""
            select embedding <#> %(vector)s::vector as distance, {_COLUMNS} from treadle_memory_vectors, {_CURRENT}
            and memory = id and model = %(model)s order by distance limit %(limit)s"""
        rows = self.rows(statement, model=model, vector=_literal(vector), limit=limit)
        return [(-distance, Memory(*row)) for distance, *row in rows]


def _literal(vector: bytes) -> str:
    return f"[{','.join(f'{number:.7g}' for number in floats(vector))}]"
