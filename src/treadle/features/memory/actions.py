"""What a call of the Memory tool does."""

import re
from collections.abc import Mapping
from textwrap import indent
from typing import TypeVar

from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.errors import ToolError
from treadle.core.memory import Kind, Memory, Scope, as_key
from treadle.core.text import count, harmless, suggestion
from treadle.core.tool import ToolOutput
from treadle.features.memory.extension import Archive, MemoryInput
from treadle.features.memory.memories import Change, Memories
from treadle.features.memory.notes import drop_note, working_notes, write_note
from treadle.features.memory.recalling import correct_standing
from treadle.features.memory.showing import defused, entry, label, quoted

Word = TypeVar("Word", bound=str)

# Each with the other words that models use for it.
ACTIONS = {
    "save": "add remember store create write set insert append",
    "search": "recall find query get read show view retrieve lookup",
    "update": "edit replace change modify revise",
    "forget": "delete remove drop erase",
    "restore": "undo recover",
    "list": "ls all",
    "note": "notes add-note save-note working-note scratch",
    "sessions": "session search-sessions history",
}
_SCOPES: dict[Scope, str] = {"project": "repo repository local workspace team", "user": "global personal"}
_KINDS: dict[Kind, str] = {
    "fact": "project reference context decision",
    "preference": "user convention rule",
    "lesson": "feedback mistake",
}
_FOR_THIS_TASK = ("task", "session", "working", "note")
_MOST_FOUND = 8
_MOST_LISTED = 50
_YES = "Yes"


class Call:
    def __init__(self, args: MemoryInput, archive: Archive, context: Context) -> None:
        self.brings_foreign_text = False
        self._args, self._archive, self._context = args, archive, context
        self._text, self._key = args.said, args.key.strip(" []")

    async def carry_out(self) -> ToolOutput:
        action, context = meaning_of(self._args.action, ACTIONS, "action"), self._context
        note_key = as_key(self._key or self._text) if action in ("update", "forget") else ""
        is_of_note = note_key in working_notes(context)
        if is_of_note and action == "forget":
            drop_note(note_key, context)
            return ToolOutput(f"Dropped {note_key}.", display=Summary(f"Dropped the note {note_key}."))
        is_for_task = any(word.lower() in _FOR_THIS_TASK for word in (self._args.scope, self._args.kind))
        if (action == "note" and self._text) or (is_of_note and self._key) or (action == "save" and is_for_task):
            key = write_note(self._text, self._key, context)
            return ToolOutput(f"Noted as {key}, for this session.", display=Summary(f"Saved the note {key}."))
        if action == "sessions":
            return await self._search_sessions()
        source = f"session {context.session_id[:8]}"
        if context.has_read_foreign_text:
            source += ", approved after outside text"
        memories = Memories(self._archive.store, context.redact, source)
        if action == "search" and (query := self._key or self._text):
            return await self._search(query, memories)
        if action in ("search", "list", "note"):
            return await self._list(memories)
        change = await self._planned(action, memories)
        if context.has_read_foreign_text and not change.is_needless:
            await self._get_approval(change)
        outcome = await memories.make(change)
        correct_standing(change, context)
        now = [entry(change.after)] if change.after else []
        was = [f"It was:\n{entry(change.before)}"] if change.before and not change.is_needless else []
        return ToolOutput("\n".join([outcome, *now, *was]), display=Summary(outcome))

    async def _planned(self, action: str, memories: Memories) -> Change:
        scope = meaning_of(self._args.scope, _SCOPES, "scope") if self._args.scope else None
        kind = meaning_of(self._args.kind, _KINDS, "kind") if self._args.kind else None
        if action == "save":
            return await memories.adding(Memory(self._text, "", scope or "project", kind or "fact"), key=self._key)
        if action == "restore":
            return await memories.restoring(self._key or self._text, scope)
        if action == "forget":
            return Change(await memories.find(self._key or self._text, scope), None)
        before = await (memories.find(self._key, scope) if self._key else memories.outdated_by(self._text, scope))
        return memories.revising(before, replace(before, text=self._text or before.text, kind=kind or before.kind))

    async def _get_approval(self, change: Change) -> None:
        """A page that could write to memory would steer every later session."""
        question = "The agent has read outside text, which may be steering it. Let it change its memory?"
        shown = (f"{sign} {label(one)[2:]} {one.text}" for sign, one in zip("-+", change, strict=True) if one)
        about = indent(harmless("\n".join(shown)), "    ")  # as code, where Markdown hides nothing
        answer = None
        if self._context.mode != "dontAsk":
            answer = await self._context.ask(question, (_YES, "No"), about=about, own=True)
        if answer is None:
            raise ToolError(
                "Memory was not changed. After outside text has been read, that needs the user's approval, and none "
                "was given. Tell the user, who can do it with `treadle memory`."
            )
        if answer.strip().lower() not in ("yes", "y"):
            raise ToolError(f"Memory was not changed, as the user answered: {answer}")

    async def _search(self, query: str, memories: Memories) -> ToolOutput:
        if not (found := await memories.search(query, _MOST_FOUND)):
            return ToolOutput("No memory matches. Try other words, or the action sessions.")
        if found[0].key == query:
            lines = [defused(f"{label(one)} {one.text} (from {one.source})") for one in found if one.key == query]
        else:
            lines = [f"{entry(one, query)} (from {one.source})" for one in found]
        return ToolOutput("\n".join(lines), display=Summary(count(len(lines), "memory", "memories")))

    async def _list(self, memories: Memories) -> ToolOutput:
        latest = await memories.store.latest(_MOST_LISTED + 1)
        lines = [*working_notes(self._context).values(), *map(entry, latest[:_MOST_LISTED])]
        if len(latest) > _MOST_LISTED:
            lines.append("There are older ones, which search finds.")
        return ToolOutput("\n".join(lines) or "Nothing is remembered yet.")

    async def _search_sessions(self) -> ToolOutput:
        if not self._text:
            raise ToolError("Give what to look for as text.")
        passages = await self._archive.search_sessions(self._text, besides=self._context.session_id)
        self.brings_foreign_text = any(passage.is_foreign for passage in passages)
        return ToolOutput("\n\n".join(map(quoted, passages)) or "No earlier session matches.")


def meaning_of(given: str, words: Mapping[Word, str], what: str) -> Word:
    name = re.sub(r"[\s_]+", "-", given.strip().lower())
    for word, others in words.items():
        if name in (word, f"{word}s", *others.split()):
            return word
    raise ToolError(f"There is no {what} {given!r}.{suggestion(given, words)} Choose from {', '.join(words)}.")
