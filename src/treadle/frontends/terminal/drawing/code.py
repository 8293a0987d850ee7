"""Highlights code a line at a time, at a cost that does not depend on how much came before."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from pygments import lexers, token
from pygments.lexer import Lexer
from rich.text import Text

from treadle.frontends.terminal.drawing.text import Rows, plain

_STYLES = (
    (token.Comment, "comment"),
    (token.String, "string"),
    (token.Keyword, "keyword"),
    (token.Operator.Word, "keyword"),
    (token.Number, "number"),
    (token.Name.Builtin, "number"),
    (token.Name.Tag, "keyword"),
    (token.Name.Function, "name"),
    (token.Name.Class, "name"),
    (token.Generic.Inserted, "good"),
    (token.Generic.Deleted, "bad"),
)
_LONGEST_LINE = 400  # some lexers take quadratic time
_USUAL_CONTEXT = 8
_MOST_CONTEXT = 100


class Highlighter:
    """A lexer cannot be paused, so the lines before are read again: a few, or all of an open string or comment."""

    def __init__(self, language: str) -> None:
        self._lexer = _lexer(language.lower())
        self._context: list[str] = []

    def add(self, lines: Sequence[str]) -> Rows:
        rows = [plain(line) for line in lines]
        if not self._lexer or not rows:
            return rows
        self._context += (row.plain if len(row) <= _LONGEST_LINE else "" for row in rows)
        styled, is_open = _highlighted(self._context, self._lexer)
        if len(self._context) > (_MOST_CONTEXT if is_open else _USUAL_CONTEXT):
            self._context = []
        return [new if new.plain == old.plain else old for old, new in zip(rows, styled[-len(rows) :], strict=True)]


def _highlighted(lines: Sequence[str], lexer: Lexer) -> tuple[Rows, bool]:
    """The rows, and whether they end inside a string or a comment."""
    source = "\n".join(lines) + "\n"
    text = Text()
    style = ""
    for _, kind, value in lexer.get_tokens_unprocessed(source):
        if value:
            style = _style(kind)
            text.append(value, style)
    if text.plain != source:  # a few lexers drop what they cannot read
        return [Text(line) for line in lines], False
    is_open = style == "string" or (style == "comment" and "/*" in source.rpartition("*/")[2])
    return list(text.split(allow_blank=True))[: len(lines)], is_open


@cache
def _style(kind: Any) -> str:
    return next((style for family, style in _STYLES if kind in family), "")


@cache
def _lexer(language: str) -> Lexer | None:
    """`language` is a lexer's name, or a file's extension."""
    known = [entry for entry in lexers.get_all_lexers(plugins=False) if entry[1]]
    named = (aliases for _, aliases, _, _ in known if language in aliases)
    by_ending = (aliases for _, aliases, patterns, _ in known if f"*.{language}" in patterns)
    aliases = next(named, None) or next(by_ending, None)
    return lexers.get_lexer_by_name(aliases[0], startinline=True) if aliases else None
