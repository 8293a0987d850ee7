"""The menu under the prompt: commands after a /, and files after an @."""

import re
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from prompt_toolkit.buffer import Buffer

from treadle.app.language import tr
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.text import Rows, clipped, line

_MOST_SHOWN = 8
_MOST_FOUND = 50
_FRESH_SECONDS = 5


class Suggestion(NamedTuple):
    text: str  # takes the place of what was typed
    label: str
    note: str = ""


class Suggestions:
    def __init__(self, buffer: Buffer, chat: Chat) -> None:
        self.found: list[Suggestion] = []
        self.place = 0
        self.typed = ""
        self._buffer, self._chat = buffer, chat
        self._names: list[tuple[str, str]] = []  # each with its folded form
        self._listed_at = -float("inf")
        buffer.on_text_changed += lambda _: self.update()
        buffer.on_cursor_position_changed += self._close_if_left

    @property
    def chosen(self) -> Suggestion:
        return self.found[self.place]

    def update(self) -> None:
        before, was_mention = self._buffer.document.text_before_cursor[-500:], self.typed.startswith("@")
        self.close()
        if not self._chat.has_session:
            return
        if re.fullmatch(r"/[\w:-]*", self._buffer.text) and before == self._buffer.text:
            self.typed, self.found = before, self._commands(before[1:].casefold())
        elif not self._buffer.text.startswith("!") and (mention := re.search(r"(?<![A-Za-z0-9_@])@[^\s@]*\Z", before)):
            self.typed = mention[0]
            self.found = [_mention(name) for name in islice(matches(mention[0][1:], self._names), _MOST_FOUND)]
            if not was_mention and time.monotonic() - self._listed_at > _FRESH_SECONDS:
                self._listed_at = time.monotonic()
                self._chat.spawn(self._list_names())

    def close(self) -> None:
        self.found, self.place, self.typed = [], 0, ""

    def move(self, step: int) -> None:
        self.place = (self.place + step) % len(self.found)

    def accept(self) -> None:
        text = self.chosen.text
        self._buffer.delete_before_cursor(len(self.typed))
        self._buffer.insert_text(text if text.endswith("/") else f"{text} ")

    def rows(self, width: int, height: int) -> Rows:
        number = max(min(_MOST_SHOWN, height), 1)
        first = max(0, min(self.place - number // 2, len(self.found) - number))
        column = max(line(one.label).cell_len for one in self.found)
        rows = []
        for place, (_, label, note) in enumerate(self.found[first : first + number], first):
            name = line((label if note or len(label) < width - 2 else f"…{label[4 - width :]}", ""))
            name.pad_right(column - name.cell_len if note else 0)
            row = line("› " if place == self.place else "  ", name, (f"  {note}".rstrip(), "dim"))
            row.stylize_before("chosen" if place == self.place else "")
            rows.append(clipped(row, width))
        return rows

    def _close_if_left(self, buffer: Buffer) -> None:
        if not buffer.document.text_before_cursor.endswith(self.typed):
            self.close()

    def _commands(self, query: str) -> list[Suggestion]:
        menu = self._chat.menu()
        names = [name for name in menu if query in name] or [name for name in menu if query in tr(menu[name][1])]
        names.sort(key=lambda name: (name != (query or "help"), not name.startswith(query)))
        return [Suggestion(f"/{name}", f"/{name} {menu[name][0]}".strip(), tr(menu[name][1])) for name in names]

    async def _list_names(self) -> None:
        files = await self._chat.session.mentionable()
        folders = dict.fromkeys(f"{name.rpartition('/')[0]}/" for name in files if "/" in name)
        self._names = [(name, name.casefold()) for name in (*files, *folders)]
        if self.typed.startswith("@"):
            self.update()


def matches(query: str, names: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Best first: the start of a path or of a file's name, then anywhere in it, then the letters in order."""
    query = query.casefold().removeprefix("./")
    holding = [pair for pair in names if query in pair[1]]
    if holding:
        yield from (name for name, key in holding if key == query)
        for rank in (1, 2):
            yield from (name for name, key in holding if key != query and _rank(query, key) == rank)
    elif len(query) <= 40:
        in_order = re.compile("".join(f"[^{re.escape(letter)}]*+{re.escape(letter)}" for letter in query))
        yield from (name for name, key in names if in_order.match(key))


def _rank(query: str, key: str) -> int:
    return 1 if key.startswith(query) or key.rstrip("/").rpartition("/")[2].startswith(query) else 2


def _mention(name: str) -> Suggestion:
    return Suggestion(f'@"{name}"' if re.search(r"\s", name) else f"@{name}", name)
