"""Puts together what the model is sent. No text leaves but through here."""

from typing import NamedTuple

from msgspec.structs import replace

from treadle.app.completing.document import Document
from treadle.app.completing.edits import RecentEdits
from treadle.app.completing.excerpts import Candidate, Chooser, without_keys
from treadle.app.completing.links import Links
from treadle.app.completing.window import Window
from treadle.app.completing.workspace import Terms
from treadle.app.completing.workspaces import Workspaces
from treadle.core.effects import ReadPath
from treadle.core.errors import TreadleError
from treadle.core.gaps import Excerpt, Gap
from treadle.core.secrets import Redactor
from treadle.core.text import well_formed
from treadle.store.completion_log import CompletionLog, Entry

_TOKENS_OF_A_LINE, _TOKENS_OF_A_BLOCK = 64, 192


class WithheldError(TreadleError):
    """The text at the cursor must not be sent."""


class Draft(NamedTuple):
    """Redacted, but not yet checked against the bans."""

    window: Window
    terms: Terms
    candidates: list[Candidate]
    halves: tuple[str, str] | None  # None if the cursor is inside a secret
    excerpts: tuple[Excerpt, ...]  # one for each candidate
    entries: list[Entry]  # likewise, after that of the current file
    files: frozenset[ReadPath]  # of the candidates


class Composer:
    def __init__(self, workspaces: Workspaces) -> None:
        self.edits = RecentEdits[Document]()
        self._workspaces = workspaces
        self._chooser = Chooser()
        self._log = CompletionLog()
        self._draft: Draft | None = None

    def draft(self, document: Document, window: Window, terms: Terms) -> Draft:
        """The latest is kept, so it can be made ahead of its request."""
        edits = self.edits.newest_first(document, window.cursor.line)
        candidates, draft = self._chooser.choose(document, window, edits, terms.room), self._draft
        if not (draft and draft.window is window and draft.terms is terms and draft.candidates is candidates):
            project, model = document.root, terms.filler.name
            entries = [Entry(project, model, one.excerpt.path, one.part) for one in candidates]
            draft = self._draft = Draft(
                window,
                terms,
                candidates,
                _around_the_cursor(document, window, terms.redactor),
                _redacted([one.excerpt for one in candidates], terms.redactor),
                [Entry(project, model, document.name, "current"), *entries],
                frozenset(file for one in candidates for file in one.files),
            )
        return draft

    def gap(self, document: Document, window: Window, terms: Terms, *, one_line: bool) -> Gap:
        """Its files are on record by the time that it is returned."""
        draft, own = self.draft(document, window, terms), document.files(Links())
        entries, excerpts = draft.entries, draft.excerpts
        if banned := self._workspaces.objections(draft.files.union(own), terms):
            sources = [own, *(one.files for one in draft.candidates)]
            reasons = [next(filter(None, map(banned.get, files)), "") for files in sources]
            entries = [replace(entry, refused=reason) for entry, reason in zip(entries, reasons, strict=True)]
            excerpts = tuple(one for one, reason in zip(excerpts, reasons[1:], strict=True) if not reason)
        if reason := entries[0].refused:
            self._log.add(entries[:1])
            raise WithheldError(f"{document.name} is not sent to the model. {reason}")
        if not draft.halves:
            raise WithheldError("Nothing is sent while the cursor is inside a secret.")
        self._log.add(entries)
        tokens = _TOKENS_OF_A_LINE if one_line else _TOKENS_OF_A_BLOCK
        return Gap(well_formed(document.name), *draft.halves, excerpts, tokens, one_line)


def _around_the_cursor(document: Document, window: Window, redactor: Redactor) -> tuple[str, str] | None:
    def clean(text: str) -> str:
        return without_keys(redactor.redact(text), document)

    prefix, suffix = window.prefix, window.rest + window.below
    if (whole := clean(prefix + suffix)) != prefix + suffix:
        prefix, suffix = clean(prefix), clean(suffix)
    if prefix + suffix != whole:  # neither half would be known for a secret
        return None
    return well_formed(prefix), well_formed(suffix)


def _redacted(excerpts: list[Excerpt], redactor: Redactor) -> tuple[Excerpt, ...]:
    if redactor.redact(whole := "\n".join([one.text for one in excerpts])) == whole:  # one pass is quicker than many
        return tuple(excerpts)
    return tuple(Excerpt(one.path, redactor.redact(one.text)) for one in excerpts)
