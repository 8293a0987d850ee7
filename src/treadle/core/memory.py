"""What is remembered from one session to the next."""

from typing import Protocol

from msgspec import Struct


class Memory(Struct, frozen=True):
    key: str
    text: str


class MemoryStore(Protocol):
    async def save(self, memory: Memory) -> None: ...
