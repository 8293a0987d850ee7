"""Finished rows go to the terminal's own scrollback; only a region at the bottom is redrawn."""

import asyncio
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.application import Application, in_terminal
from prompt_toolkit.application.current import set_app
from prompt_toolkit.enums import EditingMode
from prompt_toolkit.filters import vi_navigation_mode
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import ColorDepth, create_output
from rich.text import Text

from treadle.app.agent import loaded_of
from treadle.app.language import tr
from treadle.app.settings.credentials import redactor_for
from treadle.app.settings.keys import Settings
from treadle.core.text import one_line
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.palette import Background, Palette, background_from
from treadle.frontends.terminal.drawing.summaries import status_rows
from treadle.frontends.terminal.drawing.text import Rows, clipped, line
from treadle.frontends.terminal.head_start import HeadStart
from treadle.frontends.terminal.inline.actions import Actions
from treadle.frontends.terminal.inline.composer import Composer
from treadle.frontends.terminal.inline.dialog import Dialog
from treadle.frontends.terminal.inline.dialogs import Dialogs
from treadle.frontends.terminal.inline.keyboard import (
    ASK_BACKGROUND,
    DARK_BACKGROUND,
    ESCAPE,
    LIGHT_BACKGROUND,
    Keyboard,
)
from treadle.frontends.terminal.inline.keys import bindings
from treadle.frontends.terminal.inline.layout import Layout
from treadle.frontends.terminal.inline.region import Region
from treadle.frontends.terminal.inline.suggestions import Suggestions
from treadle.frontends.terminal.screen import Question, Reply

_FRAME_SECONDS = 1 / 30
_SPINNER_SECONDS = 0.1
_MOST_FIELD_ROWS = 10


class _App(Application[None]):
    def _on_resize(self) -> None:
        self.invalidate()  # the frame itself finds out where the region has got to


