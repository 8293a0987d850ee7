"""Works out how a text file was saved, so that it can be read and written back byte for byte."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from msgspec import Struct

from treadle.core.errors import TreadleError

LARGEST_TEXT = 1_000_000

_BOMS = (  # UTF-32 first: its little-endian mark starts with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_DECLARATION = rb"(?:coding|charset)[:=]\s*[\"']?([-\w]+)"
# PowerShell's >> adds UTF-16 to a file in any encoding.
_BEFORE_UTF16 = rb"(?!\xff\xfe|\xfe\xff)[^\0]+\n(?=(?:\xff\xfe)?[^\0]\0[^\0]\0)"


class Encoding(Struct, frozen=True):
    name: str = "utf-8"
    bom: bytes = b""

    @property
    def _errors(self) -> str:
        # Stray bytes travel through the text as surrogates, and come out as they went in.
        return "surrogatepass" if self.name.startswith(("utf-16", "utf-32")) else "surrogateescape"

    def decode(self, data: bytes) -> str:
        return data[len(self.bom) :].decode(self.name, self._errors)

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.name, self._errors)


def detect(data: bytes, *, partial: bool = False) -> Encoding | None:
    """The encoding of `data`, or None if it is not text. `partial` data may end inside a character."""
    for bom, name in _BOMS:
        if data.startswith(bom):
            return Encoding(name, bom)
    if b"\0" in data[:8192]:
        return _unmarked_utf16(data[:8192])
    return Encoding(next(name for name in _candidates(data) if _fits(data, name, partial)))


def decode(data: bytes) -> str:
    """The best reading of `data`, for text that is never written back."""
    encoding = detect(data) or Encoding()
    return data[len(encoding.bom) :].decode(encoding.name, "replace")


def as_typed(data: bytes) -> str:
    """What a person wrote for Treadle, the same however it was saved. All such text is read through this."""
    encoding = detect(data) or _unmarked_chinese_utf16(data) or Encoding()
    text = data[len(encoding.bom) :].decode(encoding.name, "replace").lstrip("\ufeff")
    return re.sub(r"(?<!\r)\r++\n", "\n", text).replace("\r", "\n") if "\r" in text else text


def read_text(file: BinaryIO, largest: int = LARGEST_TEXT) -> str:
    """A file that a person wrote. Show it through `harmless`, which spells out what a reviewer would not see."""
    data = file.read(largest + 1)
    if len(data) > largest:
        raise TreadleError(f"It is over the limit of {largest // 10**6} MB.")
    text = as_typed(data)
    if b"\0" in data and (start := re.match(_BEFORE_UTF16, data)):
        line = start[0].count(b"\n") + 1
        raise TreadleError(f"Line {line} is in another encoding than those before it. Save the file as UTF-8.")
    if "\0" in text:
        raise TreadleError("It is not text.")
    return text


def _fits(data: bytes, name: str, partial: bool) -> bool:
    if name == "utf-8":
        # One damaged byte does not make a UTF-8 file something else.
        text = codecs.getincrementaldecoder(name)("surrogateescape").decode(data, final=not partial)
        stray = 0 if text.isascii() else len(text.encode(errors="replace")) - len(text.encode(errors="ignore"))
        return not stray or stray * 10 < len(text) - len(text.encode("ascii", "ignore"))
    try:
        return data.startswith(codecs.getincrementaldecoder(name)().decode(data, final=not partial).encode(name))
    except (ValueError, LookupError, TypeError, AssertionError):  # a file may declare any codec, text or not
        return False


def _candidates(data: bytes) -> Iterator[str]:
    yield "utf-8"
    if declared := re.search(_DECLARATION, data[:512]):
        name = declared[1].decode().lower()
        if not name.startswith("utf"):
            yield "gbk" if name == "gb2312" else name
    from treadle.core.legacy_encodings import likeliest_first

    for name in likeliest_first(data):
        yield name
        if name == "cp1252":
            yield "latin-1"  # it fits any bytes


def _unmarked_utf16(sample: bytes) -> Encoding | None:
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    name = "utf-16-le" if odd > even else "utf-16-be"
    if max(even, odd) < len(sample) / 8 or min(even, odd) > max(even, odd) / 10 or not _fits(sample, name, True):
        return None
    return None if re.search("[\0-\x08\x0e-\x1a]", sample.decode(name, "ignore")) else Encoding(name)


def _unmarked_chinese_utf16(data: bytes) -> Encoding | None:
    """Such text has too few zeros for `detect`, which must also tell text from a program or a picture."""
    for name in ("utf-16-le", "utf-16-be"):
        text = data[:8192].decode(name, "replace")
        rare = text.encode("gb2312", "replace").count(b"?") - text.count("?")
        if rare * 10 < len(text) and re.search("[ -~\n\r]", text) and not re.search("[\0-\x08\x0e-\x1a]", text):
            return Encoding(name)
    return None
