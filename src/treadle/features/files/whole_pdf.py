"""Looks into a PDF without pypdf, just far enough to tell whether it can be sent as it is."""

import base64
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_MOST_UNPACKED = 5_000_000  # bytes, without pictures and fonts
_MOST_FONTS = 60
_MOST_CODES = 70_000  # of one font
_MOST_SPELT = 10_000_000  # bytes of text, times fonts

_BULK = re.compile(rb"/Subtype\s*/(Image|Type1C|CIDFontType0C|OpenType)\b|/Length1\b|/Type\s*/XRef\b")
_UNREADABLE = re.compile(rb"/(Encrypt|LZWDecode|ASCIIHexDecode|RunLengthDecode)\b")
_STRING_OR_SHOW = re.compile(rb"\(((?>\\.|[^\\)])*+)\)?|<([\s0-9A-Fa-f]*+)>|T[jJ]", re.S)
_HEX = rb"<([0-9A-Fa-f]{1,32})>\s*"


class Glance(NamedTuple):
    pages: int
    readings: list[str]  # to look for secrets in: its text as each font would spell it, mostly nonsense


def glance(pdf: bytes) -> Glance | None:
    """None if it is encrypted, damaged, or too much to look through."""
    if b"%%EOF" not in pdf[-2_000:]:
        return None
    try:
        parts = list(_parts(pdf))
        cmaps = [part for part in parts if b"begincmap" in part]
        alphabets = [_alphabet(cmap) for cmap in cmaps[: _MOST_FONTS + 1]]
    except (ValueError, OverflowError, zlib.error):
        return None
    pages = sum(len(re.findall(rb"/Type\s*/Page\b", part)) for part in parts)
    if not pages or len(alphabets) > _MOST_FONTS or any(map(_UNREADABLE.search, parts)):
        return None
    shown = [text for part in parts if b"BT" in part for text in _shown_strings(part)]
    if sum(map(len, shown)) * len(alphabets) > _MOST_SPELT:
        return None
    # Which font a string is in is not worked out. Each is tried, with one-byte and two-byte codes.
    narrow = [string.decode("latin-1") for string in shown]
    wide = [string.decode("utf-16-be", "replace") for string in shown]
    readings = [b"\n".join(parts).decode("latin-1")]
    for text in (joint.join(texts) for texts in (narrow, wide) for joint in ("", "\uffff")):
        readings += (text.translate(alphabet | {0xFFFF: "\n"}) for alphabet in ({}, *alphabets))
    return Glance(pages, readings)


def _parts(pdf: bytes) -> Iterator[bytes]:
    """What lies between its streams, and those streams unpacked."""
    room = _MOST_UNPACKED
    for piece in pdf.split(b"endstream"):
        before, *rest = re.split(rb"stream\r?\n", piece, maxsplit=1)
        head = before.rpartition(b" obj")[2]
        content = b"".join(rest)
        if _BULK.search(head):
            content = b""
        if content and b"/ASCII85Decode" in head:
            content = base64.a85decode(content.strip().removeprefix(b"<~").removesuffix(b"~>"))
        if content and b"/FlateDecode" in head:
            content = zlib.decompressobj().decompress(content, room + 1)
        room -= len(before) + len(content)
        if room < 0:
            raise ValueError("too large")
        yield from (before, content)


def _shown_strings(content: bytes) -> Iterator[bytes]:
    """The strings of each operator that shows text, which kerning may have cut into pieces."""
    pieces = []
    for token in _STRING_OR_SHOW.finditer(content):
        if token[1] is not None:
            pieces.append(re.sub(rb"(?s)\\([0-7]{1,3}|.)", _unescaped, token[1]))
        elif token[2] is not None:
            digits = b"".join(token[2].split()).decode()
            pieces.append(bytes.fromhex(digits + "0" * (len(digits) % 2)))
        else:
            yield b"".join(pieces)
            pieces.clear()
    yield b"".join(pieces)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if escape[1][0] in b"01234567":
        return bytes([int(escape[1], 8) & 255])
    return {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f", b"\n": b""}.get(escape[1], escape[1])


def _alphabet(cmap: bytes) -> dict[int, str]:
    """A font's own codes for its characters."""
    letters: dict[int, str] = {}
    room = _MOST_CODES
    for section in cmap.split(b"beginbf")[1:]:
        last = _HEX if section.startswith(b"range") else b"()"
        for entry in re.finditer(_HEX + last + rb"(?:<([0-9A-Fa-f]{1,32})>|\[([^][]*)\])", section):
            start, end = int(entry[1], 16), int(entry[2] or entry[1], 16)
            room -= abs(end - start) + 1
            if room < 0:
                raise ValueError("too large")
            listed = [int(one, 16) for one in re.findall(_HEX, entry[4] or b"")]
            first = int(entry[3] or b"0", 16)
            points = listed or range(first, first + end - start + 1)
            letters.update(enumerate(map(_spelt, points), start))
    return letters


def _spelt(point: int) -> str:
    return point.to_bytes(16).decode("utf-16-be", "replace").lstrip("\0")
