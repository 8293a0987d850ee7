"""From HTML to Markdown: a tree of only what a reader would see, its main part, and that part's text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from html import unescape
from html.parser import HTMLParser
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from treadle.core.errors import TreadleError
from treadle.core.text import fenced

if TYPE_CHECKING:
    from treadle.core.documents import Deadline

_DEEPEST = 100  # what is nested further keeps its text and loses its markup
_MOST_ELEMENTS = 400_000
_WIDEST_CELL = 20


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VOID = _names("area base br col embed hr img input link meta param source track wbr")
_NOISE = _names("script style noscript template svg canvas iframe object nav dialog select textarea title annotation")
_NOISE_ROLES = _names("navigation banner contentinfo search dialog menu menubar")
_NOISE_CLASSES = _names("headerlink hash-link mw-editsection linenos sr-only visually-hidden breadcrumbs copybutton")
_FRAME = _names("header footer")  # noise, unless they belong to the content
_CONTENT = _names("main article section")
_HIDING_STYLE = re.compile(r"(?i)display\s*:\s*none|visibility\s*:\s*hidden|(font-size|opacity)\s*:\s*0(px)?\s*(;|$)")
_LANGUAGE = re.compile(r"\b(?:language|lang|highlight(?:-source)?)-(?!default|none|text)([\w+#]+)|\b(rust)\b")
# End tags that may be left out: a start tag ends these open elements, inside the nearest of those.
_IMPLIED_ENDS = {
    "li": (_names("li"), _names("ul ol menu")),
    "tr": (_names("tr td th"), _names("table")),
    **dict.fromkeys(("dt", "dd"), (_names("dt dd"), _names("dl"))),
    **dict.fromkeys(("td", "th"), (_names("td th"), _names("table"))),
    **dict.fromkeys(("tbody", "tfoot"), (_names("thead tbody tr td th"), _names("table"))),
    **dict.fromkeys(_names("p div ul ol dl pre table h1 h2 h3 h4 h5 h6"), (_names("p"), _names("td th object"))),
}


def markdown_of(html: str, base_url: str, deadline: "Deadline") -> str:
    page = _Page(base_url, deadline)
    page.read(html)
    text = _Converter(deadline).convert_soup(_main_part(page.tree)).strip()
    title = " ".join(page.title.split())
    heading = re.match(r"#+ (.+)", text)
    return f"# {title}\n\n{text}".strip() if title and not (heading and heading[1] in title) else text


class _Page(HTMLParser):
    """Beautiful Soup's own builder keeps the noise, has no limits, and nests each unclosed item in the last."""

    def __init__(self, base_url: str, deadline: "Deadline") -> None:
        super().__init__()
        self.tree = BeautifulSoup("", "html.parser")
        self.title = ""
        self._base_url, self._deadline = base_url, deadline
        self._open: list[str] = []
        self._shown = 0  # how many of the open elements are in the tree. The rest are noise.
        self._elements = 0

    def read(self, html: str) -> None:
        self.feed(html)
        if not self.rawdata.startswith("<"):  # `close` would take quadratic time over unfinished tags
            self.handle_data(unescape(self.rawdata))
        self.tree.endData()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._deadline.check()
        self._elements += 1
        if self._elements > _MOST_ELEMENTS:
            raise TreadleError(f"The page has more than {_MOST_ELEMENTS:,} elements.")
        attributes = {name: value or "" for name, value in attrs}
        self._end_implied(tag)
        if tag == "base":
            self._base_url = self._absolute(attributes.get("href", "")) or self._base_url
        if len(self._open) >= _DEEPEST and (tag not in _NOISE or self._shown < len(self._open)):
            self.handle_data(" ")
            return
        if self._shown == len(self._open) and not self._is_noise(tag, attributes):
            self.tree.handle_starttag(tag, None, None, self._kept(attributes))
            self._shown += 1
        self._open.append(tag)
        if tag in _VOID:
            self._end_from(len(self._open) - 1)

    def handle_endtag(self, tag: str) -> None:
        if tag in self._open:
            self._end_from(len(self._open) - 1 - self._open[::-1].index(tag))

    def handle_data(self, data: str) -> None:
        if self._shown == len(self._open):
            is_anchor_mark = data in ("§", "¶") and self._open[-1:] == ["a"]
            self.tree.handle_data("" if is_anchor_mark else data)
        elif self._open[-1] == "title" and "svg" not in self._open:
            self.title = self.title or data

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        """The standard library raises at a `<![...` that it does not know. Browsers skip to the next bracket."""
        return self.rawdata.find(">", i) + 1 or -1

    def _end_implied(self, tag: str) -> None:
        if tag not in _IMPLIED_ENDS:
            return
        ended, boundary = _IMPLIED_ENDS[tag]
        for depth in reversed(range(len(self._open))):
            if self._open[depth] in boundary:
                break
            if self._open[depth] in ended:
                self._end_from(depth)

    def _end_from(self, depth: int) -> None:
        while self._shown > depth:
            self._shown -= 1
            self.tree.handle_endtag(self._open[self._shown])
        del self._open[depth:]

    def _is_noise(self, tag: str, attributes: dict[str, str]) -> bool:
        if tag in ("html", "body"):  # often hidden until a script has run
            return False
        is_folded = attributes.get("role") == "tabpanel" or attributes.get("hidden") == "until-found"
        is_hidden = "hidden" in attributes or attributes.get("aria-hidden") == "true"
        return (
            tag in _NOISE
            or (tag == "button" and not any(re.fullmatch(r"h\d", name) for name in self._open))
            or (tag in _FRAME and _CONTENT.isdisjoint(self._open))
            or attributes.get("role") in _NOISE_ROLES
            or not _NOISE_CLASSES.isdisjoint(attributes.get("class", "").split())
            or (not is_folded and (is_hidden or _HIDING_STYLE.search(attributes.get("style", "")) is not None))
        )

    def _kept(self, attributes: dict[str, str]) -> dict[str, str]:
        kept: dict[str, str] = {name: attributes[name] for name in ("class", "role", "alt") if name in attributes}
        kept |= {name: self._absolute(attributes[name]) for name in ("href", "src") if name in attributes}
        if re.fullmatch(r"[0-9]{1,6}", start := attributes.get("start", "")):
            kept["start"] = start
        if re.fullmatch(r"[0-9]{1,6}", span := attributes.get("colspan", "")):
            kept["colspan"] = str(min(int(span), _WIDEST_CELL))
        if attributes.get("type") == "checkbox" and "disabled" in attributes:  # as in a task list
            kept["mark"] = "[x]" if "checked" in attributes else "[ ]"
        return kept

    def _absolute(self, link: str) -> str:
        """Empty for a link that leads to no other page."""
        link = re.sub(r"[\t\n]", "", link).strip()
        if link and len(link) < 2_000 and not re.match(r"(?i)#|data:|javascript:|blob:", link):
            with suppress(ValueError):
                return urljoin(self._base_url, link).replace(" ", "%20")[:2_000]
        return ""


