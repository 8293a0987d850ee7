"""Puts a question to the index, or to the program's own retriever."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.errors import ToolError
from treadle.core.retrieval import Hit, Index, Retriever
from treadle.core.text import count
from treadle.core.tool import ToolOutput
from treadle.features.code_search import PROMPTS, SearchInput, showing

_USUAL_PASSAGES = 8
_USUAL_LINES = 60


async def from_index(index: Index, args: SearchInput, context: Context) -> ToolOutput:
    query, under = args.query.strip(), args.path
    if under and not context.host.stat(context.host.resolve(under)):
        raise ToolError(f"{under} does not exist. Give a file or folder as path, or leave it out.")
    if args.mode not in ("map", "importers") and (lack := index.lack):
        context.warn_once(lack)
        if args.mode != "search":
            hits = await index.search(query, args.limit or _USUAL_PASSAGES, under=under)
            text = showing.passages(hits, query) or PROMPTS["No search"]
            return _output(f"{text}\n[{PROMPTS['Words only']}]", _tally(hits), index.shortfall)
    if args.mode == "map":
        if 0 < len(query) < 200 and context.host.stat(context.host.resolve(query)):
            query, under = "", query
        text = await index.map(args.tokens, about=query, under=under)
        return _output(text or PROMPTS["No map"], count(text.count("\n") + bool(text), "line"), index.shortfall)
    if args.mode == "search":
        hits = await index.search(query, args.limit or _USUAL_PASSAGES, under=under)
        text = showing.passages(hits, query)
    elif args.mode == "definition":
        limit = args.limit or _USUAL_PASSAGES
        hits = await index.definitions(query, limit + 1, under=under)
        text = showing.definitions(hits[:limit]) + _more(hits, limit)
    else:
        limit = args.limit or _USUAL_LINES
        is_of_file = args.mode == "importers"
        hits = await (
            index.importers(query or under) if is_of_file else index.references(query, limit + 1, under=under)
        )
        text = showing.lines(hits[:limit]) + _more(hits, limit)
    return _output(text or PROMPTS[f"No {args.mode}"], _tally(hits), index.shortfall)


async def from_retriever(retriever: Retriever, args: SearchInput, context: Context) -> ToolOutput:
    if not args.query.strip():
        raise ToolError("The query is empty. Give a name, some words or a question.")
    limit, host = args.limit or _USUAL_PASSAGES, context.host
    found = list(await threads.call(retriever.search, args.query, limit))
    if strays := [one for one in found if not isinstance(one, Hit)]:
        raise ToolError(f"The retriever must return Hit objects, but gave a {type(strays[0]).__name__}.")
    if (root := getattr(retriever, "root", host.root)) != host.root and isinstance(root, os.PathLike):
        found = [replace(hit, path=os.path.join(root, hit.path)) for hit in found]
    names = ((hit, (host.resolve(hit.path), os.path.normpath(host.root / hit.path))) for hit in found)
    hits = [hit for hit, spellings in names if all(map(context.may_read, spellings))][:limit]
    return _output(showing.passages(hits, args.query, whole=True) or PROMPTS["No search"], _tally(hits), "")


def _more(hits: Sequence[Hit], limit: int) -> str:
    return f"\n[There are more than {limit}. Pass a higher limit, or a folder as path.]" if len(hits) > limit else ""


def _tally(hits: Sequence[Hit]) -> str:
    return count(len(hits), "hit") if hits else "no hits"


def _output(text: str, summary: str, shortfall: str) -> ToolOutput:
    return ToolOutput(f"{text}\n[{shortfall}]" if shortfall else text, display=Summary(summary))
