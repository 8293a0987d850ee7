"""A question on the screen: a list to pick from, with a field to search it or to answer in words."""

import asyncio
import re
import time
from functools import lru_cache

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from rich.text import Text

from treadle.app.language import tr
from treadle.frontends.terminal.drawing.text import Rows, clipped, indented, line, paragraph, wrapped
from treadle.frontends.terminal.screen import Question, Reply, matches_query

_MOST_FOUND_SHOWN = 7
_ROOMY = 9
_ONE_NUMBER_SECONDS = 0.35  # between its digits


class Dialog:
    def __init__(self, question: Question) -> None:
        self.question = question
        self.reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.field = Buffer(multiline=False, on_text_changed=self._field_changed)
        self._digits, self._typed_at = "", 0.0
        self._has_drifted = False  # into the field, by typing and not by choice
        self._found = list(range(len(question.choices)))
        self._place = question.start
        self._ticked: set[int] = set()
        self._preview = lru_cache(maxsize=4)(self._draw_preview)

    @property
    def has_field(self) -> bool:
        return self.question.searchable or self._is_in_words

    @property
    def _is_in_words(self) -> bool:
        return bool(self.question.in_words) and self._place == len(self._found)

    @property
    def is_at_the_top(self) -> bool:
        return not self._place

    @property
    def _marked(self) -> int:
        return 0 if self._has_drifted and self.field.text.strip().lower() in self.question.yes_words else self._place

    def move(self, step: int) -> None:
        places = len(self._found) + bool(self.question.in_words)
        wanted = self._place + step
        self._digits = ""
        self._has_drifted = False
        self._place = wanted % max(places, 1) if abs(step) == 1 else max(0, min(wanted, places - 1))

    def type(self, text: str) -> None:
        """With no field in use, digits choose. They may turn out to be the start of an answer in words."""
        is_quick = time.monotonic() - self._typed_at < _ONE_NUMBER_SECONDS
        self._typed_at = time.monotonic()
        question = self.question
        typed = self._digits + text if is_quick or not text.isdigit() else text
        number = int(typed) if typed.isascii() and typed.isdigit() else 0
        if text == " " and question.multiple:
            self._tick()
        elif 0 < number <= len(self._found) + bool(question.in_words):
            self._place, self._digits = number - 1, typed
            if question.multiple and not self._is_in_words:
                self._tick()
            elif number <= (question.quick if question.in_words else 9) and len(self._found) < 10:
                self.close(self._place)
        elif text.isprintable():
            self._digits = ""
            self.paste(typed)

    def paste(self, text: str) -> None:
        if self.question.in_words and text.strip() and not self._is_in_words:
            self._place, self._has_drifted = len(self._found), True
        if self.has_field:
            self.field.insert_text(re.sub(r"\s+", " ", text))

    def enter(self) -> None:
        if self._marked != self._place:
            self.close(self._marked)
        elif self._is_in_words:
            ticked = (str(self.question.choices[place].label) for place in sorted(self._ticked))
            self.close("; ".join(filter(None, [*ticked, self.field.text.strip()])))
        elif self._found:
            self.close(sorted(self._ticked or [self._place]) if self.question.multiple else self._found[self._place])

    def close(self, reply: Reply) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)

    def rows(self, width: int, height: int, *, is_focused: bool = True) -> tuple[Rows, Rows]:
        """The rows above the field, and those below it."""
        title = paragraph(self.question.title, width, "bold")[: max(height // 2, 1)]
        if height < _ROOMY and not self.question.searchable:
            return [*title, *self._numbered(width, max(height - len(title) - 1, 1), is_focused)], []
        advice = self._hint() if is_focused else tr("Press ↓ to answer, or go on typing")
        hint = clipped(line((f"  {advice}", "dim")), width)
        room = max(height - len(title) - 3, 1)
        if not self.question.searchable:
            return [Text(), *title, *self._numbered(width, room, is_focused)], [hint]
        found = self._results(width, min(_MOST_FOUND_SHOWN, max(room // 3, 2)))
        preview = self._preview(self._found[self._place], width - 2) if self._found else []
        room = max(room - len(found) - 1, 0)
        preview = [*preview[: room - 1], line(("…", "dim"))][:room] if len(preview) > room else preview
        return [Text(), *title], [*found, hint, *([Text(), *indented(preview)] if preview else [])]

    def _tick(self) -> None:
        self._ticked ^= {self._place}
        self._digits = ""

    def _field_changed(self, field: Buffer) -> None:
        digits, self._digits = self._digits, ""
        if digits and re.match(r"[\d .]", field.text):  # so the digit that led here was part of the answer
            field.document = Document(digits + field.text)
        if self.question.searchable:
            self._found = [
                place for place, choice in enumerate(self.question.choices) if matches_query(field.text, choice)
            ]
            self._place = 0

    def _hint(self) -> str:
        if self.question.searchable:
            position = f"{min(self._place + 1, len(self._found))}/{len(self._found)}"
            return f"{position} · {tr('Type to search · Enter picks · Esc closes')}"
        if self._is_in_words:
            return tr("Enter sends · Esc cancels")
        return tr("Space ticks · Enter sends · Esc cancels" if self.question.multiple else "Enter picks · Esc cancels")

    def _numbered(self, width: int, room: int, is_focused: bool) -> Rows:
        """As many rows of choices as fit, around the chosen one."""
        question = self.question
        labels = [line(one.label, (f"  {one.note}".rstrip(), "dim")) for one in question.choices]
        if question.multiple:
            labels = [line("[x] " if place in self._ticked else "[ ] ", label) for place, label in enumerate(labels)]
        labels += [line(question.in_words)] if question.in_words and labels else []
        blocks = [
            wrapped(label, width, f"{self._mark(place if is_focused else -1)}{place + 1}. ")
            for place, label in enumerate(labels)
        ]
        for row in blocks[self._marked] if blocks and is_focused else ():
            row.stylize_before("chosen")
        rows = [row for block in blocks for row in block]
        end = sum(map(len, blocks[: self._place + 1]))
        return rows[max(end - room, 0) :][:room]

    def _results(self, width: int, number: int) -> Rows:
        first = max(0, min(self._place - number // 2, len(self._found) - number))
        rows = []
        for place, index in enumerate(self._found[first : first + number], first):
            choice = self.question.choices[index]
            note = line((f"  {choice.note}".rstrip(), "dim"))
            label = clipped(line(self._mark(place), choice.label), width - note.cell_len)
            rows.append(clipped(line(label, note), width))
            rows[-1].stylize_before("chosen" if place == self._place else "")
        return rows or [line((f"  {tr('Nothing matches.')}", "dim"))]

    def _mark(self, place: int) -> str:
        return "› " if place == self._marked else "  "

    def _draw_preview(self, index: int, width: int) -> Rows:
        preview = self.question.choices[index].preview
        return preview(width) if preview else []
