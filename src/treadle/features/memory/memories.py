"""Finds, plans and makes changes to memories, in any store. The tool, the commands and learning all use it."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.core.memory import (
    LONGEST_TEXT,
    SCOPES,
    FindsRelated,
    Memory,
    MemoryStore,
    Scope,
    Versioned,
    as_key,
    gist,
    key_for,
)
from treadle.core.relevance import clearly_related, keywords
from treadle.core.text import one_line, some, well_formed

_LONGEST_KEY = 60
_NO_LIMIT = 10**9


class Change(NamedTuple):
    """A change that is planned and not yet made, so that a person can be asked first."""

    before: Memory | None
    after: Memory | None

    @property
    def memory(self) -> Memory:
        memory = self.after or self.before
        assert memory
        return memory

    @property
    def is_needless(self) -> bool:
        return self.before == self.after


class Memories:
    def __init__(self, store: MemoryStore, redact: Callable[[str], str], source: str) -> None:
        """`source` is recorded with all that is saved."""
        self.store, self.redact, self._source = store, redact, source

    async def all(self, scope: Scope | None = None) -> list[Memory]:
        return [one for one in await self.store.latest(_NO_LIMIT) if scope in (None, one.scope)]

    async def search(self, query: str, limit: int) -> list[Memory]:
        named = await self.with_key(query)
        return [*named, *(one for one in await self.store.search(query, limit) if one not in named)][:limit]

    async def find(self, name: str, scope: Scope | None = None) -> Memory:
        """The one that has this key, or else the only one that has all of these words."""
        if not name.strip():
            raise TreadleError("Give the key of a memory.")
        close: list[Memory] = []
        if not (found := await self.with_key(name, scope)):
            close = [one for one in await self.store.search(name, 20) if scope in (None, one.scope)]
            found = [one for one in close if gist(one.text) == gist(name)] or _with_all_words(name, close)
        if len(found) == 1:
            return found[0]
        if len({one.key for one in found}) == 1:
            raise TreadleError(f"Both the project and the user have a memory {found[0].key}. Name the scope.")
        problem = "Give the key of a memory." if found else f"There is no memory {one_line(name, 60)}."
        raise TreadleError(problem + _pointing_at(found or close))

    async def with_key(self, key: str, scope: Scope | None = None) -> list[Memory]:
        """The project and the user may each have one."""
        names = dict.fromkeys((key.strip(), key.strip(" []"), as_key(key)))
        scopes = (scope,) if scope else SCOPES
        for name in (name for name in names if 0 < len(name) <= 4 * _LONGEST_KEY):
            if found := [memory for one in scopes if (memory := await self.store.get(name, one))]:
                return found
        return []

    async def outdated_by(self, text: str, scope: Scope | None = None) -> Memory:
        """The only one that is about the same as this text."""
        alike = [one for one in await by_words(self.store, self._cleaned(text), 20) if scope in (None, one.scope)]
        if len(alike) != 1:
            raise TreadleError(f"Give the key of a memory.{_pointing_at(alike)}")
        return alike[0]

    async def adding(self, memory: Memory, *, key: str = "") -> Change:
        """With a `key`, it replaces the memory that has it. Without, it replaces none, and is no twin of any."""
        text = self._cleaned(memory.text)
        if key := self.redact(key).strip():
            before = next(iter(await self.with_key(key, memory.scope)), None)
            key = before.key if before else as_key(key)[:_LONGEST_KEY]
            if before := before or (await self.store.get(key, memory.scope) if key else None):
                return self.revising(before, replace(memory, key=key))
        if twin := await self._twin_of(text, memory.scope):
            return Change(twin, twin)
        if not key:
            key = first = key_for(text)
            number = 1
            while await self.store.get(key, memory.scope):  # it was saved with this text, and has been updated
                number += 1
                key = f"{first}-{number}"
        return Change(None, self._stamped(replace(memory, text=text, key=key)))

    def revising(self, before: Memory, wanted: Memory) -> Change:
        after = replace(wanted, text=self._cleaned(wanted.text))
        is_the_same = (after.text, after.kind) == (before.text, before.kind)
        return Change(before, before if is_the_same else self._stamped(after))

    async def restoring(self, name: str, scope: Scope | None = None) -> Change:
        """Brings back the last version to go: of those with this key, or else with these words, or of all."""
        named = await self.former(name) or _with_all_words(name, await self.former())
        if not (versions := [one for one in named if scope in (None, one.scope)]):
            raise TreadleError("There is nothing to restore.")
        return Change(await self.store.get(versions[0].key, versions[0].scope), versions[0])

    async def former(self, key: str = "") -> Sequence[Memory]:
        if not isinstance(self.store, Versioned):
            raise TreadleError("This store does not keep what was replaced or forgotten.")
        return await self.store.former(key)

    async def forgotten(self) -> list[Memory]:
        """The last version of each that is gone, where the store keeps those."""
        last: dict[tuple[str, Scope], Memory] = {}
        for one in await self.store.former() if isinstance(self.store, Versioned) else ():
            last.setdefault((one.key, one.scope), one)
        return [one for name, one in last.items() if not await self.store.get(*name)]

    async def make(self, change: Change) -> str:
        """Returns what happened, in a sentence."""
        key = change.memory.key
        if change.is_needless:
            return f"That is already remembered, as {key}."
        if change.after:
            await self.store.save(change.after)
            return f"Updated the memory {key}." if change.before else f"Saved the memory {key}."
        await self.store.forget(key, change.memory.scope)
        return f"Forgot the memory {key}."

    async def _twin_of(self, text: str, scope: Scope) -> Memory | None:
        same_key = await self.store.get(key_for(text), scope)
        alike = [*filter(None, [same_key]), *await by_words(self.store, text, 20)]
        return next((one for one in alike if one.scope == scope and gist(one.text) == gist(text)), None)

    def _cleaned(self, text: str) -> str:
        if len(text) > LONGEST_TEXT:
            raise TreadleError(f"A memory may have {LONGEST_TEXT:,} characters. Split it up.")
        if not text.strip():
            raise TreadleError("The memory is empty.")
        return well_formed(self.redact(text)).strip()

    def _stamped(self, memory: Memory) -> Memory:
        return replace(memory, source=self._source, date=datetime.now(UTC).isoformat(timespec="seconds"))


def _pointing_at(memories: Sequence[Memory]) -> str:
    return f" These are close: {some([one.key for one in memories])}." if memories else ""


def _with_all_words(text: str, memories: Sequence[Memory]) -> list[Memory]:
    wanted = set(keywords(text))
    return [one for one in memories if wanted and wanted <= set(keywords(f"{one.text} {one.key}"))]


async def by_words(store: MemoryStore, text: str, limit: int) -> Sequence[Memory]:
    """Those that clearly have to do with the text. A store of ours loads no model for this."""
    if isinstance(store, FindsRelated):
        return await store.related(text, limit, by_meaning=False)
    found = await store.search(text, limit)
    verdicts = clearly_related(text, [one.text for one in found])
    return [one for one, is_related in zip(found, verdicts, strict=True) if is_related]
