"""Bytes in any encoding. What is taken for text must be written back as it was."""

import codecs
import io
from contextlib import suppress

from fuzz import text_of
from treadle.core.encoding import decode, detect, read_text
from treadle.core.errors import TreadleError

SEEDS = [
    *("a = '你好，世界'\r\n".encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gbk", "big5")),
    "こんにちは".encode("cp932"),
    "# coding: cp1251\nПривет".encode("cp1251"),
    "café “a”".encode("cp1252"),
]
_CODECS = ("idna", "punycode", "unicode_escape", "raw_unicode_escape", "hex", "rot13", "u16", "u7", "hz", "undefined")
WORDS = [codecs.BOM_UTF8, codecs.BOM_UTF16_BE, b"\0\xd8", b"\xff", *(f"coding: {name}\n" for name in _CODECS)]
FINDS = []


def check(data):
    decode(data).encode()
    detect(data, partial=True)
    with suppress(TreadleError):
        assert "\r" not in read_text(io.BytesIO(data))
    if encoding := detect(data):
        with suppress(UnicodeDecodeError):  # a file may be cut inside a character of UTF-16 or UTF-32
            assert encoding.encode(encoding.decode(data)) == data
    text = text_of(data).lstrip("\0")
    assert all(decode(text.encode(name)) == text for name in ("utf-8-sig", "utf-16", "utf-32"))
