"""For a terminal that cannot move its cursor, and for screen readers: whole lines in, whole lines out."""

import asyncio
import os
import re
import select
import shutil
import signal
import sys
import termios
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.text import Text

from treadle.app.language import tr
from treadle.app.settings.keys import Settings
from treadle.core.encoding import decode
from treadle.core.text import harmless
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.palette import stand_ins
from treadle.frontends.terminal.drawing.summaries import status_rows
from treadle.frontends.terminal.drawing.text import Rows, line, paragraph, wrapped
from treadle.frontends.terminal.screen import GUARD_SECONDS, Message, Question, Reply, matches_query

_BURST_SECONDS = 0.05  # lines that come this close together were pasted
_LONGEST_LINE = 1_023 if sys.platform == "darwin" else 4_095  # bytes that the kernel keeps
_MOST_LISTED = 20


class PlainScreen:
    """Implements `Screen`."""

    tip = "/help lists commands · Ctrl+C interrupts · Ctrl+D exits"
    can_redraw = False
    _chat: Chat

    def __init__(self) -> None:
        self._bell = True
        self._typed = bytearray()
        self._held = b""  # lines that were pasted, or ended with a backslash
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
        self._chat = chat
        self._is_reading = True
        loop = asyncio.get_running_loop()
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
        if not self._is_reading or self._at_prompt or self._answer:
            return
        chat = self._chat
        if chat.has_session and not (chat.outbox.is_busy or chat.over.is_set()):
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
        found = [(number, choice) for number, choice in enumerate(question.choices, 1) if matches_query(query, choice)]
        for number, choice in found[:_MOST_LISTED] if question.searchable else found:
            rows += wrapped(line(choice.label, f"  {choice.note}"), self.width, f"  {number}. ")
        hints = []
        if found:
            hints.append(tr("Type numbers, with spaces between." if question.multiple else "Type a number."))
        if question.searchable:
            hints.append(tr("Type words to search."))
        if question.in_words:
            hints.append(tr(f"In words: {question.in_words}."))
        return rows + paragraph(" ".join([*hints, tr("Ctrl+C cancels.")]), self.width)

    async def _next_line(self, question: Question) -> str | None:
        if question.unbidden:
            self.offer(decode(self._held + _unfinished_line()))
            self._held = b""
            self._asked_at = time.monotonic()
        self._answer = asyncio.get_running_loop().create_future()
        try:
            with _without(termios.ECHO if question.secret else 0):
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
        fresh = bytes(self._typed + _unfinished_line())
        self._typed = bytearray()
        self._at_prompt = False
        if max(map(len, fresh.split(b"\n"))) >= _LONGEST_LINE:
            self._chat.view.fail(
                tr("This terminal cuts a line that long, so it was not sent. Put it in a file and name that.")
            )
        elif b"\n" not in fresh:  # handed over by Ctrl+D
            self._held += fresh
            return
        elif b"\n" in fresh[:-1] or fresh.endswith(b"\\\n"):
            is_pasted = b"\n" in fresh[:-1]
            start = b" " if is_pasted and not self._held and fresh[:1] in b"/!" else b""
            self._held += start + (fresh if is_pasted else fresh[:-2] + b"\n")
            self._print(f"\n{tr('[Enter sends it]')}" if is_pasted else "")
            return
        else:
            text, self._held = decode(self._held + fresh).rstrip("\r\n"), b""
            self._entered(text)
        self.refresh()

    def _entered(self, text: str) -> None:
        if not self._answer or self._answer.done():
            if text.strip():
                self._chat.submit(Message(text, text))
        elif time.monotonic() - self._asked_at > GUARD_SECONDS:
            self._answer.set_result(text)
        else:
            self.offer(text)
            self._asked_at = time.monotonic()
            self._prompt()

    def _interrupt(self) -> None:
        self._held = b""
        if self._answer and not self._answer.done():
            self._answer.set_result(None)
        elif self._chat.outbox.is_busy or not self._chat.has_session:
            self._chat.interrupt()
        else:
            self.write([line(tr(self.tip))])
            self._prompt()

    def _prompt(self) -> None:
        self._print("> ")
        self._at_prompt = True

    def _print(self, *texts: str) -> None:
        with suppress(OSError):
            sys.stdout.write("".join(texts).translate(stand_ins()))
            sys.stdout.flush()


def _reply_in(words: str, question: Question) -> Reply:
    """None if the words are no answer. An empty line never is one."""
    numbers = re.findall(r"\d{1,6}", words) if re.fullmatch(r"[\d\s,]+", words) else []
    places = [int(number) - 1 for number in numbers]
    if places and all(0 <= place < len(question.choices) for place in places):
        if question.multiple:
            return places
        return places[0] if len(places) == 1 else None
    if words.lower() in question.yes_words:
        return 0
    is_a_slip = len(places) == 1 and bool(question.yes_words)
    return words if words and question.in_words and not is_a_slip else None


def _unfinished_line() -> bytes:
    """What the kernel is holding until Enter, such as the last line of a paste."""
    with suppress(OSError, termios.error), _without(termios.ICANON):
        return os.read(0, 1 << 16) if select.select([0], [], [], 0)[0] else b""
    return b""


@contextmanager
def _without(flag: int) -> Iterator[None]:
    before = termios.tcgetattr(0)
    termios.tcsetattr(0, termios.TCSANOW, [*before[:3], before[3] & ~flag, *before[4:]])
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, before)
