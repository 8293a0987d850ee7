"""CodeSearch: code and documents by name, words or meaning."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta, Struct

from treadle.core.context import Context
from treadle.core.effects import Effect, ReadPath, WritePath
from treadle.core.errors import TreadleError
from treadle.core.extension import Guide
from treadle.core.messages import ToolCall
from treadle.core.prompts import sections
from treadle.core.retrieval import Index, Retriever
from treadle.core.tool import UNLISTED, Tool, ToolOutput, about

PROMPTS = sections(__file__)

_DEPENDENTS_WAIT = 0.4  # seconds, for all the files of one turn

IndexFor = Callable[[Context], Index]


class IndexSettings(Struct, rename="camel"):
    enabled: bool = True
    """With `false`, there is no `CodeSearch` and no index."""
    check_syntax: bool = True
    """Whether an edit is checked for syntax errors."""


class SearchInput(Struct):
    query: Annotated[str, about("A question, name or path")] = ""
    mode: Literal["search", "definition", "references", "importers", "map"] = "search"
    path: Annotated[str, UNLISTED] = ""
    limit: Annotated[int, UNLISTED, Meta(ge=0, le=500)] = 0
    tokens: Annotated[int, UNLISTED, Meta(ge=50, le=20_000)] = 1_500


class CodeSearch(Tool[SearchInput]):
    name = "CodeSearch"
    description = PROMPTS[name]
    input_type = SearchInput

    def __init__(self, index_for: IndexFor, retriever: Retriever | None, *, deferred: bool) -> None:
        self._index_for, self._retriever, self.deferred = index_for, retriever, deferred

    def effects(self, args: SearchInput, context: Context) -> Sequence[Effect]:
        return [ReadPath(str(context.host.root))]

    async def run(self, args: SearchInput, context: Context) -> ToolOutput:
        from treadle.features.code_search import answering

        if self._retriever and args.mode == "search":
            return await answering.from_retriever(self._retriever, args, context)
        return await answering.from_index(self._index_for(context), args, context)


class Indexing(Guide):
    """Opens the index at its first use. A `retriever` takes its place for searches."""

    def __init__(self, open_index: IndexFor, retriever: Retriever | None, *, listed: bool, attended: bool) -> None:
        self.tools = [CodeSearch(self._index_for, retriever, deferred=not listed)]
        self._open_index, self._attended = open_index, attended
        self._index: Index | None = None
        self._is_prepared = False
        self._waited = 0.0

    async def before_request(self, context: Context) -> None:
        self._waited = 0

    async def after_tool(self, call: ToolCall, output: ToolOutput, context: Context) -> ToolOutput:
        """The index gets ready while the model thinks, so that the turn's end need not wait for it."""
        if self._attended and any(isinstance(effect, WritePath) for effect in context.grant.effects):
            await self._prepare(context)
        return output

    async def dependents(self, path: str, context: Context) -> Sequence[str]:
        began = time.monotonic()
        try:
            with suppress(TimeoutError, TreadleError, OSError):
                async with asyncio.timeout(_DEPENDENTS_WAIT - self._waited):
                    if self._waited < _DEPENDENTS_WAIT and await self._prepare(context):
                        return [
                            str(context.host.root / hit.path) for hit in await self._index_for(context).importers(path)
                        ]
            return ()
        finally:
            self._waited += time.monotonic() - began

    async def close(self) -> None:
        if self._index:
            await self._index.close()

    async def _prepare(self, context: Context) -> bool:
        with suppress(TreadleError):
            self._is_prepared = self._is_prepared or await self._index_for(context).prepare_if_cheap()
        return self._is_prepared

    def _index_for(self, context: Context) -> Index:
        self._index = self._index or self._open_index(context)
        return self._index
