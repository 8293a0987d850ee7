"""What the keys at the prompt set off."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from prompt_toolkit.filters import vi_navigation_mode

from treadle.app.language import tr
from treadle.core.errors import TreadleError, describe
from treadle.core.text import one_line
from treadle.engine.inside import Inside
from treadle.frontends.terminal.drawing.steps import Call, Step
from treadle.frontends.terminal.drawing.text import Rows, paragraph
from treadle.frontends.terminal.inline.dialog import Dialog
from treadle.frontends.terminal.inline.layout import move_by_row
from treadle.frontends.terminal.screen import Choice, Message, Question

if TYPE_CHECKING:
    from treadle.frontends.terminal.inline.screen import InlineScreen

_TWICE_SECONDS = 1.5
_MOST_STEPS_LISTED = 1_000


class Actions:
    def __init__(self, screen: "InlineScreen") -> None:
        self._screen = screen
        self._chat = screen.chat
        self._composer = screen.composer
        self._buffer, self._menu = screen.composer.buffer, screen.suggestions
        self._once = ("", 0.0)  # what was last pressed once, and when
        self._expanding: Dialog | None = None
        self._editing: asyncio.Task[None] | None = None

    def send(self) -> None:
        if self._buffer.document.text_before_cursor.endswith("\\"):
            self._buffer.delete_before_cursor()
            self._buffer.insert_text("\n")
        elif (waiting := self._screen.dialogs.top) and self._buffer.text.lower() in waiting.question.yes_words:
            self._buffer.reset()  # it came too soon to count as the answer, and is no message either
        elif self._buffer.text.strip():
            self._chat.submit(self._take())

    def queue(self) -> None:
        if self._chat.outbox.is_busy and self._buffer.text.strip():
            self._chat.submit(self._take(), later=True)

    def pick_suggestion(self) -> None:
        is_command = self._menu.typed.startswith("/")
        is_typed_out = self._menu.chosen.text == self._menu.typed
        stands = is_typed_out or self._menu.is_a_guess
        is_sure = is_command and not self._menu.is_one_of_several
        if not stands:
            self._menu.accept()
        if stands or is_sure:
            self.send()

    def up(self) -> None:
        if self._chat.outbox.waiting and not self._buffer.text:
            self._composer.show_entry(self._chat.outbox.waiting.pop().draft)
        elif self._composer.is_as_recalled or not move_by_row(self._buffer, -1, self._screen.width - 1):
            self._composer.recall(1)
        self._menu.close()  # or a recalled command would catch the next press

    def down(self) -> None:
        if move_by_row(self._buffer, 1, self._screen.width - 1):
            return
        if self._screen.dialogs.top:
            self._screen.dialogs.turn_to_top()
        else:
            self._composer.recall(-1)
        self._menu.close()

    def escape_is_for_vi(self) -> bool:
        """With nothing typed, there is no reason to leave insert mode."""
        return bool(self._buffer.text) and not vi_navigation_mode()

    def escape(self) -> None:
        if self._chat.outbox.is_busy:
            self._chat.interrupt()
        elif self._buffer.text:
            if self._is_second("clear", tr("Esc again to clear")):
                self._take()
        elif self._is_second("rewind", tr("Esc again to rewind")):
            self._chat.submit(Message("/rewind", "/rewind"))

    def cancel(self) -> None:
        if self._chat.outbox.is_busy and not self._screen.dialogs.top:
            self._chat.interrupt()
        elif self._buffer.text:
            self._take()  # into the history
        elif self._is_second("exit", tr("Ctrl+C again to exit")):
            self._chat.over.set()

    def leave(self) -> None:
        if not self._chat.outbox.is_busy or self._is_second("leave", tr("Ctrl+D again to stop the work and exit")):
            self._chat.over.set()

    def next_mode(self) -> None:
        if self._chat.has_session:
            self._chat.next_mode()

    def paste(self, text: str) -> None:
        """A terminal sends an empty paste when the clipboard holds a picture."""
        from treadle.frontends.terminal.inline import pictures

        if not text:
            self._chat.spawn(self._paste_from_clipboard())
            return
        if not self._buffer.text.startswith("!") and (path := pictures.dragged_path(text)):
            if not pictures.is_picture(path):
                self._buffer.insert_text(f' @"{path}" ' if self._buffer.text[-1:].strip() else f'@"{path}" ')
                return
            try:
                if not (self._chat.has_session and Inside(self._chat.session).may_read(path)):
                    raise TreadleError("A rule keeps that file from the model.")
                self._composer.add_picture(pictures.file_picture(path))
                return
            except (TreadleError, OSError) as error:
                self._chat.view.warn(tr(f"{describe(error)} Only its path was pasted."))
        self._composer.paste(text)

    def open_editor(self) -> None:
        if not self._editing or self._editing.done():
            self._editing = self._chat.spawn(self._edit())

    def search_history(self) -> None:
        entries = list(dict.fromkeys(reversed(self._composer.history)))
        choices = [Choice(one_line(text, 200), "", partial(_if_long, text), text[:5_000]) for text in entries]

        def recall(place: int) -> None:
            self._take()
            self._composer.show_entry(entries[place])
            self._menu.close()

        self._pick(tr("History"), choices, recall)

    def expand(self) -> None:
        view, dialog = self._chat.view, self._screen.dialog
        if dialog and dialog is self._expanding:
            dialog.close(None)
        elif self._composer.has_folded_paste and not dialog:
            self._composer.unfold()
        elif steps := view.all_steps()[-_MOST_STEPS_LISTED:][::-1]:
            choices = [Choice(step.title(view.root), "", step.in_full, _keywords(step)) for step in steps]
            title = tr("Steps, newest first. Enter prints one whole.")
            self._expanding = self._pick(title, choices, lambda place: view.show_in_full(steps[place]))
        else:
            self._screen.hint(tr("There is no step to expand yet."), _TWICE_SECONDS)

    def _pick(self, title: str, choices: list[Choice], then: Callable[[int], None]) -> Dialog:
        """It opens at once, so that it gets the keys that were typed ahead."""
        dialog = self._screen.open(Question(title, choices, searchable=True))

        async def follow_up() -> None:
            if isinstance(reply := await dialog.reply, int):
                then(reply)

        self._chat.spawn(follow_up())
        return dialog

    def _take(self) -> Message:
        self._screen.app.vi_state.reset()
        self._menu.close()
        return self._composer.take()

    def _is_second(self, action: str, hint: str) -> bool:
        last, then = self._once
        self._once = (action, time.monotonic())
        if last == action and time.monotonic() - then < _TWICE_SECONDS:
            self._once = ("", 0)
            self._screen.hint("", 0)
            return True
        self._screen.hint(hint, _TWICE_SECONDS)
        return False

    async def _paste_from_clipboard(self) -> None:
        from treadle.frontends.terminal.inline.pictures import clipboard_picture

        self._composer.add_picture(await clipboard_picture())

    async def _edit(self) -> None:
        self._composer.replace(await self._screen.edit(self._composer.whole_text))


def _keywords(step: Step) -> str:
    return (step.finished.text if step.finished else "")[:2_000] if isinstance(step, Call) else step.text[:2_000]


def _if_long(text: str, width: int) -> Rows:
    return paragraph(text[:2_000], width, "dim") if "\n" in text or len(text) > width // 2 else []
