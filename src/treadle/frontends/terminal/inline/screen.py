"""Finished rows go to the terminal's own scrollback; only a region at the bottom is redrawn."""

import asyncio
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

from treadle.app.language import tr
from treadle.app.safety import redactor_for, variables
from treadle.app.settings import Settings
from treadle.core.text import one_line
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.palette import Background, Palette, background_from
from treadle.frontends.terminal.drawing.summaries import status_rows
from treadle.frontends.terminal.drawing.text import Rows, clipped, line
from treadle.frontends.terminal.head_start import HeadStart
from treadle.frontends.terminal.inline.actions import Actions
from treadle.frontends.terminal.inline.composer import Composer
from treadle.frontends.terminal.inline.dialog import Dialog
from treadle.frontends.terminal.inline.history import StoredHistory
from treadle.frontends.terminal.inline.keyboard import (
    ASK_BACKGROUND,
    DARK_BACKGROUND,
    ESCAPE,
    LIGHT_BACKGROUND,
    Keyboard,
)
from treadle.frontends.terminal.inline.keys import bindings
from treadle.frontends.terminal.inline.layout import Layout
from treadle.frontends.terminal.inline.region import BEGIN_FRAME, END_FRAME, Region
from treadle.frontends.terminal.inline.suggestions import Suggestions
from treadle.frontends.terminal.screen import Question, Reply

