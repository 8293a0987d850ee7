"""What is remembered from one session to the next, and what keeps it."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from typing import Literal, Protocol, get_args, runtime_checkable

from msgspec import Struct
from msgspec.structs import force_setattr

Scope = Literal["project", "user"]
Kind = Literal["fact", "preference", "lesson"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
KINDS: tuple[Kind, ...] = get_args(Kind)

LONGEST_TEXT = 10_000
_KEY_START = 24


class Memory(Struct, frozen=True):
    """One thing worth knowing. Its `scope` and `key` name it. Without a key, it gets one from its text."""

    text: str
    key: str = ""
    scope: Scope = "project"
    kind: Kind = "fact"
    source: str = ""
    date: str = ""  # when it was saved, in ISO 8601

    def __post_init__(self) -> None:
        if not self.key:
            force_setattr(self, "key", key_for(self.text))


@runtime_checkable
class MemoryStore(Protocol):
    """The memories of one project and one user. Several sessions may use it at once."""

    async def save(self, memory: Memory) -> None:
        """Store it, in the place of any memory with the same scope and key."""

    async def get(self, key: str, scope: Scope = "project") -> Memory | None: ...

    async def forget(self, key: str, scope: Scope = "project") -> None: ...

    async def latest(self, limit: int, kind: Kind | None = None) -> Sequence[Memory]:
        """Memories of both scopes, the last saved first."""

    async def search(self, query: str, limit: int = 8) -> Sequence[Memory]:
        """Memories of both scopes, the best match first."""


@runtime_checkable
class FindsRelated(Protocol):
    """A store that can tell what is worth bringing up unasked."""

    async def related(self, prompt: str, limit: int, *, by_meaning: bool) -> Sequence[Memory]: ...


@runtime_checkable
class Versioned(Protocol):
    """A store that keeps what was replaced or forgotten."""

    async def former(self, key: str = "") -> Sequence[Memory]:
        """The former memories with this key, or all of them, the last to go first."""

    async def purge(self) -> int:
        """Erase the former memories, and count them."""


class Passage(Struct, frozen=True):
    """Something that was said in an earlier session."""

    text: str
    session_id: str
    date: str
    speaker: Literal["user", "agent"]
    is_foreign: bool = False  # written after outside text was read, which may have steered it
    answer: str = ""  # to the user's words: how the last reply began, unless that is foreign


def gist(text: str) -> str:
    """The same for texts that differ only in case, spacing or a full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".。!")


def as_key(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", gist(text)))


def key_for(text: str) -> str:
    """Its first words and a checksum, so that two who save the same text at once make one memory."""
    start = as_key(text[:200])
    if len(start) > _KEY_START:
        start = start[: _KEY_START + 1].rpartition("-")[0] or start[: _KEY_START // 2]
    return f"{start}-{zlib.crc32(gist(text).encode(errors='replace')):08x}".lstrip("-")
