"""What Treadle itself carries over a compaction, from the log, so that no summary can lose it."""

import re
from collections.abc import Container, Sequence
from pathlib import Path

from treadle.core.display import Item
from treadle.core.events import ToolFinished
from treadle.core.prompts import sections
from treadle.core.text import fair_share, some
from treadle.features.compaction.ledger import Entry, UserWords
from treadle.features.compaction.quoting import clipped, defused

_PROMPTS = sections(__file__)
_SHORTEST_REQUEST = 300  # characters
_TAGS_LENGTH = len("<request>\n\n</request>")
_MOST_FILES = 60
_MOST_STEPS = 12
_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}
_SENTENCE = r"(?:[^\n.!?。！？；]|[.!?](?=\S)){1,300}[.!?。！？；]?(?:(?<=[:：])(?:\n\s*(?:[-*•]|\d+[.)、]).*)+)?"
_CONSTRAINS = (
    r"(?i)\b(never|always|must|only|avoid|without|instead|cancel|do not|don['’]t|no longer|make sure|important)\b"
    r"|\b(prefer|keep|from now on|should(?: not|n['’]t))\b|^(use|no) "
    r"|不要|不能|不许|不准|不得|不用|别|禁止|必须|务必|一定|始终|只能|只用|取消|改用|注意|请用|以后|保持"
)


def requests(words: Sequence[UserWords], room: int, pointer: str) -> str:
    """What the user has said, in `room` characters. Whatever sounds like a constraint is the last to go."""
    if not words:
        return ""
    cap = max(fair_share((len(said.text) for said in words), room), _SHORTEST_REQUEST)
    texts = []
    for said in words:
        text = shortened_request(said.text, cap, pointer.format(said.entry.number))
        texts.append(f"{text}\n[{_PROMPTS['Picture']}]" if said.pictures else text)
    _thin_out(texts, room)
    quoted = [f"<request>\n{defused(text)}\n</request>" for text in texts if text]
    if left_out := texts.count(""):
        quoted.append(f"[{left_out:,} more, from the middle, are left out.]")
    return "\n".join([_PROMPTS["Requests"], *quoted])


def _thin_out(texts: list[str], room: int) -> None:
    """From the middle outwards, cut texts down to their constraints, and then to nothing, until all fit."""
    excess = sum(len(text) + _TAGS_LENGTH for text in texts) - room
    middle_first = sorted(range(1, len(texts) - 1), key=lambda position: abs(position - len(texts) / 2))
    for keeps_constraints in (True, False):
        for position in middle_first:
            text = texts[position]
            if excess <= 0 or not text:
                continue
            constraints = _constraints(text, _SHORTEST_REQUEST) if keeps_constraints else ""
            if not constraints:
                texts[position] = ""
                excess -= len(text) + _TAGS_LENGTH
            elif len(text) > _SHORTEST_REQUEST:
                texts[position] = constraints
                excess -= len(text) - len(constraints)


def shortened_request(text: str, length: int, pointer: str) -> str:
    """The request without its middle, except for the sentences there that sound like constraints."""
    if clipped(text, length, pointer) == text:
        return text
    half = length // 2
    if constraints := _constraints(text[half * 2 // 3 : len(text) - half // 3], half):
        pointer += f" Among them: {constraints}"
    return clipped(text, length - len(constraints), pointer)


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
