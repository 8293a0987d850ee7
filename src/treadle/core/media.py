"""Files that are not text, and that some models take: pictures, PDFs, audio and video."""

import re
from typing import Literal, cast

from msgspec import Struct

Kind = Literal["image", "pdf", "audio", "video"]

PICTURE_TOKENS = 1_500
# Each request repeats every attachment. As base64 this stays under the smallest limit, Gemini's 20 MB.
ROOM_IN_A_REQUEST = 14_000_000
MOST_IN_A_REQUEST = 40

# Each has a byte that text does not, or is too odd for text to start with.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,26}[\x00-\x08]",
    "image/webp": rb"RIFF....WEBP",
    "image/bmp": rb"BM....\0\0\0\0..\0\0[\x0c-\x7c]\0\0\0",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/avif": rb"\0\0..ftypavi[fs]",
    "image/heic": rb"\0\0..ftyp(hei[cx]|m[is]f1)",
    "application/pdf": rb"(\xef\xbb\xbf)?\s*%PDF-\d",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]\0|\xff[\xfa\xfb\xf2\xf3\xe2\xe3]",
    "audio/flac": rb"fLaC[\0\x80]",
    "audio/ogg": rb"OggS\0",
    "audio/m4a": rb"\0\0..ftypM4A ",
    "video/quicktime": rb"\0\0..ftypqt  ",
    "video/mp4": rb"\0\0..ftyp",
    "video/webm": rb"\x1aE\xdf\xa3",
    "video/avi": rb"RIFF....AVI ",
}


class Media(Struct, frozen=True):
    """A picture, PDF, recording or video, fit to be sent. Once it is stored, it is an `Attachment`."""

    data: bytes
    media_type: str
    name: str = ""
    words: str = ""
    tokens: int = PICTURE_TOKENS


def media_type_of(start: bytes) -> str:
    """From a file's first bytes; empty if it is not media. Names lie, and a provider refuses a type that is wrong."""
    start = start[:64]
    if start.isascii() and b"\0" not in start and b"%PDF" not in start:  # most files, which need no pattern compiled
        return ""
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), "")


def kind_of(media_type: str) -> Kind:
    family = media_type.partition("/")[0]
    return "pdf" if family == "application" else cast(Kind, family)
