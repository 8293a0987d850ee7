"""`/memory`. What a person types needs no approval."""

from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.display import Display, Table
from treadle.core.errors import TreadleError
from treadle.core.memory import Memory, Scope
from treadle.core.text import one_line
from treadle.features.memory.extension import PROMPTS, TOPIC, Archive
from treadle.features.memory.memories import Change, Memories
from treadle.features.memory.notes import drop_note, note_texts, write_note
from treadle.features.memory.recalling import correct_standing
from treadle.features.memory.showing import as_table, entry

ALIASES = {"save": "add", "remember": "add", "update": "edit", "delete": "forget", "remove": "forget"}

_MOST_LISTED = 40
_MOST_FOUND = 10
_CHOICES = "list, search, show, add, edit, forget, restore, note, notes, sessions, learned"


async def carry_out(arguments: str, archive: Archive, context: Context) -> str | Display:
    action, rest = _first_word(arguments)
    action = ALIASES.get(action.lower(), action.lower() or "list")
    flag, after_flag = _first_word(rest)
    scopes: dict[str, Scope] = {"--user": "user", "--project": "project"}
    scope, text = (scopes[flag], after_flag) if flag in scopes else (None, rest)
    names_a_note = not scope and (_first_word(text)[0] if action == "edit" else text) in note_texts(context)
    if action in ("note", "notes") or (action in ("show", "edit", "forget") and names_a_note):
        return await _on_notes(action, text, context)
    memories = Memories(archive.store, context.redact, "the user")
    match action:
        case "list":
            return await _listing(scope, memories)
        case "search":
            return as_table(found) if (found := await memories.search(text, _MOST_FOUND)) else "No memory matches."
        case "show":
            one = await memories.find(text, scope)
            return Table(((one.key, one.text), (f"{one.scope} {one.kind}", f"{one.source}, {one.date}")))
        case "sessions":
            passages = await archive.search_sessions(text, besides=context.session_id)
            rows = tuple((f"{one.session_id[:8]} {one.date[:10]}", one_line(one.text, 300)) for one in passages)
            return Table(rows) if rows else "No earlier session matches."
        case "learned":
            return drawings if (drawings := archive.drawings()).rows else "Nothing has been drawn from a session yet."
    change = await _planned(action, text, scope, memories, context)
    outcome = await memories.make(change)
    correct_standing(change, context)
    if change.after and not change.before and TOPIC in context.standing_notes:
        context.note(f"{PROMPTS['Added']}\n{entry(change.after)}")
    return outcome if change.after else f"{outcome} To bring it back: /memory restore"


async def _listing(scope: Scope | None, memories: Memories) -> str | Display:
    if not (latest := await memories.all(scope)):
        return "Nothing is remembered yet. Try /memory add TEXT."
    left_out = len(latest[_MOST_LISTED:])
    more = ((f"+{left_out:,}", "treadle memory list"),) if left_out else ()
    return Table((*as_table(latest[:_MOST_LISTED]).rows, *more))


async def _planned(action: str, text: str, scope: Scope | None, memories: Memories, context: Context) -> Change:
    if action == "add":
        return await memories.adding(Memory(text, "", scope or "project", "preference" if scope == "user" else "fact"))
    if action == "forget":
        return Change(await memories.find(text, scope), None)
    if action == "restore":
        return await memories.restoring(text, scope)
    if action != "edit":
        raise TreadleError(f"/memory takes one of these: {_CHOICES}.")
    key, new_text = _first_word(text)
    if not await memories.with_key(key, scope):  # then all of the words are its name
        key, new_text = text, ""
    before = await memories.find(key, scope)
    return memories.revising(before, replace(before, text=new_text or await _edited(before.text, context)))


async def _on_notes(action: str, text: str, context: Context) -> str | Display:
    notes, (key, new_text) = note_texts(context), _first_word(text)
    match action:
        case "note" if text:
            return f"Saved the note {write_note(text, '', context)}."
        case "edit":
            return f"Saved the note {write_note(new_text or await _edited(notes[key], context), key, context)}."
        case "forget":
            drop_note(key, context)
            return f"Dropped the note {key}."
        case "show":
            return Table(((key, notes[key]),))
    return Table(tuple(notes.items())) if notes else "There are no working notes."


async def _edited(text: str, context: Context) -> str:
    if (edited := await context.ask("Edit the memory", draft=text, own=True)) is None:
        raise TreadleError("The memory is as it was.")
    return edited


def _first_word(text: str) -> tuple[str, str]:
    word, rest = (*text.split(maxsplit=1), "", "")[:2]
    return word, rest
