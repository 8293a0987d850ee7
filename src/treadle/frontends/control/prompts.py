"""A user's message, from Anthropic's content blocks."""

import base64
from typing import Any

from msgspec import Struct

from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.text import mentions_in

_ONLY_PICTURES = "See the attached picture."


class Prompt(Struct, frozen=True):
    text: str = ""
    pictures: tuple[bytes, ...] = ()
    typed: str = ""  # the part that may be a command, or mention a file
    uuid: str = ""  # if the program gave it one
    content: Any = ""  # as it came
    fault: str = ""  # why it cannot be used, which is answered in its turn

    @property
    def mentions(self) -> tuple[str, ...]:
        return mentions_in(self.typed)

    @property
    def may_steer(self) -> bool:
        return not (self.fault or self.typed.startswith("/"))


def prompt_in(line: Json | TreadleError) -> Prompt:
    if isinstance(line, TreadleError):
        return Prompt(fault=str(line))
    uuid = given if isinstance(given := line.get("uuid"), str) else ""
    match line:
        case {"type": "user", "shouldQuery": False}:
            return Prompt(uuid=uuid, fault="Treadle does not support `shouldQuery`.")
        case {"type": "user", "message": {"content": str() | list() as content}}:
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            try:
                text, typed, pictures = _parts(blocks)
            except TreadleError as error:
                return Prompt(uuid=uuid, fault=str(error))
            return Prompt(text, pictures, "" if line.get("client_composed") else typed, uuid, content)
        case {"type": "user"}:
            return Prompt(uuid=uuid, fault="A user's message needs `message.content`: a text, or a list of blocks.")
    return Prompt(fault=f"Treadle does not support input of the type {line.get('type')!r}.")


def _parts(blocks: list[Any]) -> tuple[str, str, tuple[bytes, ...]]:
    """All of the text, the text without the documents, and the pictures."""
    texts = []
    documents = []
    pictures = []
    for block in blocks:
        match block:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"type": "document", "source": {"type": "text", "data": str(text)}}:
                documents.append(f"<document>\n{text}\n</document>")
            case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
                try:
                    pictures.append(base64.b64decode(data))
                except ValueError:
                    raise TreadleError("A picture's data is not base64.") from None
            case _:
                kind = block.get("type") if isinstance(block, dict) else type(block).__name__
                advice = "Send text, pictures in base64 and plain text documents, or name a file as @PATH."
                raise TreadleError(f"Treadle does not support this {kind} block. {advice}")
    text = "\n\n".join([*texts, *documents])
    if pictures and not text.strip():
        text = _ONLY_PICTURES
    return text, "\n\n".join(texts), tuple(pictures)
