"""A gap as the text that a model reads, and its answer as the text to insert."""

import posixpath
import re

from treadle.core.gaps import Excerpt, Gap
from treadle.core.messages import Request, Turn
from treadle.core.prompts import sections
from treadle.providers.profiles import FillTokens

_HASHED = "py pyi rb pl sh bash zsh fish r jl ex exs nix tf ps1 toml yaml yml ini cfg cmake mk"
_COMMENTS = {
    **dict.fromkeys(["", *_HASHED.split()], "# {}"),
    **dict.fromkeys(["sql", "lua", "hs", "elm"], "-- {}"),
    **dict.fromkeys(["html", "xml", "md", "vue", "svelte"], "<!-- {} -->"),
    **dict.fromkeys(["css"], "/* {} */"),
}
_LONGEST_ECHO = 120
_TELLING = 6  # an answer that starts with this many characters of the line is a rewrite of that line
_BREAK = "\u200b"  # a zero-width space


def headed_prefix(gap: Gap) -> str:
    """For a model that takes only one file: the others go first, each under its name in a comment."""
    comment = _COMMENTS.get(posixpath.splitext(gap.path)[1][1:].lower(), "// {}")
    others = "".join(f"{comment.format(one.path)}\n{one.text.rstrip()}\n\n" for one in gap.excerpts)
    return f"{others}{comment.format(gap.path)}\n{gap.prefix}"


def between_tokens(gap: Gap, tokens: FillTokens) -> str:
    marks = re.compile("|".join(map(re.escape, tokens.all)))

    def inert(text: str) -> str:
        """A file that spells one of the tokens must not be read as having it."""
        return marks.sub(lambda mark: mark[0][0] + _BREAK + mark[0][1:], text)

    if not tokens.file:
        return f"{tokens.prefix}{inert(headed_prefix(gap))}{tokens.suffix}{inert(gap.suffix)}{tokens.middle}"
    others = "".join(tokens.file + inert(f"{one.path}\n{one.text.rstrip()}\n") for one in gap.excerpts)
    name, prefix, suffix = map(inert, (f"{gap.path}\n", gap.prefix, gap.suffix))
    opening = tokens.prefix + name if tokens.name_in_prefix else name + tokens.prefix
    return f"{others}{tokens.file}{opening}{prefix}{tokens.suffix}{suffix}{tokens.middle}"


def without_tokens(answer: str, tokens: FillTokens) -> str:
    """The answer up to the first special token, at which not every server stops."""
    for mark in tokens.all:
        answer = answer.partition(mark)[0]
    for mark in tokens.all:
        answer = answer.replace(mark[0] + _BREAK + mark[1:], mark)
    return answer


def to_continue(gap: Gap) -> tuple[str, str]:
    """For a model that can only go on: the prompt, and the last word, which it must write again.

    A prompt that ends in a space or half a word is cut into tokens that the model has never seen together.
    The suffix goes first, so that a keystroke only adds to what the server has already read.
    """
    below = gap.suffix.partition("\n")[2].strip("\n")
    excerpts = (*gap.excerpts, Excerpt(f"{gap.path}, further down", below)) if below.strip() else gap.excerpts
    text = headed_prefix(Gap(gap.path, gap.prefix, "", excerpts))
    last = re.search(r"[^\w\s]*\s+\Z|[^\w\n]?\w+\Z|[ ]?[^\w\s]+\Z", gap.prefix[-40:])
    again = last[0] if last else ""
    return text.removesuffix(again), again


def as_question(gap: Gap) -> Request:
    prompts = sections(__file__)
    others = "".join(f'<reference path="{one.path}">\n{one.text.rstrip()}\n</reference>\n' for one in gap.excerpts)
    file = f'<file path="{gap.path}">\n{gap.prefix}<cursor/>{gap.suffix}\n</file>\n'
    wish = prompts["One line" if gap.one_line else "Several lines"].format(line=_line_so_far(gap))
    return Request(prompts["System"], (), (Turn((), (), (others + file + wish,)),))


def opening_of_answer(gap: Gap) -> str:
    return f"<code>{_line_so_far(gap)}"


def from_answer(answer: str, gap: Gap) -> str:
    """The text to insert. The model was asked to repeat the line so far, which settles the spaces, but may not have."""
    if tagged := re.search(r"<code>(.*)</code>|<code>(.*)", answer, re.DOTALL):
        answer = tagged[1] or tagged[2] or ""
    elif fenced := re.search(r"(?ms)^```[^\n`]*\n(.*?)(?:\n```|\Z)", answer):
        answer = fenced[1]
    answer = answer.replace("<cursor/>", "").partition("</file>")[0]
    line = _line_so_far(gap)
    if not line.strip():
        return answer.removeprefix("\n").removeprefix(line)
    if (again := answer.lstrip()).startswith(line.lstrip()):
        return again.removeprefix(line.lstrip())
    has_changed_it = len(line.strip()) > _TELLING and again.startswith(line.lstrip()[:_TELLING])
    return "" if has_changed_it or again == line.strip() else answer


def _line_so_far(gap: Gap) -> str:
    return gap.prefix.rpartition("\n")[2][-_LONGEST_ECHO:]
