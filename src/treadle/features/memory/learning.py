"""Learns lasting facts and lessons from what happened in a session."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress

from treadle.core.errors import TreadleError
from treadle.core.events import LoggedEvent, Replied, ToolDecided, ToolFinished, UserSaid
from treadle.core.memory import KINDS, Memory, gist
from treadle.core.relevance import clearly_related
from treadle.core.text import escape_tags, fair_share, one_line
from treadle.features.memory.extension import PROMPTS
from treadle.features.memory.memories import Memories, by_words
from treadle.features.memory.showing import entry

SOURCE = "drawn from session"
SYSTEM = PROMPTS["Drawing"]

_CUES = (
    r"(?i)\b(always|never|remember|prefer|from now on|next time|in future)\b|以后|今后|记住|总是|一律|不要|下次|偏好"
)
_ENOUGH_WORDS = 80  # bytes, in more than one message
_ENOUGH_CALLS = 8
_MOST_KNOWN = 20
_MOST_DRAWN = 5
_LONGEST_DRAWN = 600
_SHORTEST_LINE = 150


def is_worth_learning_from(events: Sequence[LoggedEvent]) -> bool:
    """A question and its answer, or a small task that went well, is not worth a request."""
    said = [event.text for event in events if isinstance(event, UserSaid)]
    failures = [event.is_error for event in events if isinstance(event, ToolFinished)]
    has_mended = True in failures and False in failures[failures.index(True) :]
    has_talked = len(said) > 1 and sum(len(text.encode()) for text in said) >= _ENOUGH_WORDS
    has_cue = any(re.search(_CUES, text) for text in said)
    return bool(said) and (has_mended or has_talked or has_cue or len(failures) >= _ENOUGH_CALLS)


async def prompt_about(events: Sequence[LoggedEvent], memories: Memories, room: int) -> str:
    """The record takes at most `room` characters."""
    said = "\n".join(event.text[:500] for event in events if isinstance(event, UserSaid))
    known = [*await by_words(memories.store, said, _MOST_KNOWN // 2), *await memories.store.latest(_MOST_KNOWN)]
    remembered = "\n".join(list(dict.fromkeys(map(entry, known)))[:_MOST_KNOWN])[: room // 3] or "Nothing."
    gone = [one_line(one.text, _SHORTEST_LINE) for one in await memories.forgotten()]
    forgotten = "\n".join(list(compress(gone, clearly_related(said, gone)))[:_MOST_KNOWN])
    remembered += f"\n\n{PROMPTS['Drawing, forgotten']}\n{forgotten}" if forgotten else ""
    record = escape_tags(_record(events, room), "record")
    prompt = f"Already remembered:\n{remembered}\n\n<record>\n{record}\n</record>\n\n{PROMPTS['Drawing, last']}"
    return memories.redact(prompt)


async def keep_learned(reply: str, memories: Memories) -> list[Memory]:
    """Returns those that were new. It replaces only what was itself drawn, and brings back nothing forgotten."""
    kept, gone = [], {gist(one.text) for one in await memories.forgotten()}
    for memory, key in _proposals(reply):
        named = await memories.store.get(key, memory.scope) if key else None
        change = await memories.adding(memory, key=key if named and named.source.startswith(SOURCE) else "")
        if not change.is_needless and gist(memory.text) not in gone:
            await memories.make(change)
            kept.append(change.memory)
    return kept


def _record(events: Sequence[LoggedEvent], room: int) -> str:
    """Where it is too long, the oldest steps go first, and the user's words last."""
    lines = list(_lines(events))
    by_worth = sorted(range(len(lines)), key=lambda place: (lines[place].startswith("User:"), place), reverse=True)
    kept = [lines[place] for place in sorted(by_worth[: room // _SHORTEST_LINE])]
    width = fair_share(map(len, kept), room - len(kept))
    return "\n".join(one_line(line, width) for line in kept)


def _lines(events: Sequence[LoggedEvent]) -> Iterator[str]:
    """The output of a call that worked is left out: it is long, and may be a stranger's text."""
    subjects: dict[str, str] = {}
    for event in events:
        match event:
            case UserSaid(text):
                yield f"User: {one_line(text, 3_000)}"
            case Replied(reply) if reply.text.strip():
                yield f"Agent: {one_line(reply.text, 1_000)}"
            case ToolDecided(call):
                subjects[call.id] = event.subject
            case ToolFinished(call_id, tool, text):
                ending = " ".join(text[-400:].split())
                yield f"Call: {tool} {subjects.get(call_id, '')} -> {f'failed: {ending}' if event.is_error else 'ok'}"


def _proposals(reply: str) -> list[tuple[Memory, str]]:
    """Each with the key that it is to replace."""
    found = []
    for item in _list_in(reply):
        text = item.get("text") if isinstance(item, dict) else None
        if isinstance(item, dict) and isinstance(text, str) and 0 < len(text.strip()) <= _LONGEST_DRAWN:
            kind = next((kind for kind in KINDS if kind == item.get("kind")), KINDS[0])
            is_personal = kind == "preference" and item.get("scope") == "user"  # a project's facts stay in it
            found.append((Memory(text, "", "user" if is_personal else "project", kind), str(item.get("key") or "")))
    return found[:_MOST_DRAWN]


def _list_in(reply: str) -> list[object]:
    """Models wrap it in prose or a fence."""
    answer = reply.rpartition("</think>")[2][:50_000]
    for start in re.finditer(r"\[\s*[{\]]|\{\s*\"(kind|text)\"", answer):
        with suppress(ValueError, RecursionError):
            value = json.JSONDecoder(strict=False).raw_decode(answer, start.start())[0]
            return value if isinstance(value, list) else [value]
    raise TreadleError("The model's reply was not a list of memories.")
