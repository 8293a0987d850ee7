"""Puts together what the model is sent. No text leaves but through here."""

from treadle.app.completing.document import Document
from treadle.app.completing.edits import RecentEdits
from treadle.app.completing.excerpts import Chooser, without_keys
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


class Composer:
    def __init__(self, workspaces: Workspaces) -> None:
        self.edits = RecentEdits[Document]()
        self._workspaces, self._chooser, self._log = workspaces, Chooser(), CompletionLog()

    def gap(self, document: Document, window: Window, terms: Terms, *, one_line: bool) -> Gap:
        """Its files are on record by the time that it is returned."""
        edits = self.edits.newest_first(document, window.cursor.line)
        candidates, own = self._chooser.choose(document, window, edits, terms.room), document.files(Links())
        banned = self._workspaces.objections({*own, *(file for one in candidates for file in one.files)}, terms)

        def objection(files: list[ReadPath]) -> str:
            return next(filter(None, map(banned.get, files)), "") if banned else ""

        project, model = document.root, terms.filler.name
        current = Entry(project, model, document.name, "current", objection(own))
        if current.refused:
            self._log.add([current])
            raise WithheldError(f"{document.name} is not sent to the model. {current.refused}")
        prefix, suffix = _around_the_cursor(document, window, terms.redactor)
        entries = [Entry(project, model, one.excerpt.path, one.part, objection(one.files)) for one in candidates]
        self._log.add([current, *entries])
        allowed = [one.excerpt for one, entry in zip(candidates, entries, strict=True) if not entry.refused]
        tokens = _TOKENS_OF_A_LINE if one_line else _TOKENS_OF_A_BLOCK
        return Gap(well_formed(document.name), prefix, suffix, _redacted(allowed, terms.redactor), tokens, one_line)


def _around_the_cursor(document: Document, window: Window, redactor: Redactor) -> tuple[str, str]:
    def clean(text: str) -> str:
        return without_keys(redactor.redact(text), document)

    prefix, suffix = window.prefix, window.rest + window.below
    if (whole := clean(prefix + suffix)) != prefix + suffix:
        prefix, suffix = clean(prefix), clean(suffix)
    if prefix + suffix != whole:  # neither half would be known for a secret
        raise WithheldError("Nothing is sent while the cursor is inside a secret.")
    return well_formed(prefix), well_formed(suffix)


def _redacted(excerpts: list[Excerpt], redactor: Redactor) -> tuple[Excerpt, ...]:
    if redactor.redact(whole := "\n".join([one.text for one in excerpts])) == whole:  # one pass is quicker than many
        return tuple(excerpts)
    return tuple(Excerpt(one.path, redactor.redact(one.text)) for one in excerpts)
