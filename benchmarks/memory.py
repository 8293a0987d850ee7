"""Time saving and recalling among many made-up memories.

.venv/bin/python benchmarks/memory.py [COUNT...] [--meaning] [--url POSTGRES]

--meaning uses the embedding model that is set up. --url leaves its rows behind, so name a scratch database.
"""

import argparse
import asyncio
import os
import random
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median

from treadle import Agent
from treadle.app import settings
from treadle.app.models.embedding import ready_embedder
from treadle.core.memory import Memory, MemoryStore
from treadle.core.retrieval import Embedder
from treadle.store.memory.files import FileMemory
from treadle.store.memory.ranking import PATIENCE
from treadle.testing import ScriptedModel, call

ROUNDS = 5
VERBS = ("needs", "calls", "replaces", "is tested with", "must start before", "is deployed after")
NOUNS = ("queue", "cache", "parser", "gateway", "invoice", "scheduler", "migration", "certificate", "worker", "report")


def sentence() -> str:
    one, other = (f"{random.choice(NOUNS)} of service {random.randrange(2_000)}" for _ in range(2))
    return f"The {one} {random.choice(VERBS)} the {other}."


async def report(what: str, work: Callable[[], Awaitable[object]], rounds: int = ROUNDS) -> None:
    times = []
    for _ in range(rounds):
        await asyncio.sleep(1)  # or it would share the last round's look at the files
        began = time.perf_counter()
        await work()
        times.append(time.perf_counter() - began)
    print(f"  {what:<40}{median(times) * 1000:8.0f} ms")


async def embed_all(store: MemoryStore) -> None:
    """A search embeds what is new until its patience runs out."""
    began = 0.0
    while not began or time.perf_counter() - began > PATIENCE:
        began = time.perf_counter()
        await store.search(sentence())


async def measure(count: int, root: Path, url: str, embedder: Embedder | None) -> None:
    def open_store(embedder: Embedder | None) -> MemoryStore:
        if not url:
            return FileMemory(root, embedder=embedder)
        from treadle.store.memory.postgres import PostgresMemory

        return PostgresMemory(url, project=str(root), embedder=embedder)

    def session(*steps: object) -> Awaitable[object]:
        return Agent(ScriptedModel([*steps, "ok"]), cwd=root, memory=store).run(sentence())

    store = open_store(None)
    await session()  # loads the modules
    await report("a session with no memories", session)
    for _ in range(count):
        await store.save(Memory(sentence()))
    await report("the first search, which builds the index", lambda: store.search(sentence()), 1)
    await report("save", lambda: store.save(Memory(sentence())))
    await report("search by words", lambda: store.search(sentence()))
    await report("a session, with its recall", session)
    await report("the same, with a save by the tool", lambda: session(call("Memory", action="save", text=sentence())))
    if embedder:
        store = open_store(embedder)
        await report("embed them all", lambda: embed_all(store), 1)
        await report("search by words and meaning", lambda: store.search(sentence()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[1_000, 10_000])
    parser.add_argument("--meaning", action="store_true")
    parser.add_argument("--url", default="")
    args = parser.parse_args()
    embedder = ready_embedder(settings.load(Path.cwd(), None, {}, trust=False)) if args.meaning else None
    random.seed(0)
    for count in args.counts:
        print(f"{count:,} memories")
        with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as project:
            os.environ["TREADLE_HOME"] = home
            asyncio.run(measure(count, Path(project), args.url, embedder))


if __name__ == "__main__":
    main()
