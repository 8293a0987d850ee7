"""Looks up definitions in the code index. Run as a module, it does so for another process, a line a question."""

import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import msgspec

from treadle.app.settings import load
from treadle.core import threads
from treadle.core.errors import TreadleError
from treadle.core.retrieval import Hit
from treadle.core.text import well_formed

if TYPE_CHECKING:
    from treadle.retrieval.index import ProjectIndex

Found = dict[str, list[Hit]]

MOST_NAMESAKES = 3  # with more definitions than this, a name says too little

_PATIENCE = 2  # seconds that a question waits for files to be read
_LONGEST_ANSWER = 10_000_000


class Given(msgspec.Struct, frozen=True):
    """The flags that bear on the settings."""

    model: str | None = None
    settings: str | None = None
    trust: bool = False


class Finder(Protocol):
    async def find(self, names: Sequence[str]) -> Found:
        """Nothing if the index cannot be used, since a completion can do without."""

    async def close(self) -> None: ...


class OwnFinder:
    def __init__(self, root: Path, given: Given) -> None:
        self._root, self._given = root, given
        self._index: ProjectIndex | None = None

    async def find(self, names: Sequence[str]) -> Found:
        from treadle.app.code_index import project_at
        from treadle.retrieval.index import ProjectIndex

        with suppress(TreadleError, OSError):
            if not self._index:
                loaded = load(self._root, self._given.settings, {}, trust=self._given.trust)
                self._index = ProjectIndex(project_at(self._root, loaded), patience=_PATIENCE)
            if await self._index.prepare_if_cheap():
                return await self._index.definitions_of_each(names, MOST_NAMESAKES + 1)
        return {}

    async def close(self) -> None:
        if self._index:
            await self._index.close()


class FinderProcess:
    """In a thread, the parser would hold the interpreter's lock, and so hold up keystrokes."""

    def __init__(self, root: Path, given: Given) -> None:
        self._arguments = (str(root), msgspec.json.encode(given))
        self._process: asyncio.subprocess.Process | None = None
        self._one_at_a_time, self._starting = asyncio.Lock(), asyncio.Lock()
        self._is_closed = False

    async def find(self, names: Sequence[str]) -> Found:
        async with self._one_at_a_time:
            with suppress(OSError, ValueError, msgspec.DecodeError):
                async with self._starting:
                    if not (self._process or self._is_closed):
                        self._process = await self._start()
                if (process := self._process) and process.stdin and process.stdout and process.returncode is None:
                    process.stdin.write(msgspec.json.encode(names) + b"\n")
                    return msgspec.json.decode(await process.stdout.readline(), type=Found)
        return {}

    async def close(self) -> None:
        async with self._starting:
            self._is_closed = True
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()

    async def _start(self) -> asyncio.subprocess.Process:
        command = (sys.executable, "-P", "-m", __name__)  # without -P, the project could supply a module
        pipe = asyncio.subprocess.PIPE
        return await asyncio.create_subprocess_exec(
            *command, *self._arguments, stdin=pipe, stdout=pipe, limit=_LONGEST_ANSWER, start_new_session=True
        )


async def _answer_until_stdin_ends(finder: Finder) -> None:
    while question := await threads.call(sys.stdin.buffer.readline):
        found = await finder.find(msgspec.json.decode(question))
        named = {name: [hit for hit in hits if well_formed(hit.path) == hit.path] for name, hits in found.items()}
        sys.stdout.buffer.write(msgspec.json.encode(named) + b"\n")
        sys.stdout.flush()
    await finder.close()


if __name__ == "__main__":
    os.nice(10)
    own_finder = OwnFinder(Path(sys.argv[1]), msgspec.json.decode(sys.argv[2], type=Given))
    with suppress(BrokenPipeError):
        asyncio.run(_answer_until_stdin_ends(own_finder))
