"""Chooses the recent edits and the definitions that fit in the prompt."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from treadle.app.completing.document import Document
from treadle.app.completing.edits import Edit
from treadle.app.completing.links import Links
from treadle.app.completing.window import Window, lines_within, size_of
from treadle.core.effects import ReadPath
from treadle.core.gaps import Excerpt
from treadle.core.retrieval import Hit
from treadle.core.secrets import REDACTED
from treadle.core.text import well_formed

_EDITS_SHARE, _DEFINITIONS_SHARE = 0.1, 0.2
_LINES_OF_A_DEFINITION = 12
_EDIT_HEADING = "@@ recent edit @@\n"


class Candidate(NamedTuple):
    """An excerpt that has been neither checked against the bans nor redacted."""

    part: Literal["edit", "definition"]
    files: list[ReadPath]  # that its text may have come from
    excerpt: Excerpt


class Chooser:
    """The choice is the same for most keystrokes, so it is made again only when its grounds change."""

    def __init__(self) -> None:
        self._grounds: object = None
        self._chosen: list[Candidate] = []

    def choose(self, document: Document, window: Window, edits: Sequence[Edit[Document]], room: int) -> list[Candidate]:
        """The most telling one last."""
        hits = list(document.definitions.newest_first())
        grounds = (document, document.root, window.start, window.cursor.line, edits, hits, room)
        if grounds != self._grounds:
            links = Links()
            chosen = [*_edits(document, edits, room, links), *_definitions(document, window, hits, room, links)]
            self._grounds, self._chosen = grounds, chosen[::-1]
        return self._chosen


def without_keys(text: str, document: Document) -> str:
    """The line that marks a private key may lie outside the text, and then the redactor would not know it."""
    return re.sub(r"[A-Za-z0-9+/]{40,}=*", REDACTED, text) if document.buffer.has_held_a_key else text


def _edits(document: Document, edits: Sequence[Edit[Document]], room: int, links: Links) -> Iterator[Candidate]:
    """Only this project's, since another may not trust the same model. Text with no file may have become `.env`."""
    room = int(room * _EDITS_SHARE)
    for edit in edits:
        owner, overhead = edit.owner, size_of(edit.owner.name + _EDIT_HEADING)
        is_shared = owner is document or (owner.root == document.root and os.path.exists(owner.path))
        if is_shared and (text := "".join(lines_within(edit.lines, room - overhead))):
            room -= overhead + size_of(text)
            text = _EDIT_HEADING + without_keys(text, owner)
            yield Candidate("edit", owner.files(links), Excerpt(well_formed(owner.name), well_formed(text)))


def _definitions(document: Document, window: Window, hits: list[Hit], room: int, links: Links) -> Iterator[Candidate]:
    room = int(room * _DEFINITIONS_SHARE)
    for hit in hits:
        lines = [f"{line}\n" for line in hit.text.split("\n", _LINES_OF_A_DEFINITION)[:_LINES_OF_A_DEFINITION]]
        is_in_sight = hit.path == document.name and lines[0].rstrip() in window.prefix + window.rest + window.below
        path, text = os.path.join(document.root, hit.path), "".join(lines_within(lines, room - size_of(hit.path)))
        if text and not is_in_sight and os.path.exists(path):  # or it may have moved to a banned place
            room -= size_of(hit.path + text)
            file = links.file_at(path)
            yield Candidate("definition", [file], Excerpt(well_formed(hit.path), well_formed(text)))
