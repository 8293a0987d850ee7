"""Stored files, in the form that requests carry."""

from base64 import b64encode
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import NamedTuple

from treadle.core.media import Kind
from treadle.core.messages import Attachment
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
    """One that is gone, or that the model cannot take, becomes words."""
    return [_file_or_words(one, takes) for one in attachments]


def _file_or_words(one: Attachment, takes: Container[Kind]) -> File | str:
    what = f"{_NOUNS[one.kind]} ({one.name})" if one.name else _NOUNS[one.kind]
    words = one.words.replace("-note>", "-note&gt;")  # or a file could pass for a note
    if one.blob and one.kind not in takes:
        return words or f"[{what} is attached, which you cannot see or hear. Say so if it matters.]"
    with suppress(OSError):
        if one.blob:
            return File(one.kind, one.media_type, one.name, b64encode(attached_file(one).read_bytes()).decode())
    return words or f"[{what} was attached here, and is no longer shown.]"
