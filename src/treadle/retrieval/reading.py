"""Turns a file's bytes into what the index holds about it."""

import hashlib
import re
from collections.abc import Callable

from msgspec import Struct

from treadle.core.encoding import detect
from treadle.core.errors import TreadleError
from treadle.core.text import well_formed
from treadle.retrieval.chunks import Chunk, code_chunks, document_chunks, plain_chunks
from treadle.retrieval.grammars import has_grammars, language_of
from treadle.retrieval.kinds import PDF, PROSE, WEB_PAGES, Role, role_of, suffix_of
from treadle.retrieval.outline import Outline, outline_of

MOST_BYTES = 2_000_000
MOST_DOCUMENT_BYTES = 50_000_000  # in a knowledge base
MOST_CHUNKS = 1 << 16

_MOST_OF_BULK = 20_000
_LONGEST_SUMMARY = 700


class Entry(Struct):
    """The first of its `chunks` stands for the whole file, and its title sums the file up."""

    text: str
    role: Role
    chunks: list[Chunk]
    outline: Outline


def entry_for(path: str, data: bytes, redact: Callable[[str], str], *, is_knowledge: bool = False) -> Entry | None:
    """None if it is not text. In a knowledge base, PDFs and web pages count as their text."""
    suffix = suffix_of(path)
    outline = Outline()
    role = Role.DOCUMENT
    if is_knowledge and suffix == PDF:
        text, chunks = _pdf(data, redact)
    elif (source := text_of(data)) is None:
        if is_knowledge and suffix in (*PROSE, *WEB_PAGES):
            raise TreadleError("It is not text. Save it again as UTF-8.")
        return None
    elif is_knowledge and suffix in WEB_PAGES:
        text, chunks = _web_page(data, source, redact)
    else:
        text = redact(source)
        role = role if is_knowledge and suffix in PROSE else role_of(path, text)
        if role is Role.BULK:
            text = text[:_MOST_OF_BULK]
            chunks = plain_chunks(text)
        elif has_grammars() and (language := language_of(path)):
            outline = outline_of(language, text)
            chunks = code_chunks(text, outline.symbols)
        else:
            chunks = document_chunks(text) if suffix in PROSE else plain_chunks(text)
    whole = Chunk(0, 0, 1, _summary(path, text, chunks, outline))
    return Entry(text, role, [whole, *chunks][:MOST_CHUNKS], outline)


def text_of(data: bytes) -> str | None:
    """With plain line feeds, however it was saved."""
    if (encoding := detect(data, partial=len(data) >= MOST_BYTES)) is None:
        return None
    text = well_formed(data[len(encoding.bom) :].decode(encoding.name, "replace"))
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def gist(title: str, body: str) -> str:
    """What is embedded. It leaves out the path, so that a passage keeps its vector when its file moves."""
    return f"{title}\n{' '.join(body.split())}".strip()


def digest_of(data: bytes) -> int:
    return int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:8], signed=True)


def _summary(path: str, text: str, chunks: list[Chunk], outline: Outline) -> str:
    ranked = sorted(outline.symbols, key=lambda symbol: (symbol.depth, symbol.kind == "variable"))
    names = [symbol.name for symbol in ranked if symbol.kind != "field" and not symbol.name.startswith("__")]
    headings = [chunk.title.rpartition(" > ")[2] for chunk in chunks if chunk.title]
    if docstring := re.match(r'\s*(?:"""|/\*[*!]|//!)(.*?)(?:"""|\*/|\n\n|$)', text[:300], re.DOTALL):
        opening = docstring[1]
    else:
        opening = "" if names else text[:300]
    about = " ".join(opening.split())
    place = "/".join(well_formed(path).split("/")[-6:])
    return "\n".join(filter(None, [place, about, ", ".join(dict.fromkeys(names or headings))]))[:_LONGEST_SUMMARY]


def _pdf(data: bytes, redact: Callable[[str], str]) -> tuple[str, list[Chunk]]:
    from treadle.core.documents import pdf_pages

    pages = [redact(well_formed(page)) + "\n" for page in pdf_pages(data)]
    chunks = []
    start = 0
    for number, page in enumerate(pages, 1):
        chunks += [Chunk(start + one.start, start + one.end, one.line, "", number) for one in plain_chunks(page)]
        start += len(page)
    return "".join(pages), chunks


def _web_page(data: bytes, source: str, redact: Callable[[str], str]) -> tuple[str, list[Chunk]]:
    """A passage's line is where its first words are in the HTML."""
    from treadle.core.documents import markdown_of_html

    text = redact(well_formed(markdown_of_html(data)))
    chunks = document_chunks(text)
    at, line = 0, 1
    body = max(source.find("<body"), 0)
    for chunk in chunks:
        start = max(at, body)
        if words := re.search(r"\w[\w ]{0,30}", text[chunk.start : chunk.end]):
            found = max(source.find(words[0].strip(), start, start + 100_000), start)
            line += source.count("\n", at, found)
            at = found
        chunk.line = line
    return text, chunks
