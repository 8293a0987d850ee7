"""What Treadle itself carries over a compaction, from the log, so that no summary can lose it."""

import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

from treadle.core.display import Checklist
from treadle.core.effects import ReadPath, WritePath
from treadle.core.events import FilesChanged, LoggedEvent, QuestionAsked, ToolDecided, ToolFinished, UserSaid
from treadle.core.prompts import sections
from treadle.core.text import fair_share, some
from treadle.features.compaction.entries import Entry, clipped, defused

_PROMPTS = sections(__file__)
_SHORTEST_REQUEST = 300  # characters
_MOST_FILES = 60
_MOST_STEPS = 12
_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}
_SENTENCE = r"(?:[^\n.!?。！？；]|[.!?](?=\S)){1,300}[.!?。！？；]?"
_CONSTRAINS = (
    r"(?i)\b(never|always|must|only|avoid|without|instead|cancel|do not|don['’]t|no longer|make sure|important)\b"
    r"|不要|不能|不许|不准|不得|不用|别|禁止|必须|务必|一定|始终|只能|只用|取消|改用|注意"
)


class Words(NamedTuple):
    """Something that the user has said: a message, an answer, or the reason for a refusal."""

    entry: Entry
    text: str


def users_words(past: Sequence[LoggedEvent], entries: Sequence[Entry]) -> list[Words]:
    asked = _questions_by_call(past)
    found = []
    for entry in entries:
        if isinstance(event := entry.event, UserSaid):
            found.append(Words(entry, event.text))
        elif isinstance(event, ToolFinished) and event.call_id in asked and not event.is_error:
            found.append(Words(entry, f"{asked[event.call_id]}\n{event.text}".strip()))
        elif entry.decided and entry.decided.decided_by == "user" and not entry.decided.allowed:
            found.append(Words(entry, f"{entry.title}: {entry.decided.reason}"))
    return found


def requests(words: Sequence[Words], room: int, pointer: str) -> str:
    """All of them whole, if they fit in `room` characters. What sounds like a constraint is the last to go."""
    cap = max(fair_share((len(one.text) for one in words), room), _SHORTEST_REQUEST)
    texts = {one.entry.number: within(one.text, cap, pointer.format(one.entry.number)) for one in words}
    excess, gone = sum(map(len, texts.values())) - room, 0
    for keeps_constraints in (True, False):
        for number in list(texts)[1:-1]:
            if excess > 0:
                left = _constraints(texts[number], _SHORTEST_REQUEST) if keeps_constraints else ""
                excess -= len(texts[number]) - len(left)
                gone += bool(texts[number]) and not left
                texts[number] = left
    quoted = [f"<request>\n{defused(text)}\n</request>" for text in texts.values() if text]
    return "\n".join([_PROMPTS["Requests"], *quoted, *[f"[{gone:,} more are left out.]"] * bool(gone)]) if words else ""


def within(text: str, length: int, pointer: str) -> str:
    if clipped(text, length, pointer) == text:
        return text
    half = length // 2
    constraints = _constraints(text[half * 2 // 3 : len(text) - half // 3], half)
    return clipped(text, length - len(constraints), pointer + f" Among them: {constraints}" * bool(constraints))


def todos(entries: Sequence[Entry]) -> str:
    displays = (entry.event.display for entry in reversed(entries) if isinstance(entry.event, ToolFinished))
    items = next((display.items for display in displays if isinstance(display, Checklist)), ())
    lines = (f"{_MARKS[item.status]} {defused(item.text)}" for item in items)
    return "\n".join([_PROMPTS["Todos"], *lines]) if items else ""


def files(past: Sequence[LoggedEvent], root: Path, most: int) -> str:
    changed: list[str] = []
    read: list[str] = []
    for event in reversed(past):
        if isinstance(event, FilesChanged):
            changed += (one.path for one in event.changes if not one.is_of_folder and not one.is_of_cache)
        elif isinstance(event, ToolDecided) and event.allowed:
            changed += (effect.path for effect in event.effects if isinstance(effect, WritePath))
            read += (effect.path for effect in event.effects if isinstance(effect, ReadPath))
    groups = {"changed": dict.fromkeys(changed), "read": dict.fromkeys(read).keys() - {str(root), *changed}}
    lines = []
    for verb, paths in groups.items():
        names = [path.removeprefix(f"{root}/") for path in dict.fromkeys(changed + read) if path in paths]
        lines += [f"Files {verb}, latest first: {some(names, min(most, _MOST_FILES))}"] if names else []
    return defused("\n".join(lines))


def last_steps(entries: Sequence[Entry], dropped_calls: Container[str], unseen: Container[str]) -> str:
    """A line each, and a little of any result that the model has not been sent."""
    lines = []
    for one in entries:
        if isinstance(event := one.event, ToolFinished) and event.call_id in dropped_calls:
            result = f", which gave:\n{clipped(event.text, _SHORTEST_REQUEST)}" * (event.call_id in unseen)
            lines.append(f"#{one.number} {one.title}{result}")
    return defused("\n".join([_PROMPTS["Steps"], *lines[-_MOST_STEPS:]])) if lines else ""


def _constraints(text: str, room: int) -> str:
    sentences = (match[0].strip() for match in re.finditer(_SENTENCE, text))
    return " ".join(dict.fromkeys(one for one in sentences if re.search(_CONSTRAINS, one)))[:room]


def _questions_by_call(past: Sequence[LoggedEvent]) -> dict[str, str]:
    """The calls that were under way when the user was asked something, each with what there was to read."""
    asked: dict[str, str] = {}
    running: set[str] = set()
    for event in past:
        if isinstance(event, ToolDecided) and event.allowed and not event.effects:
            running.add(event.call.id)
        elif isinstance(event, QuestionAsked) and not event.aside:
            asked |= dict.fromkeys(running, event.about)
        elif isinstance(event, ToolFinished):
            running.discard(event.call_id)
    return asked
