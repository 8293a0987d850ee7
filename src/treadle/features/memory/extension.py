"""Joins memory to a session. Until there is a memory or a call, none of the feature's other modules is loaded."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Protocol

from msgspec import Struct

from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.display import Display, Table
from treadle.core.effects import Effect
from treadle.core.events import LoggedEvent, UserSaid
from treadle.core.extension import Extension
from treadle.core.memory import KINDS, SCOPES, MemoryStore, Passage
from treadle.core.prompts import sections
from treadle.core.tool import UNLISTED, Tool, ToolOutput, about

if TYPE_CHECKING:
    from treadle.features.memory.recalling import Recall

PROMPTS = sections(__file__)
TOPIC = "memory"
ACTIONS = ("save", "search", "update", "forget", "restore", "list", "note", "sessions")


class Archive(Protocol):
    """All that the feature is handed."""

    @property
    def is_surely_empty(self) -> bool:
        """Known without opening the store."""

    @property
    def store(self) -> MemoryStore: ...

    async def search_sessions(self, query: str, *, besides: str) -> Sequence[Passage]: ...

    def drawings(self) -> Table:
        """What was drawn from sessions that have ended."""

    async def close(self) -> None: ...


def _one_of(words: Sequence[str], description: str) -> object:
    """Advertised as a choice, though other words for the same are understood."""
    return about(description, extra_json_schema={"enum": list(words)})


class MemoryInput(Struct):
    action: Annotated[str, _one_of(ACTIONS, "What to do")]
    text: str = ""
    key: Annotated[str, about("A memory's name, as shown in brackets")] = ""
    scope: Annotated[str, _one_of(SCOPES, "user is for every project")] = ""
    kind: Annotated[str, _one_of(KINDS, "fact by default")] = ""
    query: Annotated[str, UNLISTED] = ""
    content: Annotated[str, UNLISTED] = ""

    @property
    def said(self) -> str:
        return (self.text or self.query or self.content).strip()


class MemoryTool(Tool[MemoryInput]):
    name = "Memory"
    description = PROMPTS[name]
    input_type = MemoryInput
    deferred = True
    runs_alone = True  # so that each call sees what the last has saved, and `foreign` is its own

    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def effects(self, args: MemoryInput, context: Context) -> Sequence[Effect]:
        return []

    def subject(self, args: MemoryInput) -> str:
        return f"{args.action} {args.said or args.key}"

    async def run(self, args: MemoryInput, context: Context) -> ToolOutput:
        from treadle.features.memory.actions import Call

        self.foreign = False
        call = Call(args, self._archive, context)
        output = await call.carry_out()
        self.foreign = call.brings_foreign_text
        return output


class Remembering(Extension):
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.tools = [MemoryTool(archive)]
        self.commands = [Command("memory", "Show or change what is remembered", self._command, "[ACTION] [TEXT]")]
        self._prompts: list[str] = []
        self._recall: Recall | None = None

    def on_event(self, event: LoggedEvent) -> None:
        if isinstance(event, UserSaid):
            self._prompts.append(event.text)

    async def before_request(self, context: Context) -> None:
        prompts, self._prompts = self._prompts, []
        if prompts and not self._archive.is_surely_empty:
            from treadle.features.memory.recalling import Recall

            self._recall = self._recall or Recall(self._archive)
            await self._recall.begin("\n".join(prompts), context)
        if self._recall:
            self._recall.deliver(context)
        if prompts and TOPIC not in context.standing_notes and is_deferred(context):
            context.note(PROMPTS["Hint"], TOPIC)

    async def close(self) -> None:
        if self._recall:
            self._recall.cancel()
        await self._archive.close()

    async def _command(self, arguments: str, context: Context) -> str | Display:
        from treadle.features.memory.command import carry_out

        return await carry_out(arguments, self._archive, context)


def is_deferred(context: Context) -> bool:
    return MemoryTool.name in context.unlisted_names()
