"""Puts together what the model is sent. No text leaves but through here."""

import os
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from treadle.app.completing.document import Document
from treadle.app.completing.edits import RecentEdits
from treadle.app.completing.links import Links
from treadle.app.completing.window import Window, lines_within, size_of
from treadle.app.completing.workspace import Terms
from treadle.app.completing.workspaces import Workspaces
from treadle.core.effects import ReadPath
from treadle.core.errors import TreadleError
from treadle.core.gaps import Excerpt, Gap
from treadle.core.secrets import REDACTED
from treadle.core.text import well_formed
from treadle.store.completion_log import CompletionLog, Entry

_EDITS_SHARE, _DEFINITIONS_SHARE = 0.1, 0.2
_TOKENS_OF_A_LINE, _TOKENS_OF_A_BLOCK = 64, 192
_LINES_OF_A_DEFINITION = 12
_EDIT_HEADING = "@@ recent edit @@\n"


class WithheldError(TreadleError):
    """The text at the cursor must not be sent."""


class _Part(NamedTuple):
    kind: Literal["current", "edit", "definition"]
    name: str
    files: list[ReadPath]
    text: str = ""


class Composer:
    def __init__(self, workspaces: Workspaces) -> None:
        self.edits = RecentEdits[Document]()
        self._workspaces, self._log = workspaces, CompletionLog()

    def gap(self, document: Document, window: Window, terms: Terms, *, one_line: bool) -> Gap:
        """Its files are on record by the time that it is returned."""
        links = Links()
        current = _Part("current", document.name, document.files(links))
        others = [*self._edits(document, window, terms, links), *_definitions(document, window, terms, links)][::-1]
        banned = self._workspaces.objections({file for part in (current, *others) for file in part.files}, terms)

        def entry(part: _Part) -> Entry:
            objection = next(filter(None, map(banned.get, part.files)), "")
            return Entry(document.root, terms.filler.name, part.name, part.kind, objection)

        if (own := entry(current)).refused:
            self._log.add([own])
            raise WithheldError(f"{document.name} is not sent to the model. {own.refused}")
        entries = list(map(entry, others))
        allowed = [part for part, one in zip(others, entries, strict=True) if not one.refused]
        prefix, suffix = _around_the_cursor(document, window, terms)
        excerpts = tuple(
            Excerpt(well_formed(one.name), well_formed(terms.redactor.redact(one.text))) for one in allowed
        )
        self._log.add([own, *entries])
        tokens = _TOKENS_OF_A_LINE if one_line else _TOKENS_OF_A_BLOCK
        return Gap(well_formed(document.name), well_formed(prefix), well_formed(suffix), excerpts, tokens, one_line)

    def _edits(self, document: Document, window: Window, terms: Terms, links: Links) -> Iterator[_Part]:
        """Only this project's, since another may not trust the same model."""
        room = int(terms.room * _EDITS_SHARE)
        for edit in self.edits.newest_first(document, window.cursor.line):
            owner, overhead = edit.owner, size_of(edit.owner.name + _EDIT_HEADING)
            if owner.root == document.root and (text := "".join(lines_within(edit.lines, room - overhead))):
                room -= overhead + size_of(text)
                yield _Part("edit", owner.name, owner.files(links), _EDIT_HEADING + _without_keys(text, owner))


def _definitions(document: Document, window: Window, terms: Terms, links: Links) -> Iterator[_Part]:
    room = int(terms.room * _DEFINITIONS_SHARE)
    for hit in document.definitions.newest_first():
        lines = [f"{line}\n" for line in hit.text.split("\n", _LINES_OF_A_DEFINITION)[:_LINES_OF_A_DEFINITION]]
        if hit.path == document.name and lines[0].rstrip() in window.prefix + window.rest + window.below:
            continue
        if text := "".join(lines_within(lines, room - size_of(hit.path))):
            room -= size_of(hit.path + text)
            yield _Part("definition", hit.path, [links.file_at(os.path.join(document.root, hit.path))], text)


def _around_the_cursor(document: Document, window: Window, terms: Terms) -> tuple[str, str]:
    def clean(text: str) -> str:
        return _without_keys(terms.redactor.redact(text), document)

    prefix, suffix = window.prefix, window.rest + window.below
    if (whole := clean(prefix + suffix)) != prefix + suffix:
        prefix, suffix = clean(prefix), clean(suffix)
    if prefix + suffix != whole:  # neither half would be known for a secret
        raise WithheldError("Nothing is sent while the cursor is inside a secret.")
    return prefix, suffix


def _without_keys(text: str, document: Document) -> str:
    """The line that marks a private key may lie outside the text."""
    return re.sub(r"[A-Za-z0-9+/]{40,}=*", REDACTED, text) if document.buffer.has_held_a_key else text
