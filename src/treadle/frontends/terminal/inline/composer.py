"""The message being written, with its pastes and pictures."""

import re

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.history import History

from treadle.app.language import tr
from treadle.core.errors import TreadleError
from treadle.core.text import count
from treadle.engine.session import LONGEST_PROMPT
from treadle.frontends.terminal.screen import Message

_LONGEST_UNFOLDED = 1_000
_MOST_LINES_UNFOLDED = 8
_LONGEST_EDITED_IN_PLACE = 200_000
_LABEL = re.compile(r"\[[^\[\]\n]{1,20} #\d+[^\[\]\n]{0,40}\]")


class Composer:
    """A large paste or a picture stands in the text as a label, which stays good until the program ends."""

    def __init__(self, history: History) -> None:
        self.buffer = Buffer(history=history, multiline=True)
        self._pastes: dict[str, str] = {}
        self._pictures: dict[str, bytes] = {}

    @property
    def has_folded_paste(self) -> bool:
        return any(label in self._pastes for label in _LABEL.findall(self.buffer.text))

    @property
    def whole_text(self) -> str:
        return _LABEL.sub(lambda label: self._pastes.get(label[0], label[0]), self.buffer.text)

    def paste(self, text: str) -> None:
        if len(text) > LONGEST_PROMPT:
            raise TreadleError(f"The paste is over {LONGEST_PROMPT:,} characters. Put it in a file and name that.")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        lines = text.rstrip("\n").count("\n") + 1
        if len(text) > _LONGEST_UNFOLDED or lines > _MOST_LINES_UNFOLDED:
            size = count(lines, "line") if lines > 1 else count(len(text), "character")
            label = tr(f"[Pasted #{len(self._pastes) + 1}, {size}]")
            self._pastes[label], text = text, label
        elif lines > 1 and not self.buffer.cursor_position:
            text = _disarmed(text)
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
        was_command = self.buffer.text.startswith(("/", "!"))
        self.buffer.document = Document()
        if len(text) > _LONGEST_EDITED_IN_PLACE:
            self.paste(text)
        else:
            self.buffer.document = Document(text if was_command or "\n" not in text else _disarmed(text))

    def put_first(self, draft: str) -> None:
        self.buffer.document = Document("\n".join(filter(None, (draft, self.buffer.text))))

    def backspace(self) -> None:
        """A label goes as a whole."""
        before = self.buffer.document.text_before_cursor
        label = before[before.rfind("[") :]
        self.buffer.delete_before_cursor(len(label) if label in self._pastes or label in self._pictures else 1)

    def take(self) -> Message:
        draft, text = self.buffer.text, self.whole_text
        if not draft.startswith(("/", "!")):
            text = _disarmed(text)
        pictures = (self._pictures[label] for label in dict.fromkeys(_LABEL.findall(text)) if label in self._pictures)
        history = self.buffer.history
        if text.strip() and history.get_strings()[-1:] != [text] and len(text) <= _LONGEST_EDITED_IN_PLACE:
            history.append_string(text)
        self.buffer.reset()
        return Message(text, draft, tuple(pictures))


def _disarmed(text: str) -> str:
    """Pasted text that starts like a command must not be taken for one, now or from the history."""
    return f" {text}" if text.startswith(("/", "!")) else text
