"""The definitions of the names near the cursor. They are looked up in the background, and used once they are here."""

import asyncio
import re
import time
from collections.abc import Iterator

from treadle.app.completing.buffer import Buffer, Point
from treadle.app.completing.finding import MOST_NAMESAKES, Finder
from treadle.core.retrieval import Hit
from treadle.retrieval.grammars import family_of

_NAME = re.compile(r"(\.?)\b([^\W\d]\w{2,79}|[^\W\x00-\x7f]{2})\b(?!\Z)")  # not one that is still being typed
_LINES = 8
_MOST_CHARACTERS = 1_000
_MOST_NAMES = 24
_KEPT = 6
_STALE_AFTER = 10  # seconds


class Definitions:
    """Their order changes only when a new one comes, so that the prompt's start stays as it is."""

    def __init__(self, name: str) -> None:
        self.looking: asyncio.Task[None] | None = None
        self._family = family_of(name)
        self._hits: dict[str, Hit] = {}
        self._asked: set[str] = set()
        self._asked_at = 0.0

    def newest_first(self) -> Iterator[Hit]:
        return reversed(self._hits.values())

    def look_around(self, buffer: Buffer, cursor: Point, finder: Finder) -> None:
        if not self._family or (self.looking and not self.looking.done()):
            return
        line = buffer.lines[cursor.line][max(cursor.column - _MOST_CHARACTERS, 0) : cursor.column]
        above = (one[:_MOST_CHARACTERS] for one in buffer.lines[max(cursor.line - _LINES, 0) : cursor.line])
        spelt = _NAME.findall("".join([*above, line])[-_MOST_CHARACTERS:])[-_MOST_NAMES:]
        is_member = {name: bool(dot) for dot, name in spelt}
        if is_member and (not self._asked >= is_member.keys() or time.monotonic() > self._asked_at + _STALE_AFTER):
            self._asked, self._asked_at = set(is_member), time.monotonic()
            self.looking = asyncio.create_task(self._look_up(is_member, finder))

    async def _look_up(self, is_member: dict[str, bool], finder: Finder) -> None:
        found = await finder.find(list(dict.fromkeys([*self._hits, *is_member])))
        for name, hits in found.items():
            fitting = (hit for hit in hits if self._fits(hit, name, is_member=is_member.get(name, True)))
            if len(hits) <= MOST_NAMESAKES and (hit := next(fitting, None)):
                self._hits[name] = hit
            else:
                self._hits.pop(name, None)
        spare = [name for name in self._hits if name not in is_member]
        for name in spare[: max(len(self._hits) - _KEPT, 0)]:
            del self._hits[name]

    def _fits(self, hit: Hit, name: str, *, is_member: bool) -> bool:
        is_named = hit.title == name or (is_member and hit.title.endswith(f".{name}"))
        return is_named and family_of(hit.path) == self._family
