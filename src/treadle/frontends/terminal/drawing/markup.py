"""The Markdown inside one line: emphasis, code and links."""

import re
from functools import cache
from typing import TYPE_CHECKING

from rich.text import Text

from treadle.frontends.terminal.drawing.text import plain

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}
_LONGEST = 5_000


def marked_up(source: str, style: str = "") -> Text:
    if len(source) > _LONGEST or not re.search(r"[*_`\[~\\]", source):
        return plain(source, style)
    text, styles, address = Text(), [style], ""
    for token in _parser().parseInline(source)[0].children or ():
        if token.markup == "__":  # far more often Python's than emphasis
            text += plain("__", styles[-1])
        elif token.nesting > 0:
            styles.append(f"{styles[-1]} {_STYLES[token.tag]}".strip())
            address = str(token.attrs.get("href", address))
        elif token.nesting < 0:
            styles.pop()
            if token.tag == "a" and not text.plain.endswith(address):  # where a link leads is never hidden
                text += plain(f" ({address})", "dim")
        elif token.type == "code_inline":
            text += plain(token.content, "code")
        else:
            text += _with_bold(token.content, styles[-1])
    return text


def is_closed(source: str) -> bool:
    """Whether no markup that starts in it could end in what follows."""
    outside_code = re.sub(r"(`+)(?!`).*?(?<!`)\1(?!`)", "x", source)
    outside_links = re.sub(r"\[[^\[\]]*\](\([^()]*\)|(?=[^(]))", "x", outside_code)
    paired = re.sub(r"\*[^*]+\*|\b_[^_]+_\b", "x", re.sub(r"\*\*.+?\*\*|~~.+?~~", "x", outside_links))
    return not re.search(r"[`\[]|\*\S|\*$|~~|~$|\b_[^\W_]|\\$", paired)


def _with_bold(text: str, style: str) -> Text:
    """CommonMark misses **注意：**这里, as no space follows the mark."""
    parts = re.split(r"\*\*([^\s*][^*]*)\*\*", text) if not text.isascii() else [text]
    return Text.assemble(*(plain(part, f"{style} bold".strip() if n % 2 else style) for n, part in enumerate(parts)))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("zero").enable(["emphasis", "strikethrough", "backticks", "link", "escape"])
    parser.normalizeLink = lambda url: url  # type: ignore[method-assign]
    return parser
