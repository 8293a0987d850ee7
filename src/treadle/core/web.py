"""What passes between the web tools and the network."""

import re
from typing import Literal

from msgspec import Struct

from treadle.core import encoding
from treadle.core.messages import Json, Usage

SNIFFED_BYTES = 1_024
MOST_SOURCES = 10

Form = Literal["html", "pdf", "text", "binary"]

_HTML_START = rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|head|body|meta|title)\b"
_BINARY_TYPES = r"(image|audio|video|font)/(?!svg)|application/(x-)?(g?zip|tar|xz|bzip2|zstd|7z-compressed|wasm)$"


class Download(Struct, frozen=True):
    url: str  # after any redirects
    status: int
    headers: dict[str, str]
    body: bytes
    cut: str = ""  # why the body is not whole, as a sentence

    @property
    def media_type(self) -> str:
        found = re.match(r"\s*([\w.+-]{1,60}/[\w.+-]{1,100})", self.headers.get("content-type", ""), re.ASCII)
        return found[1].lower() if found else ""

    @property
    def charset(self) -> str:
        found = re.search(r"""(?i)charset\s*=\s*["']?([-\w]+)""", self.headers.get("content-type", ""))
        return found[1] if found else ""

    @property
    def form(self) -> Form:
        """Servers often give the wrong type, so the first bytes have a say."""
        start, declared = self.body[:SNIFFED_BYTES], self.media_type
        if start.lstrip().startswith(b"%PDF-") or (declared == "application/pdf" and b"%PDF-" in start):
            return "pdf"
        if re.match(_BINARY_TYPES, declared) or not (self.charset.lower().startswith("utf-16") or _is_text(start)):
            return "binary"
        is_unsure = declared in ("", "application/octet-stream", "application/pdf")
        is_html = declared in ("text/html", "application/xhtml+xml") or (is_unsure and re.match(_HTML_START, start))
        return "html" if is_html else "text"


class Query(Struct, frozen=True):
    text: str
    allowed: tuple[str, ...] = ()  # domains, each with its subdomains
    blocked: tuple[str, ...] = ()

    def admits(self, host: str) -> bool:
        def is_among(domains: tuple[str, ...]) -> bool:
            return any(f".{host}".endswith(f".{domain}") for domain in domains)

        return (is_among(self.allowed) or not self.allowed) and not is_among(self.blocked)

    def filter(self, allowing: str, blocking: str) -> Json:
        """A request's field, under one of these names. Most services refuse the two together."""
        if self.allowed:
            return {allowing: self.allowed}
        return {blocking: self.blocked} if self.blocked else {}


class Source(Struct, frozen=True):
    url: str
    title: str = ""
    snippet: str = ""
    date: str = ""


class Findings(Struct, frozen=True):
    sources: tuple[Source, ...] = ()
    summary: str = ""  # by a model that has read them
    usage: Usage = Usage()
    failure: str = ""  # of a search that was paid for all the same
    model: str = ""  # that did the searching


def _is_text(start: bytes) -> bool:
    if re.match(_HTML_START, start):
        return True
    if b"\0" in start or start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return encoding.detect(start, partial=True) is not None
    return len(re.findall(rb"[\x01-\x07\x10-\x1a\x1c-\x1f]", start)) * 25 <= len(start)