class InlineScreen:
    """Implements `Screen`."""

    tip = "Shift+Tab changes the mode · Ctrl+O expands a step · /help"
    can_redraw = True
    chat: Chat
    app: _App
    composer: Composer
    suggestions: Suggestions

    def __init__(self, head_start: HeadStart) -> None:
        self._head_start = head_start
        self._output = create_output(sys.stdout)
        self._output.enable_cpr = False  # type: ignore[attr-defined]
        self._settings = Settings()
        self._background: Background = "unknown"  # as the terminal has answered
        self._unwritten: Rows = []
        self.dialogs = Dialogs(lambda: bool(self.composer.buffer.text.strip()))
        self.is_editing = self._is_suspending = False
        self._text_before_key = ""
        self._drawn_at = 0.0
        self._hint = ("", 0.0)
        self._next_frame: asyncio.TimerHandle | None = None
        self._started = asyncio.Event()

    @property
    def width(self) -> int:
        return max(self._output.get_size().columns - 1, 16)

    @property
    def dialog(self) -> Dialog | None:
        """The dialog that takes the keys."""
        return self.dialogs.focused

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        chosen = settings.theme.startswith(("light", "dark"))
        self._palette = Palette(background_from(settings.theme if chosen else self._background))

    async def run(self, chat: Chat) -> None:
        self.chat = chat
        self.composer = Composer(Path(chat.view.root), self._redact)
        self.suggestions = Suggestions(self.composer.buffer, chat)
        self._layout = Layout(self.composer.buffer)
        keyboard = Keyboard(self._admits)
        self.app = _App(
            self._layout,
            key_bindings=bindings(self, Actions(self)),
            color_depth=None if self._palette.has_256 else ColorDepth.DEPTH_4_BIT,
            include_default_pygments_style=False,
            erase_when_done=True,
            terminal_size_polling_interval=None,
            before_render=lambda _: self._compose(),
            after_render=lambda _: self._end_frame(),
            input=keyboard,
            output=self._output,
        )
        self.app.renderer = self._region = Region(self.app.renderer.style, self._output)
        self.app.key_processor.before_key_press += lambda _: self._before_key()
        self.app.key_processor.after_key_press += lambda _: self._after_key()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCONT, self._continued)
        if self._palette.has_256:  # the Linux console would print the question
            self._output.write_raw(ASK_BACKGROUND)
        self._started.set()
        keyboard.replay(self._head_start.hand_over())
        try:
            await self.app.run_async(set_exception_handler=False)
        except (EOFError, OSError):  # the terminal is gone
            return
        finally:
            self._write_now("".join(f"{row}\r\n" for row in self._take_unwritten()))

    def write(self, rows: Sequence[Text]) -> None:
        self._unwritten += rows
        self.refresh()

    def refresh(self) -> None:
        self._draw_in(max(self._drawn_at + _FRAME_SECONDS - time.monotonic(), 0))

    def offer(self, draft: str) -> None:
        if self.is_editing or not self.composer.put_first(draft):
            self.composer.remember(draft)
            self.chat.view.say(tr(f"Not sent, and now in the history: {one_line(draft)}"), "dim")
        self.suggestions.close()

    def hint(self, text: str, seconds: float) -> None:
        self._hint = (text, time.monotonic() + seconds)

    def ring(self) -> None:
        self._write_now("\a" if self._settings.bell else "")

    def clear(self) -> None:
        self._region.clear()
        self._show_question_again()

    def suspend(self) -> None:
        self._is_suspending = True
        self.app.suspend_to_background()

    def open(self, question: Question) -> Dialog:
        self.dialogs.add(dialog := Dialog(question))
        dialog.reply.add_done_callback(lambda _: self.app.invalidate())
        if question.unbidden and self.chat.has_session:
            self.ring()
        self._aim_keys()
        self.app.invalidate()
        return dialog

    async def ask(self, question: Question) -> Reply:
        await self._started.wait()
        return await self.open(question).reply

    async def edit(self, text: str) -> str:
        from treadle.frontends.terminal.editor import edited

        with set_app(self.app):
            async with in_terminal():
                self.is_editing = True
                try:
                    return await edited(text)
                finally:
                    self.is_editing = False

    def _show_question_again(self) -> None:
        self.dialogs.guard()
        if self.dialogs.top:
            self.write(self.dialogs.top.question.about)

    def _continued(self) -> None:
        """After a suspend, during which the shell has had the terminal."""
        if not (self.is_editing or self._is_suspending):  # it came from outside, so prompt_toolkit knows nothing of it
            self.app.input.raw_mode().__enter__()
            self._region.forget()
        self._is_suspending = False
        self._show_question_again()
        self.refresh()

    def _redact(self, text: str) -> str:
        return redactor_for(loaded_of(self.chat.agent)).redact(text)

    def _admits(self, press: KeyPress) -> bool:
        if press.key in (LIGHT_BACKGROUND, DARK_BACKGROUND):
            self._background = "light" if press.key == LIGHT_BACKGROUND else "dark"
            self.configure(self._settings)
            return False
        if not self.dialogs.is_guarded or press.key in (ESCAPE, Keys.ControlC, Keys.Up, Keys.Down):
            return True
        self.dialogs.guard()
        is_text = press.key == Keys.BracketedPaste or not (isinstance(press.key, Keys) or press.data.isdigit())
        if is_text:  # it was meant for the message
            self.dialogs.step_back()
            self._aim_keys()
        return is_text

    def _before_key(self) -> None:
        self._aim_keys()
        self._text_before_key = self.composer.buffer.text

    def _after_key(self) -> None:
        self.composer.keep_labels_whole(self._text_before_key)
        self._aim_keys()

    def _aim_keys(self) -> None:
        if dialog := self.dialog:
            self._layout.use(dialog.field if dialog.has_field else None, secret=dialog.question.secret)
        else:
            self._layout.use(self.composer.buffer)
        is_vi = self._settings.editor_mode in ("vi", "vim") and not dialog
        self.app.editing_mode = EditingMode.VI if is_vi else EditingMode.EMACS

    def _draw_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._next_frame and self._next_frame.when() <= loop.time() + seconds:
            return
        if self._next_frame:
            self._next_frame.cancel()
        self._next_frame = loop.call_later(seconds, self._draw)

    def _draw(self) -> None:
        self._next_frame = None
        if self._started.is_set():
            self.app.invalidate()

    def _compose(self) -> None:
        """Runs before each frame."""
        self._drawn_at = time.monotonic()
        layout = self._layout
        self.dialogs.drawing()
        self._aim_keys()
        width, height = self.width, max(self._output.get_size().rows - 1, 3)
        layout.field_rows = max(min(_MOST_FIELD_ROWS, height // 3), 1)
        if dialog := self.dialog:
            above, below = dialog.rows(width, height)
            if not dialog.question.searchable:
                below = self._hint_rows(self._passing_hint(), width) or below
            prompt, placeholder = line(("> ", "chosen")), Text()
        else:
            above = self._above_prompt(width, height)
            below = self._below_prompt(width, height // 2)
            prompt = line(("❯ ", "caution" if self._is_shell else "chosen"))
            placeholder = self._placeholder(width - 3)
        text = self.app.current_buffer.text
        below = below[: height - 2]
        text_rows = text.count("\n") + 2 * len(text) // width + 1  # even if every character is wide
        room = height - len(below) - min(text_rows, layout.field_rows)
        above = above[-max(room, 1) :]
        layout.above, layout.below = ([*map(self._palette.paint, rows)] for rows in (above, below))
        layout.prompt, layout.placeholder = self._palette.paint(prompt), self._palette.paint(placeholder)

        self._region.begin_frame(self._take_unwritten(), above, text)
        if (self.chat.is_running or self.chat.view.is_busy) and not self.dialogs.top:
            self._draw_in(_SPINNER_SECONDS)

    @property
    def _is_shell(self) -> bool:
        return self.composer.buffer.text.startswith("!")

    def _above_prompt(self, width: int, height: int) -> Rows:
        if waiting := self.dialogs.top:
            above, below = waiting.rows(width, height - 4, is_focused=False)
            return [*above, *below, Text()]
        rows = self.chat.view.live_rows(width)
        queued = list(self.chat.outbox.waiting)[-3:] if self.chat.view.is_busy else []
        rows += (clipped(line((f"  ↳ {tr('queued')}: {one_line(one.draft)}", "dim")), width) for one in queued)
        return [*rows, Text()]

    def _below_prompt(self, width: int, height: int) -> Rows:
        if self.suggestions.found:
            return self.suggestions.rows(width, height)
        if not self.chat.has_session:
            return []
        status = status_rows(self.chat.session.overview, width, is_running=self.chat.is_running)
        return status + self._hint_rows(self._passing_hint() or self._standing_hint(), width)

    def _hint_rows(self, text: str, width: int) -> Rows:
        return [clipped(line((f"  {text}", "dim")), width)] if text else []

    def _passing_hint(self) -> str:
        text, until = self._hint
        if (left := until - time.monotonic()) <= 0:
            return ""
        self._draw_in(left)
        return text

    def _standing_hint(self) -> str:
        if self.app.editing_mode is EditingMode.VI and vi_navigation_mode():
            return tr("-- NORMAL --")
        if self._is_shell:
            return tr("Runs as a shell command")
        if self.composer.has_folded_paste:
            return tr("Ctrl+O unfolds the paste")
        if self.chat.session.can_steer and self.composer.buffer.text:
            return tr("Enter steers now · Tab queues for later")
        return ""

    def _placeholder(self, width: int) -> Text:
        text = "Type to steer or queue" if self.chat.is_running else "Type a task · / commands · @ files · ! shell"
        return clipped(line((tr(text), "dim")), width)

    def _take_unwritten(self) -> list[str]:
        rows, self._unwritten = self._unwritten, []
        return [self._palette.paint(row) for row in rows]

    def _end_frame(self) -> None:
        with suppress(OSError):
            self._region.end_frame()

    def _write_now(self, text: str) -> None:
        with suppress(OSError):
            self._output.write_raw(text)
            self._output.flush()
