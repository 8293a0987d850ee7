"""Reads a prompt's blocks: what was typed, pictures, and the files and selections that come with it."""

import base64
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from acp import schema
from msgspec import Struct, field

from treadle.core.buffers import plain
from treadle.core.commands import command_typed
from treadle.core.encoding import decode
from treadle.core.errors import TreadleError
from treadle.core.text import escape_note_tags, fenced, mentions_in, one_line
from treadle.engine.inside import Inside
from treadle.engine.session import Session

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)

MOST_QUOTED = 200_000  # characters, in one prompt

_URI = r"(?s)(?:(?P<scheme>[A-Za-z][\w+.-]*):(?://[^/?#]*)?)?(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?(?:#(?P<part>.*))?"
_LINES = r"L?(\d{1,9})(?:[:-]L?(\d{1,9}))?"


class Message(Struct):
    typed: str = ""
    inline: str = ""  # the same, with the name of each file where it was put
    quotes: str = ""
    command: str = ""
    pictures: list[bytes] = field(default_factory=list)
    mentions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self.inline + self.quotes


class Place(NamedTuple):
    path: str  # empty unless it is a file
    lines: str  # such as ":3-5"
    readings: tuple[str, ...]  # every path that the URI could mean


def place_of(uri: str) -> Place:
    """Not every editor escapes a path, and some put it in a scheme of their own."""
    parts = re.fullmatch(_URI, uri)
    assert parts
    raw = uri[parts.start("path") :]
    is_file = (parts["scheme"] or "file").lower() == "file"
    names = [unquote(parts["path"], errors="surrogateescape"), parts["path"], raw.rpartition("#")[0], raw]
    paths = [name for name in names if name and "\0" not in name]
    in_query = [value for _, value in parse_qsl(parts["query"] or "") if value.startswith("/") and "\0" not in value]
    path = next(filter(os.path.lexists, paths), paths[0]) if is_file and paths else ""
    numbers = re.fullmatch(_LINES, uri.rpartition("#")[2]) if "#" in uri and path != raw else None
    lines = f":{numbers[1]}-{numbers[2] or numbers[1]}" if numbers else ""
    is_web = (parts["scheme"] or "").lower() in ("http", "https")
    return Place(path, lines, () if is_web else (*paths, *in_query))


def read_message(blocks: Sequence[Block], session: Session, root: Path) -> Message:
    reader = _Reader(session, root)
    for block in blocks:
        reader.take(block)
    message = reader.message
    message.command, _ = command_typed(message.typed)
    # It runs unasked, so it must be what was typed. Some editors send a file as one more block of text.
    if message.command == "!" and sum(isinstance(one, schema.TextContentBlock) for one in blocks) > 1:
        message.command = ""
    if message.pictures and not message.text.strip():
        message.inline = "[Image]"
    return message


class _Reader:
    def __init__(self, session: Session, root: Path) -> None:
        self.message = Message()
        self._session, self._root = session, root
        self._room = MOST_QUOTED
        self._follows_text = False

    def take(self, block: Block) -> None:
        match block:
            case schema.TextContentBlock(text=text):
                text = "\n" * self._follows_text + text
                self.message.typed += text
                self.message.inline += text
                self.message.mentions += mentions_in(text)
            case schema.ImageContentBlock() if self._is_allowed(block.uri or ""):
                self.message.pictures.append(_decoded(block.data))
            case schema.ResourceContentBlock() if self._is_allowed(block.uri):
                self._link(block.uri, block.name)
            case schema.EmbeddedResourceContentBlock(resource=resource) if self._is_allowed(resource.uri):
                self._embed(resource)
            case schema.AudioContentBlock():
                raise TreadleError("A recording cannot be pasted. Save it, and name the file after an @.")
        self._follows_text = isinstance(block, schema.TextContentBlock)

    def _is_allowed(self, uri: str) -> bool:
        banned = (path for path in place_of(uri).readings if not Inside(self._session).may_read(str(self._root / path)))
        if path := next(banned, ""):
            self._name(f"[{self._short(path)} is left out, as a rule bans it]")
            self.message.warnings.append(f"A rule keeps {self._short(path)} from the model, so it was left out.")
        return not path

    def _link(self, uri: str, name: str) -> None:
        """A file is a mention, and so passes the gate."""
        if not (place := place_of(uri)).path:
            return self._name(f"[{name}]({uri})")
        self.message.mentions.append(self._short(place.path) + place.lines)
        return self._name(f"@{self.message.mentions[-1]}")

    def _embed(self, resource: schema.TextResourceContents | schema.BlobResourceContents) -> None:
        place = place_of(resource.uri)
        name = self._short(place.path) + place.lines if place.path else one_line(resource.uri, 300)
        if isinstance(resource, schema.TextResourceContents):
            is_saved = place.path and not place.lines and _holds(self._root / place.path, resource.text)
            self._link(resource.uri, name) if is_saved else self._quote(name, resource.text)
        elif place.path and os.path.isfile(self._root / place.path):
            self._link(resource.uri, name)
        elif (resource.mime_type or "").startswith("image/"):
            self.message.pictures.append(_decoded(resource.blob))
        else:
            self.message.warnings.append(f"{name} is neither text, a picture nor a saved file, so it was left out.")

    def _quote(self, name: str, text: str) -> None:
        """A selection, or what is not saved as it is. Its @ names mention nothing, since nobody typed them here."""
        kept, self._room = text[: self._room], max(self._room - len(text), 0)
        self._name(f"@{name}")
        self.message.quotes += f"\n\n{name}, from the editor:\n{fenced(escape_note_tags(kept))}"
        if kept != text:
            self.message.quotes += f"\n[Cut: the whole is {len(text):,} characters.]"
            self.message.warnings.append(f"{name} was cut, as a prompt can quote {MOST_QUOTED:,} characters.")

    def _name(self, name: str) -> None:
        self.message.inline += f" {name}" if self.message.inline[-1:].strip() else name

    def _short(self, path: str) -> str:
        return path.removeprefix(f"{self._root}/")


def _holds(path: Path, text: str) -> bool:
    with suppress(OSError):
        return (
            path.is_file()
            and path.stat().st_size <= 4 * len(text) + 8
            and plain(decode(path.read_bytes())) == plain(text)
        )
    return False


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise TreadleError("The picture is damaged.") from None
