"""Reads the files that are not text: pictures, PDFs, audio and video."""

from collections.abc import Iterator
from contextlib import suppress
from io import SEEK_END, BytesIO
from typing import TYPE_CHECKING, BinaryIO

from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.documents import Deadline, opened_pdf, text_of_page
from treadle.core.errors import ToolError
from treadle.core.extras import has_modules, lacking
from treadle.core.media import PICTURE_TOKENS, ROOM_IN_A_REQUEST, Media, kind_of
from treadle.core.text import count
from treadle.core.tool import ToolOutput
from treadle.core.window import tokens_in

if TYPE_CHECKING:
    from pypdf import PageObject

LARGEST_FILE = 500_000_000
MOST_PAGES = 20
_SHARE_OF_WINDOW = 4  # the pages of one call take at most a quarter
_BYTES_A_TOKEN = 1_000  # of audio and video, very roughly


def read_media(file: BinaryIO, name: str, media_type: str, first: int, limit: int, context: Context) -> ToolOutput:
    """`first` and `limit` count the pages of a PDF."""
    kind = kind_of(media_type)
    size = file.seek(0, SEEK_END)
    file.seek(0)
    largest = LARGEST_FILE if kind in ("image", "pdf") else ROOM_IN_A_REQUEST
    if size > largest:
        raise ToolError(f"{name} is over {largest // 10**6} MB. Cut out or compress the part that you need.")
    if kind == "image":
        return _picture(file, name)
    if kind == "pdf" and "pdf" in context.takes and not has_modules("pypdf"):
        return _whole_document(file.read(ROOM_IN_A_REQUEST + 1), name, first, limit, context)
    if kind == "pdf":
        return _document(file, name, first, limit, context)
    summary = f"{media_type}, {count(size, 'byte')}"
    media = Media(file.read(), media_type, name, tokens=size // _BYTES_A_TOKEN + 1)
    return ToolOutput(f"[{name}: {summary}.]", display=Summary(summary), media=(media,))


def _picture(file: BinaryIO, name: str) -> ToolOutput:
    from treadle.core.pictures import fitted

    picture = fitted(file)
    original, shown = (f"{width}x{height}" for width, height in (picture.original, picture.shown))
    text = f"{name}: a picture of {original} pixels."
    if shown != original:
        text += f" It is scaled to {shown}; for detail, crop it and read that."
    if picture.has_more_frames:
        text += " Only its first frame is shown."
    summary = Summary(original if shown == original else f"{original} → {shown}")
    return ToolOutput(f"[{text}]", display=summary, media=(Media(picture.data, picture.media_type, name),))


def _whole_document(data: bytes, name: str, first: int, limit: int, context: Context) -> ToolOutput:
    """Without pypdf, a PDF can only be sent as it is."""
    from treadle.features.files.whole_pdf import glance

    pdf = glance(data) if len(data) <= ROOM_IN_A_REQUEST else None
    if pdf is None:
        raise ToolError(lacking("media", "A PDF that is large, encrypted or flawed"))
    tokens = 2 * PICTURE_TOKENS * pdf.pages  # as much again for its text
    is_long = pdf.pages > MOST_PAGES or (pdf.pages > 1 and tokens > context.window.size // _SHARE_OF_WINDOW)
    if is_long or first > 1 or 0 < limit < pdf.pages or -pdf.pages < first < 0:
        raise ToolError(lacking("media", f"Reading a part of a PDF of {count(pdf.pages, 'page')}"))
    if any(context.redact(text) != text for text in pdf.readings):
        raise ToolError(lacking("media", "Taking a secret out of a PDF"))
    media = Media(data, "application/pdf", name, tokens=tokens)
    pages = count(pdf.pages, "page")
    return ToolOutput(f"[{name}: {pages}.]", display=Summary(pages), media=(media,))


def _document(file: BinaryIO, name: str, first: int, limit: int, context: Context) -> ToolOutput:
    """The pages themselves for a model that takes them, and otherwise their text."""
    takes_pdfs = "pdf" in context.takes
    with opened_pdf(file) as reader:
        total = len(reader.pages)
        first = max(total + first + 1 if first < 0 else first, 1)
        if first > total:
            return ToolOutput(f"[There is no page {first}: the PDF has {count(total, 'page')}.]")
        wanted = list(reader.pages[first - 1 : first - 1 + min(limit or MOST_PAGES, MOST_PAGES)])
        texts = list(_texts(wanted, context))
        pages = wanted[: len(texts)]
        last = first + len(pages) - 1
        words = "\n\n".join(f"[Page {number}]\n{text or '[No text.]'}" for number, text in enumerate(texts, first))
        media: tuple[Media, ...] = ()
        if "image" in context.takes and not takes_pdfs:
            media = tuple(_scans(pages, texts, name, first))
        # A secret cannot be taken out of the file itself.
        elif (takes_pdfs or not any(texts)) and context.redact(words) == words and (data := _copy_of(pages)):
            title = name if len(pages) == total else f"{name}, pages {first}-{last}"
            tokens = tokens_in(words) + (PICTURE_TOKENS * len(pages) if takes_pdfs else 0)
            fallback = words[: context.output_limit] if any(texts) else ""
            media = (Media(data, "application/pdf", title, fallback, tokens),)
    more = f" For more, Read with offset={last + 1}." if last < total else ""
    notice = f"[{name}: pages {first}-{last} of {total}.{more}]"
    text = notice if takes_pdfs and media else f"{words}\n\n{notice}"
    return ToolOutput(text, display=Summary(f"{len(pages):,} of {count(total, 'page')}"), media=media)


def _texts(pages: "list[PageObject]", context: Context) -> Iterator[str]:
    """The text of as many pages as there is room for, and of one at least."""
    deadline = Deadline()
    characters = context.output_limit - 600
    tokens = context.window.size // _SHARE_OF_WINDOW
    for position, page in enumerate(pages):
        text = text_of_page(page, deadline)
        characters -= len(text) + 15
        tokens -= tokens_in(text)
        if "pdf" in context.takes or not text:  # the page goes as a picture too
            tokens -= PICTURE_TOKENS
        if position and min(characters, tokens) < 0:
            return
        yield text


def _copy_of(pages: "list[PageObject]") -> bytes:
    """Written afresh, since providers refuse a file that is encrypted or flawed. Empty if it is too large."""
    from pypdf import PdfWriter

    writer = PdfWriter()
    for page in pages:
        writer.add_page(page, excluded_keys=["/B"])
    writer.write(copy := BytesIO())
    return copy.getvalue() if copy.tell() <= ROOM_IN_A_REQUEST else b""


def _scans(pages: "list[PageObject]", texts: list[str], name: str, first: int) -> Iterator[Media]:
    """The largest picture on each page that has no text."""
    from treadle.core.pictures import fitted

    for number, (page, text) in enumerate(zip(pages, texts, strict=True), first):
        with suppress(Exception):  # there is none, or it is packed in a way that cannot be read
            if not text:
                picture = fitted(max((image.data or b"" for image in page.images), key=len))
                yield Media(picture.data, picture.media_type, f"{name}, page {number}")
