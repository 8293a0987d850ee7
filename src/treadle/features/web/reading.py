"""From a download to its text, which is kept for a while so that later pages need no second download."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from itertools import islice

from msgspec import Struct

from treadle.core import documents
from treadle.core.addresses import Address
from treadle.core.errors import ToolError, TreadleError
from treadle.core.text import one_line
from treadle.core.web import Download

KEPT_SECONDS = 900
MOST_TAGS = 200_000

_KEPT_CHARACTERS = 30_000_000
_MOST_HTML_BYTES = 8_000_000
_ADVICE = {
    **dict.fromkeys((401, 403, 407, 451), "It needs a login, or turns programs away. Try another source."),
    **dict.fromkeys((404, 410), "Check the address, or search for the page."),
}


class Document(Struct, frozen=True):
    url: str
    text: str
    cut: str = ""  # why it is not whole


class DocumentCache:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[float, Document]] = {}  # oldest first

    def take(self, address: Address) -> Document | None:
        since, document = self._kept.get(f"{address.login} {address}", (0, None))
        return document if time.monotonic() - since < KEPT_SECONDS else None

    def put(self, address: Address, document: Document) -> None:
        key = f"{address.login} {address}"
        now = time.monotonic()
        room = _KEPT_CHARACTERS - len(document.text)
        self._kept.pop(key, None)
        for other, (since, kept) in reversed(list(self._kept.items())):
            room -= len(kept.text)
            if room < 0 or now - since >= KEPT_SECONDS:
                del self._kept[other]
        self._kept[key] = now, document


async def read(download: Download, redact: Callable[[str], str]) -> Document:
    """Redacted as a whole, since a secret could lie across two pages."""

    def work() -> Document:
        if not 200 <= download.status < 300:
            raise ToolError(_complaint(download))
        text, cut = _text(download)
        return Document(download.url, redact(text), cut)

    return await documents.in_background(work)


def _text(download: Download) -> tuple[str, str]:
    """The download's text, and why it is not whole, if it is not."""
    body, cut = download.body, download.cut
    match download.form:
        case "html":
            last_tag = next(islice(re.finditer(b"<", body), MOST_TAGS, None), None)
            if (end := min(last_tag.start() if last_tag else len(body), _MOST_HTML_BYTES)) < len(body):
                body, cut = body[:end], cut or "It has too much markup to convert."
            text = documents.markdown_of_html(body, charset=download.charset, base_url=download.url)
            if len(text) < 200 and len(body) > 20 * len(text) and re.search(rb"(?i)<script[^>]{1,200}src", body):
                text += "\n\n[Scripts may draw the rest, and they are not run. Look for a raw file or an API.]"
            return text.strip(), cut
        case "pdf":
            if cut:
                raise ToolError(f"The PDF cannot be read in part. {cut}")
            if not any(pages := documents.pdf_pages(body)):
                raise ToolError("The PDF holds no text, so it is probably a scan. Try another source.")
            return "\n\n".join(f"## PDF page {number}\n\n{text}" for number, text in enumerate(pages, 1)), ""
        case "text":
            return documents.text_of(body, charset=download.charset).replace("\r\n", "\n"), cut
    kind = download.media_type or "no type given"
    raise ToolError(f"It is not text or a PDF ({kind}). If the task needs the file, download it with a command.")


def _complaint(download: Download) -> str:
    status, phrase, said = download.status, "", ""
    with suppress(ValueError):
        phrase = f" {HTTPStatus(status).phrase}"
    with suppress(TreadleError):
        said = one_line(_text(download)[0], 500)
    advice = _ADVICE.get(
        status, "Try again later, or try another source." if status in (408, 429) or status > 499 else ""
    )
    lines = [f"The server answered {status}{phrase}. {advice}".strip(), f"Address: {download.url}"]
    if wait := download.headers.get("retry-after"):
        lines.append(f"Retry-After: {one_line(wait)}")
    if said:
        lines.append(f"It said: {said}")
    return "\n".join(lines)
