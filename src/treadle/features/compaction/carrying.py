"""What Treadle itself carries over a compaction, from the log, so that no summary can lose it."""

import re
from collections.abc import Container, Sequence
from pathlib import Path

from treadle.core.display import Item
from treadle.core.events import ToolFinished
from treadle.core.prompts import sections
from treadle.core.text import fair_share, some
from treadle.features.compaction.ledger import Entry, Words
from treadle.features.compaction.quoting import clipped, defused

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


def todos(items: Sequence[Item]) -> str:
    lines = (f"{_MARKS[item.status]} {defused(item.text)}" for item in items)
    return "\n".join([_PROMPTS["Todos"], *lines]) if items else ""


def files(is_changed: dict[str, bool], root: Path, most: int) -> str:
    lines = []
    for verb, wanted in (("changed", True), ("read", False)):
        paths = (path for path in reversed(is_changed) if is_changed[path] == wanted and path != str(root))
        if names := [path.removeprefix(f"{root}/") for path in paths]:
            lines.append(f"Files {verb}, latest first: {some(names, min(max(most, 5), _MOST_FILES))}")
    return defused("\n".join(lines))


def last_steps(dropped: Sequence[Entry], unseen: Container[str]) -> str:
    """A line each, and a little of any result that the model has not been sent."""
    lines = []
    for one in dropped[-_MOST_STEPS:]:
        lines.append(f"#{one.number} {one.title}")
        if isinstance(one.event, ToolFinished) and one.key in unseen:
            lines.append(clipped(one.event.text, _SHORTEST_REQUEST))
    return defused("\n".join([_PROMPTS["Steps"], *lines])) if lines else ""


def _constraints(text: str, room: int) -> str:
    sentences = (match[0].strip() for match in re.finditer(_SENTENCE, text))
    return " ".join(dict.fromkeys(one for one in sentences if re.search(_CONSTRAINS, one)))[:room]
