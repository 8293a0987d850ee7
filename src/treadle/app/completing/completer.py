"""From a cursor to a suggestion, with as few requests as will do, and never two at once."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.app.completing.accounts import Accounts
from treadle.app.completing.buffer import LARGEST, Change, Point, with_lf
from treadle.app.completing.context import Composer, WithheldError
from treadle.app.completing.document import Document
from treadle.app.completing.finding import Finder, Given
from treadle.app.completing.trimming import before_the_rest, trimmed
from treadle.app.completing.window import Window
from treadle.app.completing.workspace import Terms
from treadle.app.completing.workspaces import Workspaces
from treadle.core.errors import TreadleError
from treadle.core.gaps import Filling, Gap
from treadle.core.text import well_formed

_ANSWERS_KEPT = 32
_GRACE = 0.3  # seconds for which a request outlives its keystroke, in case the next one types its start


class Answer(NamedTuple):
    document: Document
    terms: Terms
    window: Window
    gap: Gap
    filling: Filling
    text: str  # trimmed


class Suggestion(NamedTuple):
    text: str  # to insert at the cursor, with LF
    answer: Answer


@dataclass
class _Flight:
    document: Document
    terms: Terms
    window: Window
    task: "asyncio.Task[Answer | TreadleError]"
    deadline: asyncio.TimerHandle | None = None

    def end_in(self, seconds: float | None) -> None:
        if self.deadline:
            self.deadline.cancel()
        self.deadline = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.task.cancel)


class Completer:
    def __init__(self, given: Given, make_finder: Callable[[Path, Given], Finder], warn: Callable[[str], None]) -> None:
        self.workspaces = Workspaces(given, make_finder)
        self._composer, self._accounts = Composer(self.workspaces), Accounts()
        self._warn, self._warned = warn, set[str]()
        self._answers: deque[Answer] = deque(maxlen=_ANSWERS_KEPT)
        self._flight: _Flight | None = None
        self._offered: tuple[Document, Window, str] | None = None

    def open(self, path: str, text: str) -> Document:
        if len(text) > LARGEST:
            raise WithheldError(f"{path or 'The buffer'} is over the limit of {LARGEST:,} characters.")
        return Document(path, text, *self.workspaces.root_of(path))

    def edited(self, document: Document, changes: Iterable[Change]) -> None:
        """If that has accepted a suggestion, the next one is fetched ahead."""
        document.edited_at = time.monotonic()
        for change in changes:
            self._composer.edits.note(document, change)
        if self._offered and self._offered[0] is document:
            _, window, text = self._offered
            end = window.cursor.after(text)
            if document.buffer.between(window.cursor, end) == text:
                self._offered = None
                with suppress(TreadleError):  # the editor's own request meets the same, and reports it
                    terms = self._terms(document)
                    window = document.window(end, terms.room)
                    self._send(document, terms, window, one_line=bool(window.rest.strip()))

    def look_around(self, document: Document, cursor: Point, terms: Terms) -> None:
        """Start to look up the names near the cursor."""
        if document.in_project and terms.loaded.settings.index.enabled and not terms.is_closed:
            document.definitions.look_around(document.buffer, document.buffer.nearest(cursor), terms.finder)

    async def suggest(self, document: Document, cursor: Point, *, at_once: bool = False) -> Suggestion:
        """Cancel one call before the next. Raises TreadleError."""
        terms = self._terms(document)
        window = document.window(cursor, terms.room)
        suggestion = self._remembered(document, terms, window)
        if not suggestion and await self._waited_for_flight(document, terms, window):
            terms = self._terms(document)
            suggestion = self._remembered(document, terms, window)
        if not suggestion:
            self._abandon()
            quiet_at = document.edited_at + terms.loaded.settings.completion.debounce_ms / 1000
            if not at_once and (pause := quiet_at - time.monotonic()) > 0:
                self.look_around(document, cursor, terms)
                await asyncio.sleep(pause)
                terms = self._terms(document)
            answer = await self._awaited(self._send(document, terms, window, one_line=not window.wants_several_lines))
            suggestion = Suggestion(answer.text, answer)
            asyncio.get_running_loop().call_soon(self.look_around, document, cursor, terms)  # after the editor has it
        self._offered = (document, window, suggestion.text) if suggestion.text else None
        return suggestion

    async def close(self) -> None:
        if flight := self._flight:
            self._abandon()
            await asyncio.wait([flight.task])
        await self.workspaces.close()
        self._accounts.settle()

    def _terms(self, document: Document) -> Terms:
        terms = self.workspaces.terms(document.root)
        for warning in terms.loaded.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self._warn(warning)
        return terms

    def _remembered(self, document: Document, terms: Terms, window: Window) -> Suggestion | None:
        """An answer for this very place, or what is left of one that the user is typing."""
        for answer in reversed(self._answers):
            if answer.document is not document or answer.terms is not terms:
                continue
            typed = window.typed_since(answer.window, document.buffer)
            is_used_up = typed == answer.text != ""
            if typed is not None and answer.text.startswith(typed) and not is_used_up:
                return Suggestion(before_the_rest(answer.text.removeprefix(typed), window), answer)
        return None

    async def _waited_for_flight(self, document: Document, terms: Terms, window: Window) -> bool:
        """The request that is on its way may be for this place, or for one from which the user has typed on."""
        flight = self._flight
        if not flight or flight.document is not document or flight.terms is not terms:
            return False
        if flight.task.done() or (typed := window.typed_since(flight.window, document.buffer)) is None:
            return False
        await self._watch(flight, _GRACE if typed else None)
        return True

    async def _awaited(self, flight: _Flight) -> Answer:
        await self._watch(flight, None)
        if isinstance(outcome := flight.task.result(), TreadleError):
            raise outcome
        return outcome

    async def _watch(self, flight: _Flight, seconds: float | None) -> None:
        flight.end_in(seconds)
        try:
            await asyncio.wait([flight.task])
        finally:
            flight.end_in(None if flight.task.done() else _GRACE)

    def _abandon(self) -> None:
        if self._flight:
            self._flight.task.cancel()

    def _send(self, document: Document, terms: Terms, window: Window, *, one_line: bool) -> _Flight:
        self._abandon()
        task = asyncio.create_task(self._ask(document, terms, window, one_line=one_line))
        self._flight = _Flight(document, terms, window, task)
        return self._flight

    async def _ask(self, document: Document, terms: Terms, window: Window, *, one_line: bool) -> Answer | TreadleError:
        """A failure is returned, since there may be nobody waiting for it."""
        try:
            terms.check_rested()
            self._accounts.check(terms)
            gap = self._composer.gap(document, window, terms, one_line=one_line)
        except TreadleError as refusal:
            return refusal
        try:
            filling = await terms.filler.fill(gap)
        except TreadleError as failure:
            failure.args = (terms.redactor.redact(str(failure)),)
            terms.note_outcome(failure)
            return failure
        except asyncio.CancelledError:
            self._accounts.charge(terms, gap, None)
            raise
        terms.note_outcome(None)
        self._accounts.charge(terms, gap, filling.usage)
        text = trimmed(replace(filling, text=well_formed(with_lf(filling.text))), window, one_line=one_line)
        self._answers.append(answer := Answer(document, terms, window, gap, filling, text))
        return answer
