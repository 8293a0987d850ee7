"""The log as numbered entries, which pointers name and History finds."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from treadle.core.events import LoggedEvent, Noted, Replied, ToolDecided, ToolFinished, UserSaid
from treadle.core.messages import ToolCall, is_users
from treadle.core.text import one_line
from treadle.core.window import as_note, key_of, written


class Entry(NamedTuple):
    number: int
    event: UserSaid | Replied | Noted | ToolFinished
    call: ToolCall | None = None
    decided: ToolDecided | None = None

    @property
    def key(self) -> str:
        """Its name in `Compacted.shortened`."""
        if isinstance(self.event, ToolFinished):
            return self.event.call_id
        return key_of(as_note(self.text) if isinstance(self.event, Noted) else self.text)

    @property
    def title(self) -> str:
        if not isinstance(self.event, ToolFinished):
            return {UserSaid: "The user", Replied: "You", Noted: "A note"}[type(self.event)]
        subject = one_line(self.decided.subject if self.decided else "", 80)
        return f"{self.event.tool} {subject}".strip() + " (failed)" * self.event.is_error

    @property
    def text(self) -> str:
        if isinstance(self.event, Replied):
            return self.event.reply.text
        return f"{written(self.call)}\n{self.event.text}" if self.call else self.event.text

    @property
    def is_foreign(self) -> bool:
        return isinstance(self.event, ToolFinished) and self.event.foreign


def entries_in(past: Iterable[LoggedEvent]) -> list[Entry]:
    """Only what the model saw is counted, so that a fork keeps the numbers."""
    entries: list[Entry] = []
    calls: dict[str, ToolCall] = {}
    decisions: dict[str, ToolDecided] = {}
    for event in past:
        number = len(entries) + 1
        match event:
            case UserSaid() | Noted():
                entries.append(Entry(number, event))
            case Replied(reply):
                calls = {call.id: call for call in reply.calls}
                entries += [Entry(number, event)] if reply.text.strip() else []
            case ToolDecided(call):
                decisions[call.id] = event
            case ToolFinished(call_id) if not is_users(call_id):
                entries.append(Entry(number, event, calls.get(call_id), decisions.pop(call_id, None)))
    return entries


def clipped(text: str, length: int, pointer: str = "") -> str:
    """Its start and its end, where commands and marks of outside text are."""
    if len(text) <= length + len(pointer) + 50:
        return text
    head, tail = text[: length * 2 // 3], text[len(text) - length // 3 :]
    return f"{head}\n[{len(text) - length:,} characters are left out.{pointer}]\n{tail}"


def defused(text: str) -> str:
    """For quoting inside a note, which the text must not be able to end."""
    return re.sub(r"(?i)<(?=\s*/?\s*(treadle-note|request|account)\b)", "&lt;", text)
