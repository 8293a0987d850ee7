"""Stored files, in the form that requests carry."""

from base64 import b64encode
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import NamedTuple

from treadle.core.media import Kind
from treadle.core.messages import Attachment
from treadle.core.text import escape_note_tags
from treadle.store.log import attached_file

_NOUNS: dict[Kind, str] = {"image": "A picture", "pdf": "A PDF", "audio": "A recording", "video": "A video"}


class File(NamedTuple):
    kind: Kind
    media_type: str
    name: str
    base64: str

    @property
    def filename(self) -> str:
        """OpenAI goes by its ending."""
        return self.name if self.name.endswith(".pdf") else f"{self.name or 'document'}.pdf"

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


def files_or_words(attachments: Iterable[Attachment], takes: Container[Kind]) -> list[File | str]:
    """An attachment that is gone, or that the model cannot take, becomes a text about it."""
    return [_file_or_words(attachment, takes) for attachment in attachments]


def _file_or_words(attachment: Attachment, takes: Container[Kind]) -> File | str:
    what = f"{_NOUNS[attachment.kind]} ({attachment.name})" if attachment.name else _NOUNS[attachment.kind]
    words = escape_note_tags(attachment.words)  # or a file could pass for a note
    if attachment.blob and attachment.kind not in takes:
        return words or f"[{what} is attached, which you cannot see or hear. Say so if it matters.]"
    with suppress(OSError):
        if attachment.blob:
            return File(
                attachment.kind,
                attachment.media_type,
                attachment.name,
                b64encode(attached_file(attachment).read_bytes()).decode(),
            )
    return words or f"[{what} was attached here, and is no longer shown.]"
