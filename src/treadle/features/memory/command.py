"""`/memory`. What a person types needs no approval."""

from msgspec.structs import replace

from treadle.core.display import Display, Table
from treadle.core.errors import TreadleError
from treadle.core.memory import Memory, Scope
from treadle.core.protocols import Context
from treadle.core.text import one_line
from treadle.features.memory.extension import PROMPTS, TOPIC, Archive
from treadle.features.memory.keeping import Change, Memories
from treadle.features.memory.notes import working_notes
from treadle.features.memory.recalling import correct_standing
from treadle.features.memory.showing import as_table, entry

_MOST_LISTED = 40
_MOST_FOUND = 10
_ALIASES = {"": "list", "save": "add", "remember": "add", "update": "edit", "delete": "forget", "remove": "forget"}
_CHOICES = "list, search, show, add, edit, forget, restore, notes, sessions, learned"


async def carry_out(arguments: str, archive: Archive, context: Context) -> str | Display:
    action, rest = _first_word(arguments)
    action = _ALIASES.get(action.lower(), action.lower())
    flag, after_flag = _first_word(rest)
    scopes: dict[str, Scope] = {"--user": "user", "--project": "project"}
    scope, text = (scopes[flag], after_flag) if flag in scopes else (None, rest)
    memories = Memories(archive.store, context.redact, "the user")
    match action:
        case "list":
            latest = await archive.store.latest(_MOST_LISTED)
            return as_table(latest) if latest else "Nothing is remembered yet. Try /memory add TEXT."
        case "search":
            return as_table(found) if (found := await memories.search(text, _MOST_FOUND)) else "No memory matches."
        case "show":
            one = await memories.find(text, scope)
            return Table(((one.key, one.text), (f"{one.scope} {one.kind}", f"{one.source}, {one.date}")))
        case "notes":
            return Table(tuple(notes.items())) if (notes := working_notes(context)) else "There are no working notes."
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


async def _planned(action: str, text: str, scope: Scope | None, memories: Memories, context: Context) -> Change:
    if action == "add":
        return await memories.adding(Memory(text, "", scope or "project", "preference" if scope == "user" else "fact"))
    if action == "forget":
        return Change(await memories.find(text, scope), None)
    if action == "restore":
        return await memories.restoring(text, scope)
    if action != "edit":
        raise TreadleError(f"/memory takes one of these: {_CHOICES}.")
    before = await memories.find(text, scope)
    edited = await context.ask("Edit the memory", draft=before.text, own=True)
    if edited is None:
        raise TreadleError("The memory is as it was. Outside the terminal app, use `treadle memory edit`.")
    return memories.revising(before, replace(before, text=edited))


def _first_word(text: str) -> tuple[str, str]:
    word, rest = (*text.split(maxsplit=1), "", "")[:2]
    return word, rest
