"""For a terminal that cannot move its cursor, and for screen readers: whole lines in, whole lines out."""

import asyncio
import os
import re
import shutil
import signal
import sys
import termios
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.text import Text

from treadle.app.language import tr
from treadle.app.settings import Settings
from treadle.core.encoding import decode
from treadle.core.text import harmless
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.summaries import status_rows
from treadle.frontends.terminal.drawing.text import Rows, line, paragraph, wrapped
from treadle.frontends.terminal.screen import Message, Question, Reply, finds

_BURST_SECONDS = 0.05  # lines that come this close together were pasted
_GUARD_SECONDS = 0.4
_MOST_LISTED = 20


class PlainScreen:
    """Implements `Screen`."""

    tip = "/help lists commands · Ctrl+C interrupts · Ctrl+D exits"
    can_redraw = False
    _chat: Chat

    def __init__(self) -> None:
        self._bell = True
        self._typed = bytearray()
        self._timer: asyncio.TimerHandle | None = None
        self._answer: asyncio.Future[str | None] | None = None
        self._asked_at = 0.0
        self._one_question_at_a_time = asyncio.Lock()
        self._at_prompt = self._is_reading = False

    @property
    def width(self) -> int:
        return max(shutil.get_terminal_size().columns, 20)

    def configure(self, settings: Settings) -> None:
        self._bell = settings.bell

    async def run(self, chat: Chat) -> None:
        self._chat, self._is_reading, loop = chat, True, asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self._interrupt)
        loop.add_reader(0, self._read)
        self.refresh()
        try:
            await asyncio.Future()
        finally:
            loop.remove_reader(0)

    def write(self, rows: Sequence[Text]) -> None:
        self._print("\n" if self._at_prompt else "", *(f"{harmless(row.plain).rstrip()}\n" for row in rows))
        self._at_prompt = False

    def refresh(self) -> None:
        chat = self._chat if self._is_reading else None
        if chat and chat.has_session and not (chat.is_busy or chat.over.is_set() or self._at_prompt or self._answer):
            self.write([Text(), *status_rows(chat.session.overview, self.width)])
            self._prompt()

    def offer(self, draft: str) -> None:
        if draft:
            self.write(paragraph(tr(f"Not sent: {draft}"), self.width))

    def ring(self) -> None:
        self._print("\a" if self._bell else "")

    async def ask(self, question: Question) -> Reply:
        async with self._one_question_at_a_time:
            if question.unbidden:
                self.ring()
            query = ""
            while True:
                self.write(self._question_rows(question, query))
                if (words := await self._next_line(question)) is None:
                    return None
                if (reply := _reply_in(words.strip(), question)) is not None:
                    return reply
                query = words if question.searchable else ""

    async def edit(self, text: str) -> str:
        from treadle.frontends.terminal.editor import edited

        asyncio.get_running_loop().remove_reader(0)
        try:
            return await edited(text)
        finally:
            asyncio.get_running_loop().add_reader(0, self._read)

    def _question_rows(self, question: Question, query: str) -> Rows:
        rows = [Text(), *paragraph(question.title, self.width)]
        found = [(number, choice) for number, choice in enumerate(question.choices, 1) if finds(query, choice)]
        for number, choice in found[:_MOST_LISTED] if question.searchable else found:
            rows += wrapped(line(choice.label, f"  {choice.note}"), self.width, f"  {number}. ")
        hints = (
            [tr("Type numbers, with spaces between.") if question.multiple else tr("Type a number.")] if found else []
        )
        hints += [tr("Type words to search.")] if question.searchable else []
        hints += [tr(f"In words: {question.in_words}.")] if question.in_words else []
        return rows + paragraph(" ".join([*hints, tr("Ctrl+C cancels.")]), self.width)

    async def _next_line(self, question: Question) -> str | None:
        if question.unbidden:
            termios.tcflush(0, termios.TCIFLUSH)
            self._asked_at = time.monotonic()
        self._answer = asyncio.get_running_loop().create_future()
        try:
            with _echo(is_on=not question.secret):
                self._prompt()
                return await self._answer
        finally:
            self._answer = None

    def _read(self) -> None:
        data = b""
        with suppress(OSError):
            data = os.read(0, 1 << 16)
        if not data:
            asyncio.get_running_loop().remove_reader(0)
            return self._chat.over.set()
        self._typed += data
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_BURST_SECONDS, self._take_lines)
        return None

    def _take_lines(self) -> None:
        if self._typed.endswith(b"\\\n"):  # more is to come
            self._typed[-2:] = b"\n"
            return None
        text, self._typed, self._at_prompt = decode(bytes(self._typed)).rstrip("\r\n"), bytearray(), False
        if self._answer and not self._answer.done():
            if time.monotonic() - self._asked_at > _GUARD_SECONDS:
                return self._answer.set_result(text)
            self.offer(text)
            self._asked_at = time.monotonic()
            return self._prompt()
        if text.strip():
            text = f" {text}" if "\n" in text and text[0] in "/!" else text
            self._chat.submit(Message(text, text))
        return self.refresh()

    def _interrupt(self) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(None)
        elif self._chat.is_busy:
            self._chat.interrupt()
        else:
            self._chat.over.set()

    def _prompt(self) -> None:
        self._print("> ")
        self._at_prompt = True

    def _print(self, *texts: str) -> None:
        with suppress(OSError):
            sys.stdout.write("".join(texts))
            sys.stdout.flush()


def _reply_in(words: str, question: Question) -> Reply:
    """None if the words are no answer. An empty line never is one."""
    places = [int(number) - 1 for number in re.findall(r"\d{1,6}", words)] if re.fullmatch(r"[\d\s,]+", words) else []
    if places and all(0 <= place < len(question.choices) for place in places):
        return places if question.multiple else places[0] if len(places) == 1 else None
    return words if words and question.in_words else None


@contextmanager
def _echo(*, is_on: bool) -> Iterator[None]:
    before = termios.tcgetattr(0)
    if not is_on:
        termios.tcsetattr(0, termios.TCSANOW, [*before[:3], before[3] & ~termios.ECHO, *before[4:]])
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, before)
