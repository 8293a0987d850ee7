"""Cuts a model's answer down to what belongs at the cursor. The result is always a start of the answer."""

import re
from itertools import islice

from treadle.app.completing.window import Window, indent_of
from treadle.core.gaps import Filling
from treadle.core.secrets import REDACTED

_QUOTES = ('"', "'", "`")
_PIECES = re.compile(r"""(["'`])(?:\\.|(?!\1)[^\\\n])*\1|\w+|.""", re.DOTALL)
_ONLY_CLOSES = re.compile(r"\s*(?:[)\]}]+[,;:]?|end|fi|done|esac)\s*")
_LINES_THAT_PROVE_A_REPEAT = 2


def trimmed(filling: Filling, window: Window, *, one_line: bool) -> str:
    lines = _without_placeholders(filling).split("\n")
    if one_line:
        del lines[1:]
    elif filling.is_cut and len(lines) > 1:
        lines.pop()
    if window.rest.strip():
        return before_the_rest(lines[0], window)
    if len(lines) == 1:  # the usual case, which can only repeat the next line
        return "" if (window.line + lines[0]).rstrip() == window.next_line.rstrip() else lines[0].rstrip()
    whole = [window.line + lines[0], *lines[1:]]
    count = _lines_before_a_repeat(whole[: _lines_of_the_block(whole, window)], window.below)
    return "\n".join(lines[:count]).rstrip()


def before_the_rest(text: str, window: Window) -> str:
    """Up to where it repeats the rest of the line, or closes what that closes."""
    if not (rest := window.rest.strip()):
        return text
    quote = rest[0]
    if quote in _QUOTES and re.sub(r"\\.", "", window.line).count(quote) % 2:
        ending = next((found for found in re.finditer(rf"\\.|{quote}", text) if found[0] == quote), None)
        return text[: ending.start()] if ending else text
    depth = 0
    for piece in _PIECES.finditer(text):
        at, mark = piece.start(), piece[0]
        is_closer = mark in (")", "]", "}")
        if not depth and ((is_closer and mark in rest) or _repeats(text[at:].rstrip(), rest)):
            return text[:at].removesuffix(" " if window.rest.startswith(" ") else "")
        depth = max(depth + (mark in ("(", "[", "{")) - is_closer, 0)
    return text


def _repeats(ending: str, rest: str) -> bool:
    """A word must be whole in both: `user` is no repeat of `username`."""
    shorter, longer = sorted((ending, rest), key=len)
    splits_a_word = re.fullmatch(r"\w\w", longer[len(shorter) - 1 : len(shorter) + 1])
    return bool(shorter) and longer.startswith(shorter) and not splits_a_word


def _without_placeholders(filling: Filling) -> str:
    """The line that copies a redacted secret is of no use, and nor is what follows."""
    text = filling.text
    at = text.find(REDACTED)
    if at < 0 and filling.is_cut and REDACTED.startswith(text[text.rfind("[") :] or " "):
        at = text.rfind("[")
    return text if at < 0 else text[: text.rfind("\n", 0, at) + 1]


def _lines_of_the_block(lines: list[str], window: Window) -> int:
    """It ends where the indentation does, or at the next paragraph."""
    filled = [(number, line) for number, line in enumerate(lines) if line.strip()]
    if not filled:
        return 0
    is_body = window.opens_a_block
    level = indent_of(filled[0][1])
    if filled[0][0] and level < indent_of(window.line):
        return 0
    for number, line in filled[1:]:
        indent = indent_of(line)
        if indent == level and is_body:
            return number + bool(_ONLY_CLOSES.fullmatch(line))
        is_first_news = number == filled[1][0] and lines[0] == window.line != ""
        if indent < level or (indent == level and not lines[number - 1].strip() and not is_first_news):
            return number
    return len(lines)


def _lines_before_a_repeat(lines: list[str], text_below: str) -> int:
    below = [line.rstrip() for line in islice(filter(str.strip, text_below.split("\n")), _LINES_THAT_PROVE_A_REPEAT)]
    filled = [(number, line.rstrip()) for number, line in enumerate(lines) if line.strip()]
    for place, (number, _) in enumerate(filled if below else ()):
        ahead = filled[place : place + _LINES_THAT_PROVE_A_REPEAT]
        if all(line == other for (_, line), other in zip(ahead, below, strict=False)):
            return number
    return len(lines)
