"""What the keys at the prompt set off."""

import time
from functools import partial
from typing import TYPE_CHECKING

from prompt_toolkit.filters import vi_navigation_mode

from treadle.app.language import tr
from treadle.core.errors import TreadleError, describe
from treadle.core.text import one_line
from treadle.frontends.terminal.drawing.steps import Call, Step
from treadle.frontends.terminal.drawing.text import Rows, clipped, indented, paragraph
from treadle.frontends.terminal.screen import Choice, Message, Question

if TYPE_CHECKING:
    from treadle.frontends.terminal.inline.screen import InlineScreen

_TWICE_SECONDS = 1.5
_MOST_STEPS_LISTED = 1_000


class Actions:
    def __init__(self, screen: "InlineScreen") -> None:
        self._screen, self._chat, self._composer = screen, screen.chat, screen.composer
        self._buffer, self._menu = screen.composer.buffer, screen.suggestions
        self._once = ("", 0.0)  # what was last pressed once, and when
        self._is_expanding = False

    def send(self) -> None:
        if self._buffer.document.text_before_cursor.endswith("\\"):
            self._buffer.delete_before_cursor()
            self._buffer.insert_text("\n")
        elif self._buffer.text.strip():
            self._chat.submit(self._take())

    def queue(self) -> None:
        if self._chat.is_busy and self._buffer.text.strip():
            self._chat.submit(self._take(), later=True)

    def pick_suggestion(self) -> None:
        is_typed_out = self._menu.chosen.text == self._menu.typed
        is_command = self._menu.typed.startswith("/")
        if not is_typed_out:
            self._menu.accept()
        if is_command or is_typed_out:
            self.send()

    def up(self) -> None:
        if self._chat.queued and not self._buffer.text:
            self._composer.put_first(self._chat.queued.pop().draft)
        else:
            self._buffer.auto_up()
        self._menu.close()  # or a recalled command would catch the next press

    def down(self) -> None:
        self._buffer.auto_down()
        self._menu.close()

    def escape_is_for_vi(self) -> bool:
        """With nothing typed, there is no reason to leave insert mode."""
        return bool(self._buffer.text) and not vi_navigation_mode()

    def escape(self) -> None:
        if self._chat.is_busy:
            self._chat.interrupt()
        elif self._buffer.text:
            if self._is_second("clear", tr("Esc again to clear")):
                self._take()
        elif self._is_second("rewind", tr("Esc again to rewind")):
            self._chat.submit(Message("/rewind", "/rewind"))

    def cancel(self) -> None:
        if self._chat.is_busy:
            self._chat.interrupt()
        elif self._buffer.text:
            self._take()  # into the history
        elif self._is_second("exit", tr("Ctrl+C again to exit")):
            self._chat.over.set()

    def leave(self) -> None:
        if not self._chat.is_busy or self._is_second("leave", tr("Ctrl+D again to stop the work and exit")):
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
        if not self._buffer.text.startswith("!") and (path := pictures.picture_path(text)):
            try:
                if not (self._chat.has_session and self._chat.session.may_read(path)):
                    raise TreadleError("A rule keeps that file from the model.")
                self._composer.add_picture(pictures.file_picture(path))
                return
            except (TreadleError, OSError) as error:
                self._chat.view.warn(tr(f"{describe(error)} Only its path was pasted."))
        self._composer.paste(text)

    def open_editor(self) -> None:
        self._chat.spawn(self._edit())

    def search_history(self) -> None:
        self._chat.spawn(self._search_history())

    def expand(self) -> None:
        if self._is_expanding and self._screen.dialog:
            self._screen.dialog.close(None)
        elif self._composer.has_folded_paste and not self._screen.dialog:
            self._composer.unfold()
        elif steps := self._chat.view.all_steps()[: -_MOST_STEPS_LISTED - 1 : -1]:
            self._chat.spawn(self._expand(steps))
        else:
            self._screen.hint(tr("There is no step to expand yet."), _TWICE_SECONDS)

    def _take(self) -> Message:
        self._screen.app.vi_state.reset()
        self._menu.close()
        return self._composer.take()

    def _is_second(self, action: str, hint: str) -> bool:
        (last, then), self._once = self._once, (action, time.monotonic())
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

    async def _search_history(self) -> None:
        entries = list(dict.fromkeys(reversed(self._buffer.history.get_strings())))
        choices = [Choice(one_line(text, 200), "", partial(_if_long, text), text[:5_000]) for text in entries]
        reply = await self._screen.ask(Question(tr("History"), choices, searchable=True))
        if isinstance(reply, int):
            self._take()
            self._composer.put_first(entries[reply])
            self._menu.close()

    async def _expand(self, steps: list[Step]) -> None:
        view, self._is_expanding = self._chat.view, True
        choices = [Choice(step.title(view.root), "", step.in_full, _keywords(step)) for step in steps]
        try:
            reply = await self._screen.ask(
                Question(tr("Steps, newest first. Enter prints one whole."), choices, searchable=True)
            )
        finally:
            self._is_expanding = False
        if isinstance(reply, int):
            step, width = steps[reply], self._screen.width
            view.show([clipped(step.title(view.root), width), *indented(step.in_full(width - 2))])


def _keywords(step: Step) -> str:
    return (step.finished.text if step.finished else "")[:2_000] if isinstance(step, Call) else step.text[:2_000]


def _if_long(text: str, width: int) -> Rows:
    return paragraph(text[:2_000], width, "dim") if "\n" in text or len(text) > width // 2 else []
