"""The menu under the prompt: commands after a /, and files after an @."""

import re
import time
from typing import NamedTuple

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from treadle.app.language import tr
from treadle.engine.inside import Inside
from treadle.frontends.mentions import best_matches
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.text import Rows, clipped, line

_MOST_SHOWN = 8
_FRESH_SECONDS = 5
_MENTION = r'(?<![A-Za-z0-9_@])@(?:"[^"\n]*|[^\s@"]*)\Z'


class Suggestion(NamedTuple):
    text: str  # takes the place of what was typed
    label: str
    note: str = ""


class Suggestions:
    def __init__(self, buffer: Buffer, chat: Chat) -> None:
        self.typed = ""
        self._buffer, self._chat = buffer, chat
        self._found: list[Suggestion] | None = []  # None until somebody looks, so that a burst of keys is one search
        self._place = 0
        self._has_moved = False
        self._names: list[tuple[str, str]] = []  # each with its folded form
        self._listed_at = -float("inf")
        buffer.on_text_changed += lambda _: self.update()
        buffer.on_cursor_position_changed += self._close_if_left

    @property
    def found(self) -> list[Suggestion]:
        if self._found is None:
            query = self.typed[1:].lstrip('"').casefold()
            self._found = (
                self._commands(query) if self.typed[0] == "/" else [*map(_mention, best_matches(query, self._names))]
            )
        return self._found

    @property
    def chosen(self) -> Suggestion:
        return self.found[self._place]

    @property
    def is_a_guess(self) -> bool:
        """Whether the user has neither typed part of the chosen one nor moved to it."""
        return not self._has_moved and self.typed[1:].lstrip('"').casefold() not in self.chosen.text.casefold()

    @property
    def is_one_of_several(self) -> bool:
        return not self._has_moved and sum(one.text.startswith(self.typed) for one in self.found) > 1

    def update(self) -> None:
        text = self._buffer.text
        before = self._buffer.document.text_before_cursor[-500:]
        was_mention = self.typed.startswith("@")
        self.close()
        if not self._chat.has_session or text.startswith("!"):
            return
        if before == text and re.fullmatch(r"/[\w:.-]*", text):
            self.typed, self._found = text, None
        elif mention := re.search(_MENTION, before):
            self.typed, self._found = mention[0], None
            if not was_mention and time.monotonic() - self._listed_at > _FRESH_SECONDS:
                self._listed_at = time.monotonic()
                self._chat.spawn(self._list_names())

    def close(self) -> None:
        self.typed = ""
        self._found = []
        self._place = 0
        self._has_moved = False

    def move(self, step: int) -> None:
        self._place, self._has_moved = (self._place + step) % len(self.found), True

    def accept(self) -> None:
        """A folder is left open, for what is in it."""
        document, text = self._buffer.document, self.chosen.text
        before = document.text_before_cursor.removesuffix(self.typed) + (text if text.endswith("/") else f"{text} ")
        after = document.text_after_cursor
        if (rest := re.match(r"[\w./-]+", after)) and text.endswith(rest[0]):  # completed in the middle of the name
            after = after[rest.end() :]
        self._buffer.document = Document(before + after.removeprefix(" "), len(before))

    def rows(self, width: int, height: int) -> Rows:
        number = max(min(_MOST_SHOWN, height), 1)
        first = max(0, min(self._place - number // 2, len(self.found) - number))
        column = max(line(one.label).cell_len for one in self.found)
        rows = []
        for place, (_, label, note) in enumerate(self.found[first : first + number], first):
            name = line(label if note or len(label) < width - 2 else f"…{label[4 - width :]}")
            name.pad_right(column - name.cell_len if note else 0)
            row = line("› " if place == self._place else "  ", name, (f"  {note}".rstrip(), "dim"))
            row.stylize_before("chosen" if place == self._place else "")
            rows.append(clipped(row, width))
        return rows

    def _close_if_left(self, buffer: Buffer) -> None:
        if not buffer.document.text_before_cursor.endswith(self.typed):
            self.close()

    def _commands(self, query: str) -> list[Suggestion]:
        menu = {name: (tr(usage), tr(summary)) for name, (usage, summary) in self._chat.menu().items()}
        names = [name for name in menu if query in name] or [name for name in menu if query in menu[name][1]]
        names.sort(key=lambda name: (name != (query or "help"), not name.startswith(query)))
        return [Suggestion(f"/{name}", f"/{name} {menu[name][0]}".strip(), menu[name][1]) for name in names]

    async def _list_names(self) -> None:
        files = await Inside(self._chat.session).mentionable()
        parents = {name.rpartition("/")[0] for name in files if "/" in name and "://" not in name}
        folders = {f"{parent}/"[: slash.end()] for parent in parents for slash in re.finditer("/", f"{parent}/")}
        self._names = [(name, name.casefold()) for name in (*sorted(folders), *files)]
        if self.typed.startswith("@"):
            self.update()


def _mention(name: str) -> Suggestion:
    if not re.search(r"\s", name):
        return Suggestion(f"@{name}", name)
    return Suggestion(f'@"{name}' if name.endswith("/") else f'@"{name}"', name)
