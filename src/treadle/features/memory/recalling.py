"""Brings memories to the model unasked: a few that always stand, and those that bear on each prompt."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from treadle.core.context import Context
from treadle.core.errors import describe
from treadle.core.memory import FindsRelated, Memory, MemoryStore
from treadle.core.messages import Turn
from treadle.core.relevance import keywords
from treadle.features.memory.extension import PROMPTS, TOPIC, Archive, MemoryTool, is_deferred
from treadle.features.memory.memories import Change, by_words
from treadle.features.memory.showing import defused, entry, is_long

_STANDING_BYTES = 2_000
_PREFERENCE_BYTES = 1_400  # of those
_RECALLED_BYTES = 1_600
_MOST_STANDING = 30
_MOST_RECALLED = 4
_LONGEST_PROMPT = 4_000
# Seconds for which a request waits. What is found later joins a later request.
_WAIT_FOR_WORDS = 3.0
_WAIT_FOR_MEANING = 0.5
_FIRST_WAIT_FOR_MEANING = 0.1  # a model that has yet to load would not be ready anyway
_FAILED = "Memories could not be recalled."
_WORDS_ALONE = "Memories are recalled by words alone."


class Recall:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._tasks: list[asyncio.Task[None]] = []
        self._prompt = ""
        self._standing: tuple[list[str], bool] | None = None  # the lines, and whether they are all that there is
        self._found: list[Memory] = []
        self._room = 0
        self._has_looked = self._has_others = self._has_embedded = False
        self._warning = self._last_warning = ""

    async def begin(self, prompt: str, context: Context) -> None:
        self.cancel()
        self._prompt, self._found, self._room = prompt[:_LONGEST_PROMPT], [], _MOST_RECALLED
        words = asyncio.create_task(self._guarded(lambda: self._look_by_words(context), _FAILED))
        self._tasks = [words]
        await asyncio.wait([words], timeout=_WAIT_FOR_WORDS)
        if words.done() and self._has_others and not self._warning and len(set(keywords(self._prompt))) > 1:
            self._tasks = [asyncio.create_task(self._guarded(self._look_by_meaning, _WORDS_ALONE))]
            wait = _WAIT_FOR_MEANING if self._has_embedded else _FIRST_WAIT_FOR_MEANING
            await asyncio.wait(self._tasks, timeout=wait)

    def deliver(self, context: Context) -> None:
        """Note what has been found so far."""
        if self._warning and self._warning != self._last_warning:
            context.warn(self._warning)
            self._last_warning = self._warning
        if self._standing and _is_due(self._standing[0], context):
            _note_standing(*self._standing, context)
        if self._found:
            shown = _shown_so_far(context)
            lines = dict.fromkeys(context.redact(entry(one, self._prompt)) for one in self._found)
            if fresh := _fitting([line for line in lines if line not in shown][: self._room], _RECALLED_BYTES):
                context.note("\n".join([PROMPTS["Recalled"], *fresh]))
                self._room -= len(fresh)
        self._standing, self._found, self._warning = None, [], ""

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _guarded(self, work: Callable[[], Awaitable[None]], upshot: str) -> None:
        try:
            await work()
        except Exception as error:  # a store may be the program's own, and the task can do without
            self._warning = f"{upshot} {describe(error)}"

    async def _look_by_words(self, context: Context) -> None:
        store, is_first = self._archive.store, not self._has_looked or TOPIC not in context.standing_notes
        if is_first or not self._has_others:  # while the model has seen every memory, there is nothing to search
            latest, known = await store.latest(_MOST_STANDING + 1), _shown_so_far(context)
            if is_first:
                lines = await _standing_lines(store, latest, context)
                self._standing = lines, len(lines) == len(latest)
                known = "\n".join([known, *lines]) if _is_due(lines, context) else known
            unseen = (is_long(one) or context.redact(entry(one)) not in known for one in latest)
            self._has_looked, self._has_others = True, len(latest) > _MOST_STANDING or any(unseen)
        if self._has_others:
            found = await by_words(store, self._prompt, _MOST_RECALLED * 2)
            self._found += found

    async def _look_by_meaning(self) -> None:
        if isinstance(store := self._archive.store, FindsRelated):
            found = await store.related(self._prompt, _MOST_RECALLED * 2, by_meaning=True)
            self._found += found
            self._has_embedded = True


def correct_standing(change: Change, context: Context) -> None:
    """A compaction repeats the standing note, so it must hold nothing that is no longer so."""
    note, start = context.standing_notes.get(TOPIC, ""), defused(f"- [{change.memory.key}] ({change.memory.scope}")
    if start in note and not change.is_needless:
        now = entry(change.after) if change.after else f"{start}) This one is forgotten."
        context.note("\n".join(now if line.startswith(start) else line for line in note.split("\n")), TOPIC)


async def _standing_lines(store: MemoryStore, latest: Sequence[Memory], context: Context) -> list[str]:
    """Preferences come first, since they apply whatever the prompt is about."""
    pool = await store.latest(_MOST_STANDING, "preference") if len(latest) > _MOST_STANDING else latest
    preferences = _fitting([context.redact(entry(one)) for one in pool if one.kind == "preference"], _PREFERENCE_BYTES)
    lines = dict.fromkeys([*preferences, *(context.redact(entry(one)) for one in latest)])
    return _fitting(list(lines)[:_MOST_STANDING], _STANDING_BYTES)


def _is_due(lines: list[str], context: Context) -> bool:
    """On a resume, the note is sent again only if it is out of date, or the model has yet to see one of its lines."""
    old = {line for line in context.standing_notes.get(TOPIC, "").split("\n") if line.startswith("- [")}
    if not old:
        return bool(lines)
    shown = _shown_so_far(context)
    return bool(old - set(lines)) or any(line not in old and line not in shown for line in lines)


def _note_standing(lines: list[str], are_all: bool, context: Context) -> None:
    has_tool = is_deferred(context) or any(spec.name == MemoryTool.name for spec in context.briefing.tools)
    advice = [PROMPTS["Upkeep"], *([] if are_all else [PROMPTS["More"]])] if has_tool else []
    context.note("\n".join([" ".join([PROMPTS["Standing"], *advice]), *(lines or ["There are none now."])]), TOPIC)


def _shown_so_far(context: Context) -> str:
    """What a rewind or a compaction has taken out of the conversation may be recalled again."""
    turns = (message for message in context.conversation() if isinstance(message, Turn))
    texts = (text for turn in turns for text in (*turn.notes, *(result.text for result in turn.results)))
    return "\n".join(text for text in texts if "- [" in text)


def _fitting(lines: Sequence[str], room: int) -> list[str]:
    kept = []
    for line in lines:
        if (size := len(line.encode()) + 1) <= room:
            kept.append(line)
            room -= size
    return kept
