"""The Markdown inside one line: emphasis, code and links.

It is stricter than CommonMark, which would take the stars out of 2*3*4 and src/**/*.py, and the underscores out of
__init__. It is looser about Chinese, which puts no space after **注意：**.
"""

import re

from rich.text import Text

from treadle.frontends.terminal.drawing.text import plain

_INSIDE = r"(?:`[^`]*+`|[^`]){1,600}?"
_MARKUP = "|".join(
    (
        r"(?<!`)(?P<ticks>`++)(?P<code>.+?)(?<!`)(?P=ticks)(?!`)",
        r"(?<![A-Za-z0-9_\])])!?\[(?P<link>[^\[\]]{1,300})\]\((?P<address>(?=[^\s()]*[/.#])[^\s()]+)\)",
        rf"(?<![A-Za-z0-9*/])(?P<stars>\*\*\*?)(?![\s*]|/\*)(?P<bold>{_INSIDE})(?<![\s*])(?P=stars)"
        r"(?:(?![A-Za-z0-9/*])|(?<=[^\x00-\x7f]\*\*))",
        r"(?<![A-Za-z0-9_*/.)\]'\"\\])\*(?![\s*./])(?P<italic>[^*`;=]{1,600})(?<![\s/(])\*(?![A-Za-z0-9_*/]|\.[A-Za-z])",
        rf"(?<![A-Za-z0-9~])~~(?![\s~])(?P<strike>{_INSIDE})~~",
        r"(?<![A-Za-z0-9:])\\(?P<escaped>[*`])",
    )
)
_LONGEST = 5_000


def marked_up(source: str, style: str = "") -> Text:
    if len(source) > _LONGEST or not re.search(r"[*`\[~]", source):
        return plain(source, style)
    text, position = Text(), 0
    for match in re.finditer(_MARKUP, source):
        text += plain(source[position : match.start()], style) + _piece(match, style)
        position = match.end()
    return text + plain(source[position:], style)


def is_closed(source: str) -> bool:
    """Whether no markup that starts in it could end in what follows."""
    rest = re.sub(_MARKUP, " ", source)
    if "[" in rest.rpartition("]")[2] or "](" in rest.rpartition(")")[2]:
        return False
    return not re.search(r"`|\*[^\s*]|\*$|~~|\\$", rest)


def _piece(match: re.Match[str], style: str) -> Text:
    if match["code"]:
        return plain(match["code"], "code")
    if match["link"]:  # where it leads is never hidden
        address = "" if match["link"] == match["address"] else f" ({match['address']})"
        return marked_up(match["link"], "underline") + plain(address, "dim")
    if match["escaped"]:
        return plain(match["escaped"], style)
    kind = next(name for name in ("bold", "italic", "strike") if match[name])
    text = marked_up(match[kind], kind)
    text.stylize_before(style)
    return text
