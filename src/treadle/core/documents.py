"""The text of web pages and PDFs. The libraries that read them are imported when they are needed."""

import codecs
import io
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from treadle.core import encoding, threads
from treadle.core.errors import TreadleError, describe
from treadle.core.extras import require_extra
from treadle.core.text import one_line, well_formed, with_lf

if TYPE_CHECKING:
    from pypdf import PageObject, PdfReader

CONVERSION_SECONDS = 60

T = TypeVar("T")

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)

_DECLARATION = rb"""(?i)(?:<meta[^>]{0,200}charset|<\?xml[^>]{0,60}encoding)\s{0,9}=\s{0,9}["']?([-\w]{1,30})"""
# Pages that name a standard use its superset, and browsers read them so.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "big5": "cp950", "shift_jis": "cp932", "euc_kr": "cp949"}
_SUPERSETS |= {"iso8859-9": "cp1254", "iso8859-11": "cp874", "tis-620": "cp874"}
# The web's names that Python lacks, without any "x-".
_ALIASES = {"windows-31j": "cp932", "windows-874": "cp874", "windows-949": "cp949", "cn-big5": "big5"}
_ALIASES |= {"iso-8859-8-i": "iso8859-8", "iso-8859-6-i": "iso8859-6", "koi8": "koi8-r", "koi8-ru": "koi8-u"}
_SERVERS_DEFAULTS = ("ascii", "iso8859-1")  # which say nothing about the page


def text_of(data: bytes, *, charset: str = "") -> str:
    """A byte order mark wins, then valid UTF-8, then a declared charset that fits, then a guess."""
    found = encoding.detect(data, partial=True) or encoding.Encoding()
    if not (found.bom or found.name.startswith("utf-16") or (found.name == "utf-8" and not data.isascii())):
        if charset.lower() in ("utf-16le", "utf-16be") and found.name != "utf-8":  # Chinese has no zeros to tell by
            return data.decode(charset, "replace")
        declared = re.search(_DECLARATION, data[:8192])
        for label in (charset, declared[1].decode() if declared else ""):
            if (text := _as_declared(data, label.lower().removeprefix("x-"))) is not None:
                return well_formed(text)
        # Without the declarations, which have just been found wanting.
        found = encoding.detect(re.sub(rb"(?i)coding|charset", b"", data), partial=True) or found
    return data[len(found.bom) :].decode(_SUPERSETS.get(found.name, found.name), "replace")


def markdown_of_html(data: bytes, *, charset: str = "", base_url: str = "") -> str:
    """The main content under its title. Links are made absolute if there is a `base_url`."""
    from treadle.core.html_pages import markdown_of

    text = with_lf(text_of(data, charset=charset))
    return markdown_of(text, base_url, Deadline())


def pdf_pages(data: bytes) -> list[str]:
    deadline = Deadline()
    with opened_pdf(io.BytesIO(data)) as reader:
        return [text_of_page(page, deadline) for page in reader.pages]


def text_of_page(page: "PageObject", deadline: "Deadline") -> str:
    """Empty for a scan."""
    deadline.check()
    return well_formed(page.extract_text(visitor_operand_before=deadline.check)).strip()


@contextmanager
def opened_pdf(file: BinaryIO) -> "Iterator[PdfReader]":
    """Pages are parsed as they are used, so a fault in one shows up inside the block."""
    require_extra("media", "Reading a PDF's text", "pypdf")
    import logging

    from pypdf import PdfReader
    from pypdf.errors import DependencyError

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it reports each flaw that it works around
    try:
        reader = PdfReader(file)
        if reader.is_encrypted and not reader.decrypt(""):
            raise TreadleError("The PDF is encrypted, and needs a password.")
        yield reader
    except TreadleError:
        raise
    except DependencyError as error:
        raise TreadleError(f"The PDF is encrypted or packed in a way that needs another package: {error}") from None
    except Exception as error:  # a damaged file can raise anything
        raise TreadleError(f"The PDF is damaged ({one_line(describe(error))}).") from None


async def in_background(work: Callable[[], T]) -> T:
    """Run `work` in a thread. If this is cancelled, its conversions stop at their next `Deadline.check`."""
    abandoned = threading.Event()
    token = _abandoned.set(abandoned)
    try:
        result: T = await threads.call(work)
        return result
    finally:
        abandoned.set()
        _abandoned.reset(token)


class Deadline:
    """A thread cannot be stopped from outside, so a conversion has to look at the clock."""

    def __init__(self) -> None:
        self._end = time.monotonic() + CONVERSION_SECONDS
        self._abandoned = _abandoned.get()

    def check(self, *_: object) -> None:
        if time.monotonic() > self._end or (self._abandoned and self._abandoned.is_set()):
            raise TreadleError(f"The document is too complex to convert in {CONVERSION_SECONDS} s.")


def _as_declared(data: bytes, label: str) -> str | None:
    with suppress(LookupError, ValueError):
        name = codecs.lookup(_ALIASES.get(label, label)).name
        if name not in _SERVERS_DEFAULTS and not re.match("utf|punycode|idna|.*escape", name):
            text = data.decode(_SUPERSETS.get(name, name), "replace")
            beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
            return text if text.count("\ufffd") * 50 <= beyond_ascii else None
    return None
