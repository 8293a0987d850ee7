"""The message being written, with its pastes and pictures, and the messages before it."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from treadle.app.drafts import add_to_history, read_history
from treadle.app.language import tr
from treadle.core.errors import TreadleError
from treadle.core.text import count
from treadle.engine.session import LONGEST_PROMPT
from treadle.frontends.terminal.screen import Message, disarmed, looks_like_command

_LONGEST_UNFOLDED = 1_000
_MOST_LINES_UNFOLDED = 8
_LONGEST_RECALLED = 5_000
_LONGEST_EDITED_IN_PLACE = 200_000
_LABEL = re.compile(r"\[[^\[\]\n]{1,20} #\d+[^\[\]\n]{0,40}\]")


class Composer:
    """A large paste or a picture stands in the text as a label, which stays good until the program ends."""

    def __init__(self, root: Path, redact: Callable[[str], str]) -> None:
        self.buffer = Buffer(multiline=True)
        self._root, self._redact = root, redact
        self._pastes: dict[str, str] = {}
        self._pictures: dict[str, bytes] = {}
        self._steps_back = 0  # in the history
        self._set_aside = ""  # what was being written before the first such step
        self._recalled: str | None = None

    @cached_property
    def history(self) -> list[str]:
        return read_history(self._root)

    @property
    def has_folded_paste(self) -> bool:
        return any(label in self._pastes for label in _LABEL.findall(self.buffer.text))

    @property
    def whole_text(self) -> str:
        return self._unfolded(self.buffer.text)

    @property
    def is_as_recalled(self) -> bool:
        is_untouched = self._recalled == self.buffer.text and self.buffer.document.is_cursor_at_the_end
        return is_untouched and self._steps_back > 0

    def paste(self, text: str) -> None:
        if len(text) > LONGEST_PROMPT:
            raise TreadleError(f"The paste is over {LONGEST_PROMPT:,} characters. Put it in a file and name that.")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if len(text) > _LONGEST_UNFOLDED or _lines(text) > _MOST_LINES_UNFOLDED:
            text = self._fold(text)
        elif _lines(text) > 1 and not self.buffer.cursor_position:
            text = disarmed(text)
        self.buffer.insert_text(text)

    def add_picture(self, data: bytes) -> None:
        label = tr(f"[Image #{len(self._pictures) + 1}]")
        self._pictures[label] = data
        self.buffer.insert_text(f"{label} ")

    def unfold(self) -> None:
        if len(self.whole_text) > _LONGEST_EDITED_IN_PLACE:
            raise TreadleError("That is too long to edit here. Ctrl+G opens it in your editor.")
        self.replace(self.whole_text)

    def replace(self, text: str) -> None:
        """With text that has been edited elsewhere."""
        if "\n" in text and not looks_like_command(self.buffer.text):
            text = disarmed(text)
        self._show(self._fold(text) if len(text) > _LONGEST_EDITED_IN_PLACE else text)

    def put_first(self, draft: str) -> bool:
        """False, and nothing changes, if either is a command: words joined to one would be run."""
        if is_safe := not (looks_like_command(draft) or looks_like_command(self.buffer.text)):
            self._show("\n".join(filter(None, (draft, self.buffer.text))))
        return is_safe

    def recall(self, step: int) -> None:
        """One entry back in the history, or with -1, forward."""
        if self._steps_back and self.buffer.text != self._recalled:  # it has become a message of its own
            self.remember(self._set_aside)
            self._steps_back = 0
        if not 0 <= self._steps_back + step <= len(self.history):
            return
        if not self._steps_back:
            self._set_aside = self.buffer.text
        self._steps_back += step
        self.show_entry(self.history[-self._steps_back] if self._steps_back else self._set_aside)

    def show_entry(self, entry: str) -> None:
        self._show(self._fold(entry) if len(entry) > _LONGEST_RECALLED and not looks_like_command(entry) else entry)
        self._recalled = self.buffer.text

    def keep_labels_whole(self, before: str) -> None:
        """After a key: deleting part of a label deletes it all, and typing inside one goes on behind it."""
        after = self.buffer.text
        if after in (before, self._recalled) or not (self._pastes or self._pictures):
            return
        cursor, growth = self.buffer.cursor_position, len(after) - len(before)
        start, end = (cursor - growth,) * 2 if growth > 0 else (cursor, cursor - growth)
        typed = after[start:cursor]
        if before[:start] + typed + before[end:] != after:
            return
        for label in _LABEL.finditer(before):
            if (label[0] in self._pastes or label[0] in self._pictures) and label.start() < end and start < label.end():
                start, end = (label.end(),) * 2 if typed else (min(start, label.start()), max(end, label.end()))
                self.buffer.document = Document(before[:start] + typed + before[end:], start + len(typed))

    def take(self) -> Message:
        draft, text = self.buffer.text, self.whole_text
        pictures = (self._pictures[label] for label in dict.fromkeys(_LABEL.findall(text)) if label in self._pictures)
        if self._steps_back:
            self.remember(self._set_aside)
        self.remember(draft)
        self._steps_back, self._recalled = 0, None
        self.buffer.reset()
        return Message(text if looks_like_command(draft) else disarmed(text), draft, tuple(pictures))

    def _show(self, text: str) -> None:
        self.buffer.document = Document(text)

    def _fold(self, text: str) -> str:
        size = count(_lines(text), "line") if _lines(text) > 1 else count(len(text), "character")
        label = tr(f"[Pasted #{len(self._pastes) + 1}, {size}]")
        self._pastes[label] = text
        return label

    def _unfolded(self, draft: str) -> str:
        return _LABEL.sub(lambda label: self._pastes.get(label[0], label[0]), draft)

    def remember(self, draft: str) -> None:
        """In the file, which outlives the labels, pastes are written out and pictures are left out."""
        if draft.strip() and self.history[-1:] != [draft]:
            self.history.append(draft)
            text = _LABEL.sub(lambda label: "" if label[0] in self._pictures else label[0], self._unfolded(draft))
            add_to_history(self._root, self._redact(text if looks_like_command(draft) else disarmed(text)))


def _lines(text: str) -> int:
    return text.rstrip("\n").count("\n") + 1
