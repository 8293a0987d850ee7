"""From a cursor to a suggestion, with as few requests as will do, and never two at once."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.app.completing.accounts import Accounts
from treadle.app.completing.buffer import LARGEST, Change, Point
from treadle.app.completing.context import Composer, WithheldError
from treadle.app.completing.document import Document
from treadle.app.completing.finding import Finder, Given
from treadle.app.completing.flight import Flight
from treadle.app.completing.trimming import before_the_rest, trimmed
from treadle.app.completing.window import Window
from treadle.app.completing.workspace import Terms
from treadle.app.completing.workspaces import Workspaces
from treadle.core.errors import TreadleError
from treadle.core.gaps import Filling, Gap
from treadle.core.text import well_formed, with_lf

_ANSWERS_KEPT = 32
_CHORES_AFTER = 0.01  # seconds, so that they take no processor from the editor


class Place(NamedTuple):
    document: Document
    terms: Terms
    window: Window

    def typed_since(self, earlier: "Place") -> str | None:
        is_same = earlier.document is self.document and earlier.terms is self.terms
        return self.window.typed_since(earlier.window, self.document.buffer) if is_same else None


class Answer(NamedTuple):
    place: Place
    gap: Gap
    filling: Filling
    text: str  # trimmed


class Suggestion(NamedTuple):
    text: str  # to insert at the cursor, with LF
    answer: Answer


class Completer:
    def __init__(self, given: Given, make_finder: Callable[[Path, Given], Finder], warn: Callable[[str], None]) -> None:
        self.workspaces = Workspaces(given, make_finder)
        self._composer, self._accounts = Composer(self.workspaces), Accounts()
        self._warn, self._warned = warn, set[str]()
        self._answers: deque[Answer] = deque(maxlen=_ANSWERS_KEPT)
        self._flight: tuple[Place, Flight[Answer | TreadleError]] | None = None
        self._expected: Place | None = None
        self._offered: tuple[Document, Window, str] | None = None

    def open(self, path: str, text: str) -> Document:
        if len(text) > LARGEST:
            raise WithheldError(f"{path or 'The buffer'} is over the limit of {LARGEST:,} characters.")
        return Document(path, text, *self.workspaces.root_of(path))

    def edited(self, document: Document, changes: Iterable[Change], cursor: Point | None) -> None:
        """If that has accepted a suggestion, the next one is fetched ahead. `cursor` is where the typing has ended."""
        document.edited_at, self._expected = time.monotonic(), None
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
                    self._send(Place(document, terms, window), one_line=bool(window.rest.strip()))
                return
        if cursor:
            self._expect(document, cursor)

    def look_around(self, document: Document, cursor: Point, terms: Terms) -> None:
        """Start to look up the names near the cursor."""
        if document.in_project and terms.loaded.settings.index.enabled and not terms.is_closed:
            document.definitions.look_around(document.buffer, document.buffer.nearest(cursor), terms.finder)

    async def suggest(self, document: Document, cursor: Point, *, at_once: bool = False) -> Suggestion:
        """Cancel one call before the next. Raises TreadleError."""
        terms = self._terms(document)
        place = self._expected
        if not place or (place.document, place.terms, place.window.cursor) != (document, terms, cursor):
            place = Place(document, terms, document.window(cursor, terms.room))
        suggestion = self._remembered(place)
        if not suggestion and await self._waited_for_flight(place):
            place = place._replace(terms=self._terms(document))
            suggestion = self._remembered(place)
        if not suggestion:
            self._abandon()
            quiet_at = document.edited_at + place.terms.loaded.settings.completion.debounce_ms / 1000
            if not at_once and (pause := quiet_at - time.monotonic()) > 0:
                self.look_around(document, cursor, place.terms)
                await asyncio.sleep(pause)
                place = place._replace(terms=self._terms(document))
            flight = self._send(place, one_line=not place.window.wants_several_lines)
            await flight.wait()
            if isinstance(answer := flight.task.result(), TreadleError):
                raise answer
            suggestion = Suggestion(answer.text, answer)
        self._offered = (document, place.window, suggestion.text) if suggestion.text else None
        return suggestion

    def forget(self, document: Document) -> None:
        """Editors close a file to rename it, and its new name may be a banned one."""
        self._composer.edits.forget(document)
        self._answers = deque((one for one in self._answers if one.place.document is not document), _ANSWERS_KEPT)
        if self._flight and self._flight[0].document is document:
            self._abandon()

    async def close(self) -> None:
        if self._flight:
            self._abandon()
            await asyncio.wait([self._flight[1].task])
        await self.workspaces.close()
        self._accounts.settle()

    def _terms(self, document: Document) -> Terms:
        terms = self.workspaces.terms(document.root)
        for warning in terms.loaded.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self._warn(warning)
        return terms

    def _expect(self, document: Document, cursor: Point) -> None:
        """Cut out and redact the text now, since there is a pause before the request. Nothing is sent."""
        with suppress(TreadleError):
            terms = self._terms(document)
            self._expected = Place(document, terms, document.window(cursor, terms.room))
            self._composer.draft(document, self._expected.window, terms)

    def _remembered(self, place: Place) -> Suggestion | None:
        """An answer for this very place, or what is left of one that the user is typing."""
        start, prefix = place.window.start, place.window.prefix
        for answer in reversed(self._answers):
            earlier = answer.place.window
            if earlier.start == start and not prefix.startswith(earlier.prefix):  # most are ruled out this cheaply
                continue
            typed = place.typed_since(answer.place)
            is_used_up = typed == answer.text != ""
            if typed is not None and answer.text.startswith(typed) and not is_used_up:
                return Suggestion(before_the_rest(answer.text.removeprefix(typed), place.window), answer)
        return None

    async def _waited_for_flight(self, place: Place) -> bool:
        """The request that is on its way may be for this place, or for one from which the user has typed on."""
        if not self._flight:
            return False
        asked_at, flight = self._flight
        if flight.task.done() or (typed := place.typed_since(asked_at)) is None:
            return False
        await flight.wait(typed)
        return True

    def _abandon(self) -> None:
        if self._flight:
            self._flight[1].task.cancel()

    def _send(self, place: Place, *, one_line: bool) -> Flight[Answer | TreadleError]:
        self._abandon()
        flight = Flight(lambda watch: self._ask(place, watch, one_line=one_line))
        flight.task.add_done_callback(lambda task: task.get_loop().call_later(_CHORES_AFTER, self._do_chores, place))
        self._flight = place, flight
        return flight

    def _do_chores(self, place: Place) -> None:
        with suppress(TreadleError):  # the next request meets the same, and reports it
            self._accounts.settle()
        self.look_around(place.document, place.window.cursor, place.terms)

    async def _ask(self, place: Place, watch: Callable[[str], None], *, one_line: bool) -> Answer | TreadleError:
        """A failure is returned, since there may be nobody waiting for it."""
        document, terms, window = place
        try:
            terms.check_backoff()
            self._accounts.check(terms)
            gap = self._composer.gap(document, window, terms, one_line=one_line)
        except TreadleError as refusal:
            return refusal
        try:
            filling = await terms.filler.fill(gap, watch)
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
        self._answers.append(answer := Answer(place, gap, filling, text))
        return answer
