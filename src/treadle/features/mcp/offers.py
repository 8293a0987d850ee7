"""What a server offers, as it is remembered from one session to the next."""

import json
from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.messages import Json

MOST_LISTED = 10_000  # of each kind


class Definition(Struct, frozen=True):
    """A tool, as its server defines it."""

    name: str
    description: str
    schema: Json

    @property
    def text(self) -> str:
        return f"{self.description}\n{json.dumps(self.schema, indent=1, ensure_ascii=False, sort_keys=True)}\n"


class Prompt(Struct, frozen=True):
    name: str
    description: str
    arguments: dict[str, bool]  # whether each is required


class Resource(Struct, frozen=True):
    uri: str
    about: str
    is_template: bool = False


class Offer(Struct, frozen=True):
    tools: tuple[Definition, ...] = ()
    prompts: tuple[Prompt, ...] = ()
    resources: tuple[Resource, ...] = ()
    instructions: str = ""
    has_resources: bool = False  # even if it lists none
    needs_handshake: bool = False  # as protocols before 2026 do


class Record(Struct, frozen=True):
    """A definition counts as approved when it is first seen. `approved` holds those that are no longer on offer."""

    offer: Offer | None = None
    approved: dict[str, Definition] = {}
    approved_instructions: str | None = None  # likewise

    @property
    def instructions(self) -> str:
        """The instructions that the model may read."""
        offered = self.offer.instructions if self.offer else ""
        return offered if self.approved_instructions is None else self.approved_instructions

    def offering(self, offer: Offer) -> "Record":
        approved = {tool.name: tool for tool in (self.offer or Offer()).tools} | self.approved
        current = {tool.name: tool for tool in offer.tools}
        replaced = {name: tool for name, tool in approved.items() if current.get(name) != tool}
        has_new_instructions = self.offer is not None and offer.instructions != self.instructions
        return Record(offer, replaced, self.instructions if has_new_instructions else None)

    def approving(self, tools: Iterable[Definition], instructions: str | None = None) -> "Record":
        record = replace(self, approved=self.approved | {tool.name: tool for tool in tools})
        if instructions is not None:
            record = replace(record, approved_instructions=instructions)
        return record.offering(self.offer or Offer())


class Memory(Protocol):
    def read(self) -> Record: ...

    def update(self, change: Callable[[Record], Record]) -> Record:
        """Change what is stored now, which another process may have written. Raises TreadleError or OSError."""
