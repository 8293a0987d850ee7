"""Cuts a long document into pages that fit a result, and says where to look next."""

import math
import re
from collections.abc import Sequence
from urllib.parse import unquote

from treadle.core import threads
from treadle.core.display import Summary
from treadle.core.errors import ToolError
from treadle.core.relevance import keywords
from treadle.core.text import count, one_line
from treadle.core.tool import ToolOutput
from treadle.features.web.reading import Document

_FRAME = 800  # characters for the lines around a page
_BREAKS = ("\n\n#", "\n\n", "\n", "。", " ")  # best first
_FENCE = re.compile(r"(?m)^(`{3,10})([\w+#]{0,20})$")
_HEADING = re.compile(r"(?m)^#{1,6} (.{1,300})")
_MOST_TERMS = 20
_MOST_LEADS = 5


async def show(document: Document, number: int, prompt: str, fragment: str, limit: int) -> ToolOutput:
    """With the `number` 0, the first page, or the one with the heading that the `fragment` names."""
    output: ToolOutput = await threads.call(_shown, document, number, prompt, fragment, limit)
    return output


def _shown(document: Document, number: int, prompt: str, fragment: str, limit: int) -> ToolOutput:
    pages = pages_of(document.text, max(limit - _FRAME, _FRAME))
    if number > len(pages):
        raise ToolError(f"There is no page {number}. The last is {len(pages)}.")
    number = number or _page_with(fragment, pages)
    head, summary = f"Source: {one_line(document.url, 300)}", count(len(document.text), "character")
    notes = [f"[This is only the start of the document. {document.cut}]"] if document.cut else []
    if pages[1:]:
        head, summary = f"{head} (page {number} of {len(pages)})", f"page {number} of {len(pages)}"
        if number < len(pages):
            notes.append(f"[There is more. Call WebFetch with the same url and page={number + 1}.]")
        if leads := _leads(prompt, pages):
            notes.append(f"[Pages that best match the prompt: {', '.join(map(str, leads))}.]")
    parts = [head, _mended(pages, number) or "[It holds no text.]", "\n".join(notes)]
    return ToolOutput("\n\n".join(filter(None, parts)), display=Summary(summary))


def pages_of(text: str, size: int) -> list[str]:
    """Joined, they are the text."""
    pages, start = [], 0
    while len(text) - start > size:
        found = ((text.rfind(mark, start + size * 3 // 4, start + size), mark) for mark in _BREAKS)
        end = next((at + len(mark.rstrip("#")) for at, mark in found if at >= 0), start + size)
        pages.append(text[start:end])
        start = end
    return [*pages, text[start:]]


def _mended(pages: Sequence[str], number: int) -> str:
    """A code block that runs over the page's edge is opened and closed on it."""
    before, after = (_open_fence("".join(pages[:end])) for end in (number - 1, number))
    closing = re.sub("[^`]", "", after) if number < len(pages) else ""
    return "\n".join(filter(None, (before, pages[number - 1].strip("\n"), closing)))


def _open_fence(text: str) -> str:
    opening = None
    for fence in _FENCE.finditer(text) if "```" in text else ():
        if not opening:
            opening = fence
        elif not fence[2] and len(fence[1]) >= len(opening[1]):
            opening = None
    return opening[0] if opening else ""


def _page_with(fragment: str, pages: Sequence[str]) -> int:
    def slug(text: str) -> str:
        return re.sub(r"\]\([^)]*\)|[\W_]", "", text).casefold()

    if wanted := slug(re.sub("^page=", "PDF page ", unquote(fragment))):
        for number, page in enumerate(pages, 1):
            if wanted in map(slug, _HEADING.findall(page)):
                return number
    return 1


def _leads(prompt: str, pages: Sequence[str]) -> list[int]:
    """The pages that hold the most of the prompt's rarer words."""
    terms = list(dict.fromkeys(keywords(prompt[:1_000])))[:_MOST_TERMS]
    folded, scores = [page.lower() for page in pages if terms], [0.0] * len(pages)
    for term in terms:
        counts = [page.count(term) for page in folded]
        rarity = math.log(len(pages) / max(sum(map(bool, counts)), 1))
        scores = [score + rarity * math.log1p(hits) for score, hits in zip(scores, counts, strict=True)]
    best = sorted(range(len(pages)), key=lambda index: -scores[index])[:_MOST_LEADS]
    return [index + 1 for index in best if scores[index] > scores[best[0]] / 2]
