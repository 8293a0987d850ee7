"""Reads the log into numbered entries, which the History tool finds, and notes what must outlast a compaction."""

from collections.abc import Sequence
from typing import NamedTuple

from treadle.core.display import Checklist, Item
from treadle.core.effects import ReadPath, WritePath
from treadle.core.events import (
    Compacted,
    FilesChanged,
    LoggedEvent,
    Noted,
    QuestionAsked,
    Replied,
    ToolDecided,
    ToolFinished,
    UserSaid,
)
from treadle.core.messages import Attachment, ToolCall, is_users
from treadle.core.text import one_line
from treadle.core.window import as_note, call_as_text, key_of

ShownEvent = UserSaid | Replied | Noted | ToolFinished


class Entry(NamedTuple):
    number: int
    event: ShownEvent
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
        title = f"{self.event.tool} {subject}".strip()
        return f"{title} (failed)" if self.event.is_error else title

    @property
    def text(self) -> str:
        if isinstance(self.event, Replied):
            return self.event.reply.text
        return f"{call_as_text(self.call)}\n{self.event.text}" if self.call else self.event.text

    @property
    def is_foreign(self) -> bool:
        return isinstance(self.event, ToolFinished) and self.event.foreign


class UserWords(NamedTuple):
    """Something that the user has said: a message, an answer, or the reason for a refusal."""

    entry: Entry
    text: str
    pictures: tuple[Attachment, ...] = ()


class Ledger:
    """Only what the model saw is numbered, so that a fork keeps the numbers."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.by_key: dict[str, Entry] = {}
        self.words: list[UserWords] = []
        self.todos: Sequence[Item] = ()
        self.is_changed: dict[str, bool] = {}  # by the path of each file that was touched, the latest last
        self.last_compaction: Compacted | None = None  # that dropped messages
        self._calls: dict[str, ToolCall] = {}
        self._running: dict[str, ToolDecided] = {}
        self._asked: dict[str, str] = {}  # by call: what the user was given to read
        self._taken: list[LoggedEvent] = []

    def caught_up(self, past: Sequence[LoggedEvent]) -> "Ledger":
        """This ledger with the new events read, or after a rewind a new ledger. Each event is read only once."""
        taken = len(self._taken)
        if taken and (taken > len(past) or past[taken - 1] is not self._taken[-1]):
            return Ledger().caught_up(past)
        for event in past[taken:]:
            self._taken.append(event)
            self._take(event)
        return self

    def _take(self, event: LoggedEvent) -> None:
        match event:
            case UserSaid(text, pictures):
                self.words.append(UserWords(self._add(event), text, pictures))
            case Noted(text) if text:
                self._add(event)
            case Replied(reply):
                self._calls = {call.id: call for call in reply.calls}
                if reply.text.strip():
                    self._add(event)
            case ToolDecided(call, allowed):
                self._running[call.id] = event
                for effect in event.effects if allowed else ():
                    if isinstance(effect, ReadPath | WritePath):
                        self._touch(effect.path, changes=isinstance(effect, WritePath))
            case QuestionAsked(aside=False):
                self._asked |= {call_id: event.about for call_id, one in self._running.items() if not one.effects}
            case FilesChanged(_, changes):
                for change in (one for one in changes if not one.is_of_folder and not one.is_of_cache):
                    self._touch(change.path, changes=True)
            case ToolFinished(call_id):
                decided = self._running.pop(call_id, None)
                if not is_users(call_id):  # whose result is in a note
                    self._finish(event, decided)
            case Compacted() if event.dropped:
                self.last_compaction = event

    def _finish(self, event: ToolFinished, decided: ToolDecided | None) -> None:
        entry = self._add(event, self._calls.get(event.call_id), decided)
        if isinstance(event.display, Checklist):
            self.todos = event.display.items
        elif event.call_id in self._asked and not event.is_error:
            self.words.append(UserWords(entry, f"{self._asked[event.call_id]}\n{event.text}".strip()))
        elif decided and decided.decided_by == "user" and not decided.allowed:
            self.words.append(UserWords(entry, f"{entry.title}: {decided.reason}"))

    def _add(self, event: ShownEvent, call: ToolCall | None = None, decided: ToolDecided | None = None) -> Entry:
        entry = Entry(len(self.entries) + 1, event, call, decided)
        self.entries.append(entry)
        self.by_key[entry.key] = entry
        return entry

    def _touch(self, path: str, *, changes: bool) -> None:
        self.is_changed[path] = self.is_changed.pop(path, False) or changes
