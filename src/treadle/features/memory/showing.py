"""Memories in words, for the model and for people."""

import re
from collections.abc import Iterable

from treadle.core.display import Table
from treadle.core.memory import Memory, Passage
from treadle.core.relevance import keywords
from treadle.core.text import escape_tags, one_line

_LONGEST_ENTRY = 400
_CUT = " (part of a longer text)"


def entry(memory: Memory, about: str = "") -> str:
    """One line. Of a long text, it has the part that is most `about` a prompt."""
    if is_long(memory):
        text = one_line(_likeliest_first(memory.text, about), _LONGEST_ENTRY) + _CUT
    else:
        text = one_line(memory.text, _LONGEST_ENTRY)
    return defused(f"{label(memory)} {text}")


def label(memory: Memory) -> str:
    return f"- [{memory.key}] ({memory.scope} {memory.kind}, {memory.date[:10]})"


def is_long(memory: Memory) -> bool:
    return len(memory.text) > _LONGEST_ENTRY


def defused(text: str) -> str:
    """For quoting inside a note, which the text must not be able to end."""
    return escape_tags(text, "treadle-note|outside-data")


def quoted(passage: Passage) -> str:
    warning = ", after it read outside text" if passage.is_foreign else ""
    heading = f"Session {passage.session_id[:8]}, {passage.date[:10]}, the {passage.speaker}{warning}:"
    return "\n".join([heading, passage.text, *(["The agent answered:", passage.answer] if passage.answer else [])])


def as_table(memories: Iterable[Memory]) -> Table:
    rows = ((one.key, f"{one_line(one.text, 300)} ({one.scope} {one.kind}, {one.date[:10]})") for one in memories)
    return Table(tuple(rows))


def _likeliest_first(text: str, about: str) -> str:
    wanted = set(keywords(about))
    parts = re.split(r"\n|(?<=[.!?]) |(?<=[。！？])", text)
    telling = {part: shared for part in parts if (shared := len(wanted.intersection(keywords(part))))} if wanted else {}
    return " ".join(sorted(telling, key=lambda part: -telling[part]) or parts)