def _main_part(tree: BeautifulSoup) -> Any:
    """What the page marks as its content, unless that is too little of it to be true."""
    least = len("".join(tree.stripped_strings)) / 5
    for marked in (tree.find_all(role="main"), tree.find_all("main"), tree.find_all("article")):
        if len(marked) == 1 and len("".join(marked[0].stripped_strings)) > least:
            return marked[0]
    return tree


class _Converter(MarkdownConverter):
    def __init__(self, deadline: "Deadline") -> None:
        super().__init__(
            heading_style="atx",
            bullets="-",
            escape_asterisks=False,
            escape_underscores=False,
            table_infer_header=True,
        )
        self._deadline = deadline

    def process_tag(self, node: Tag, parent_tags: set[str] | None = None) -> str:
        self._deadline.check()
        if node.name == "pre":
            return _fenced(node)
        if node.name == "table" and node.find(("pre", "table")):  # it is there for the layout
            for part in node.find_all(("tr", "td", "th")):
                if part.find_parent("table") is node:
                    part.name = "div"
        text: str = super().process_tag(node, parent_tags)  # type: ignore[misc]
        if node.name in ("td", "th") and "|" in node.text:  # escape all bars but the one that ends the cell
            return re.sub(r"(?<!\\)\|", r"\\|", text[:-1]) + "|"
        return text

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """Unmarked, 10<sup>6</sup> would read as 106. A footnote's mark stands apart as it is."""
        if not (text := text.strip()) or text.startswith("[") or text in ("st", "nd", "rd", "th", "®", "™"):
            return text
        return f"^{text}" if text.isalnum() else f"^({text})"

    def convert_summary(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f" {text.strip()} " if "_inline" in parent_tags else f"\n\n{text.strip()}\n\n"

    convert_details = convert_aside = convert_header = convert_footer = convert_figure = convert_summary

    def convert_input(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return str(el.get("mark", ""))

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        label = " ".join(str(el.get("alt", "")).split())
        return f"![{label}]({el['src']})" if label and el.get("src") else label


def _fenced(block: Tag) -> str:
    code = "".join(_code_pieces(block)).strip("\n").rstrip()
    return f"\n\n{fenced(code, _language(block))}\n\n" if code else ""


def _code_pieces(block: Tag) -> Iterator[str]:
    """Some highlighters put each line in a div, with no line break between them."""
    last = "\n"
    for part in block.descendants:
        if isinstance(part, Tag):
            piece = "\n" if part.name == "br" or (part.name == "div" and not last.endswith("\n")) else ""
        else:
            piece = str(part)
        last = piece or last
        yield piece


def _language(block: Tag) -> str:
    for element in (block.code, block, block.parent, block.parent and block.parent.parent):
        if element and (found := _LANGUAGE.search(" ".join(element.get_attribute_list("class")))):
            return found[1] or found[2]
    return ""
