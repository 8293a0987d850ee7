"""The parts of an editor's messages that matter here."""

from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct

from treadle.app.completing.links import absolute

Id = int | str
_Count = Annotated[int, Meta(ge=0, le=2**32)]

INVOKED = 1  # a trigger kind: by the user's own command, and not by typing


class Message(Struct):
    method: str | None = None  # None in a response
    id: Id | None = None
    params: Any = None


class Folder(Struct):
    uri: str


class _General(Struct, rename="camel"):
    position_encodings: list[str] | None = None


class _Capabilities(Struct, rename="camel"):
    general: _General | None = None
    text_document: dict[str, Any] | None = None


class Initialize(Struct, rename="camel"):
    capabilities: _Capabilities
    root_uri: str | None = None
    workspace_folders: list[Folder] | None = None

    @property
    def encodings(self) -> list[str]:
        return (self.capabilities.general and self.capabilities.general.position_encodings) or []

    @property
    def shows_inline(self) -> bool:
        return (self.capabilities.text_document or {}).get("inlineCompletion") is not None


class _FolderChanges(Struct):
    added: list[Folder] = []
    removed: list[Folder] = []


class FoldersChanged(Struct):
    event: _FolderChanges


class Position(Struct):
    line: _Count
    character: _Count


class Range(Struct):
    start: Position
    end: Position


class _TextDocument(Struct):
    uri: str
    text: str = ""


class AboutDocument(Struct, rename="camel"):
    text_document: _TextDocument


class ContentChange(Struct):
    text: str
    range: Range | None = None  # None for the whole document


class Changed(AboutDocument, rename="camel"):
    content_changes: list[ContentChange]


class _Trigger(Struct, rename="camel"):
    trigger_kind: int = 0


class AtPosition(AboutDocument):
    position: Position
    context: _Trigger | None = None


class Cancel(Struct):
    id: Id


def path_of(uri: str) -> str | None:
    """Empty for a buffer with no file. None for any other scheme, such as `git:`, whose text no rule could guard."""
    if uri.startswith("file:"):  # not every editor escapes these, and the rules must see the whole name
        uri = uri.replace("?", "%3F").replace("#", "%23")
    parts = urlsplit(uri)
    path = unquote(parts.path, errors="surrogateescape")
    if parts.scheme not in ("file", "untitled", "vscode-notebook-cell") or "\0" in path:
        return None
    if parts.scheme == "file" and parts.netloc not in ("", "localhost"):
        return None
    return absolute(path) if path.startswith("/") else ""
