"""Finds files by their words and by their meaning, ranks them again on all the evidence, and picks their passages."""

import json
import re
from collections.abc import Iterator, Sequence
from heapq import nlargest
from typing import TYPE_CHECKING

from msgspec import Struct, field

from treadle.core.retrieval import Hit
from treadle.retrieval.database import File
from treadle.retrieval.kinds import Role
from treadle.retrieval.reading import MOST_CHUNKS
from treadle.retrieval.scope import Scope
from treadle.retrieval.symbols import definitions_of, hit_for
from treadle.retrieval.words import expression, query_words

if TYPE_CHECKING:
    from treadle.retrieval.vectors import Nearness

_CANDIDATES = 60  # files by their words, and as many chunks by their meaning
_MEANING = 0.3  # what one standard deviation of nearness is worth, where the best match by words is worth 1
_FILE_SHARE = 0.4  # of the evidence; the rest is the passage's
_ROLES = {
    Role.SOURCE: 1,
    Role.DOCUMENT: 0.95,
    Role.TEST: 0.8,
    Role.BORROWED: 0.7,
    Role.TRANSLATION: 0.6,
    Role.BULK: 0.5,
}
_SECOND_PASSAGE = 0.7  # another file tells the reader more
_MOST_NAMED = 3
_AMONG = "IN (SELECT value FROM json_each(?))"
_SPELT_AS_CODE = re.compile(r"[\w$]*(?:_[^\W_]|[a-z][A-Z]|\w(?:\.|::)[A-Za-z_])[\w$.:]*", re.ASCII)


class Evidence(Struct):
    """For one file and its chunks. Words score by BM25, and meaning as in `Nearness`."""

    file: File
    words: float = 0
    meaning: float = 0
    chunk_words: dict[int, float] = field(default_factory=dict)
    chunk_meanings: dict[int, float] = field(default_factory=dict)


def search(scope: Scope, query: str, nearness: "Nearness | None", limit: int) -> list[Hit]:
    """A definition that the query names comes first."""
    hits = list(_named(scope, query))[:limit]
    for _, file, chunk in ranked(gather(scope, query, nearness, limit), query):
        if len(hits) < limit and scope.allows(file):
            hit = scope.db.hit(file, chunk)
            end = hit.line + hit.text.count("\n")
            if not any((one.path, one.page) == (hit.path, hit.page) and hit.line <= one.line <= end for one in hits):
                hits.append(hit)
    return hits


def gather(scope: Scope, query: str, nearness: "Nearness | None", limit: int) -> list[Evidence]:
    """Chunks are scored only within the likely files, since BM25 takes its time over each row."""
    among = [file.id for file in scope.files()] if scope.under else None
    most = max(_CANDIDATES, limit)
    words = expression(query_words(query), "OR")
    by_words: dict[int, float] = {}
    if words:
        sql = f"SELECT rowid, -bm25(file_words, 4, 2, 1) FROM file_words(?) WHERE ? OR +rowid {_AMONG}"
        by_words = dict(scope.db.rows(sql, words, among is None, json.dumps(among or [])))
    likely = {
        *nlargest(most, by_words, key=by_words.__getitem__),
        *(nearness.best_files(most, among) if nearness else ()),
    }
    found = {file.id: Evidence(file, by_words.get(file.id, 0)) for file in scope.files(likely)}
    if by_words:
        sql = f"SELECT rowid, -bm25(chunk_words, 2, 1) FROM chunk_words(?) WHERE rowid / {MOST_CHUNKS} {_AMONG}"
        for chunk, score in scope.db.rows(sql, words, json.dumps(list(found))):
            found[chunk // MOST_CHUNKS].chunk_words[chunk] = score
    for chunk, score in (nearness.of_chunks_in(list(found)) if nearness and found else {}).items():
        if chunk % MOST_CHUNKS:
            found[chunk // MOST_CHUNKS].chunk_meanings[chunk] = score
        else:
            found[chunk // MOST_CHUNKS].meaning = score
    return list(found.values())


def ranked(found: Sequence[Evidence], query: str) -> list[tuple[float, File, int]]:
    """The best two chunks of each file, with their scores."""
    best_file = max((one.words for one in found), default=0) or 1
    best_chunk = max((score for one in found for score in one.chunk_words.values()), default=0) or 1
    scored = []
    for one in found:
        chunks = {chunk: _MEANING * max(score, 0) for chunk, score in one.chunk_meanings.items()}
        for chunk, score in one.chunk_words.items():
            chunks[chunk] = chunks.get(chunk, 0) + score / best_chunk
        whole = one.words / best_file + _MEANING * max(one.meaning, 0)
        best = nlargest(2, chunks.items(), key=lambda pair: pair[1]) or [(one.file.id * MOST_CHUNKS, 0)]
        for (chunk, score), share in zip(best, (1, _SECOND_PASSAGE), strict=False):
            total = _FILE_SHARE * whole + (1 - _FILE_SHARE) * score
            scored.append((total * share * _ROLES[one.file.role], one.file, chunk))
    return sorted(scored, key=lambda row: (-row[0], row[1].path))


def _named(scope: Scope, query: str) -> Iterator[Hit]:
    """In a sentence, only what is spelt like code counts as a name, and only if few things have it."""
    is_lone = re.fullmatch(r"\s*(\w+ )?[\w$.:]+(\(\))?\s*", query, re.ASCII) and (
        len(query.split()) == 1 or query.split()[0] in ("def", "class", "fn", "func", "function", "struct", "type")
    )
    if is_lone:
        name = query
    elif len(query.split()) <= 4 and (code := _SPELT_AS_CODE.search(query[:500])):
        name = code[0]
    else:
        return
    found = [one for one in definitions_of(scope, name) if one.file.role < Role.BORROWED]
    if is_lone or len(found) <= _MOST_NAMED:
        yield from (hit_for(scope, one) for one in found[:_MOST_NAMED] if scope.allows(one.file))