_FRAME_SECONDS = 1 / 30
_SPINNER_SECONDS = 0.1
_PAUSE_SECONDS = 1.0  # in the typing of a message, after which a question may cut in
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
        self._dialogs: list[Dialog] = []
        self._typed_at = self._drawn_at = 0.0
        self._hint = ("", 0.0)
        self._next_frame: asyncio.TimerHandle | None = None
        self._lengths_above: list[int] = []
        self._started = asyncio.Event()

    @property
    def width(self) -> int:
        return max(self._output.get_size().columns - 1, 16)

    @property
    def dialog(self) -> Dialog | None:
        """The one that takes the keys."""
        top = next((dialog for dialog in reversed(self._dialogs) if not dialog.reply.done()), None)
        return top if top and (top.shown_at is not None or not top.question.unbidden) else None

    def configure(self, settings: Settings) -> None:
        self._settings, chosen = settings, settings.theme.startswith(("light", "dark"))
        self._palette = Palette(background_from(settings.theme if chosen else self._background))

    async def run(self, chat: Chat) -> None:
        self.chat = chat
        self.composer = Composer(StoredHistory(Path(chat.view.root), self._redact))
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
            after_render=lambda _: self._write_now(END_FRAME),
            input=keyboard,
            output=self._output,
        )
        self.app.renderer = self._region = Region(self.app.renderer.style, self._output)
        self.app.key_processor.after_key_press += lambda _: self._aim_keys()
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
        self.composer.put_first(draft)
        self.suggestions.close()

    def hint(self, text: str, seconds: float) -> None:
        self._hint = (text, time.monotonic() + seconds)

    def ring(self) -> None:
        self._write_now("\a" if self._settings.bell else "")

    def clear(self) -> None:
        self._region.clear()

    async def ask(self, question: Question) -> Reply:
        await self._started.wait()
        self._dialogs.append(dialog := Dialog(question))
        if question.unbidden and self.chat.has_session:
            self.ring()
        self._aim_keys()
        self.app.invalidate()
        try:
            return await dialog.reply
        finally:
            self._dialogs.remove(dialog)
            self._aim_keys()
            self.app.invalidate()

    async def edit(self, text: str) -> str:
        from treadle.frontends.terminal.editor import edited

        with set_app(self.app):
            async with in_terminal():
                return await edited(text)

    def _redact(self, text: str) -> str:
        return redactor_for(variables(self.chat.agent.loaded)).redact(text)

    def _admits(self, press: KeyPress) -> bool:
        if press.key in (LIGHT_BACKGROUND, DARK_BACKGROUND):
            self._background = "light" if press.key == LIGHT_BACKGROUND else "dark"
            self.configure(self._settings)
            return False
        if (dialog := self.dialog) and dialog.is_guarded and press.key not in (ESCAPE, Keys.ControlC):
            dialog.shown_at = time.monotonic()
            is_text = press.key == Keys.BracketedPaste or not isinstance(press.key, Keys)
            if not is_text or (press.data.isdigit() and not self.composer.buffer.text):
                return False
            dialog.shown_at = None  # it was meant for the message, so the question steps back
            self._aim_keys()
        if not self.dialog:
            self._typed_at = time.monotonic()
        return True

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
        self._drawn_at, layout = time.monotonic(), self._layout
        self._bring_up_dialog()
        self._aim_keys()
        width, height = self.width, max(self._output.get_size().rows - 1, 3)
        layout.field_rows = max(min(_MOST_FIELD_ROWS, height // 3), 1)
        if dialog := self.dialog:
            above, below = dialog.rows(width, height)
            prompt, placeholder = line(("> ", "chosen")), Text()
        else:
            above, below = self._above_prompt(width), self._below_prompt(width, height // 2)
            prompt, placeholder = line(("❯ ", "caution" if self._is_shell else "chosen")), self._placeholder(width - 3)
        text = self.app.current_buffer.text
        room = height - len(below) - min(text.count("\n") + 2 * len(text) // width + 1, layout.field_rows)
        above = above[-max(room, 1) :]
        layout.above, layout.below = ([*map(self._palette.paint, rows)] for rows in (above, below))
        layout.prompt, layout.placeholder = self._palette.paint(prompt), self._palette.paint(placeholder)

        # tmux remembers the length of a row that was only partly erased, and would wrap its blanks on a resize.
        lengths, before = [row.cell_len for row in above], self._lengths_above
        has_shrunk = len(lengths) != len(before) or any(map(int.__lt__, lengths, before))
        self._lengths_above = lengths
        self._output.write_raw(BEGIN_FRAME)
        if self._unwritten or has_shrunk or self._region.was_resized:
            self._region.give_way(self._take_unwritten())
        if self.chat.is_running and not dialog:
            self._draw_in(_SPINNER_SECONDS)

    @property
    def _is_shell(self) -> bool:
        return self.composer.buffer.text.startswith("!")

    def _bring_up_dialog(self) -> None:
        waiting = [dialog for dialog in self._dialogs if not dialog.reply.done()]
        for covered in waiting[:-1]:
            covered.shown_at = None
        if waiting and waiting[-1].shown_at is None:
            wait = self._typed_at + _PAUSE_SECONDS - time.monotonic() if self.composer.buffer.text else 0
            if wait > 0 and waiting[-1].question.unbidden:
                self._draw_in(wait)
            else:
                waiting[-1].shown_at = time.monotonic()

    def _above_prompt(self, width: int) -> Rows:
        rows = self.chat.view.live_rows(width)
        queued = (f"  ↳ {tr('queued')}: {one_line(message.draft)}" for message in list(self.chat.queued)[-3:])
        rows += (clipped(line((text, "dim")), width) for text in queued)
        return [*rows, Text()]

    def _below_prompt(self, width: int, height: int) -> Rows:
        if self.suggestions.found:
            return self.suggestions.rows(width, height)
        status = status_rows(self.chat.session.overview, width) if self.chat.has_session else []
        return [*status, clipped(line((f"  {hint}", "dim")), width)] if (hint := self._current_hint()) else status

    def _current_hint(self) -> str:
        text, until = self._hint
        if text and (left := until - time.monotonic()) > 0:
            self._draw_in(left)
            return text
        if self._dialogs:
            return tr("A question is waiting for a pause in your typing")
        if self.app.editing_mode is EditingMode.VI and vi_navigation_mode():
            return tr("-- NORMAL --")
        if self._is_shell:
            return tr("Runs as a shell command")
        if self.composer.has_folded_paste:
            return tr("Ctrl+O unfolds the paste")
        return (
            tr("Enter steers now · Tab queues for later") if self.chat.is_running and self.composer.buffer.text else ""
        )

    def _placeholder(self, width: int) -> Text:
        text = "Type to steer or queue" if self.chat.is_busy else "Type a task · / commands · @ files · ! shell"
        return clipped(line((tr(text), "dim")), width)

    def _take_unwritten(self) -> list[str]:
        rows, self._unwritten = self._unwritten, []
        return [self._palette.paint(row) for row in rows]

    def _write_now(self, text: str) -> None:
        with suppress(OSError):
            self._output.write_raw(text)
            self._output.flush()
