"""Cuts SQL into statements and tokens as each database does, and refuses what they might read differently.

Comments are taken out before anything is sent, so that the server and the parser cannot disagree about one.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

from treadle.core.databases import Dialect
from treadle.core.errors import ToolError
from treadle.core.text import one_line

_LETTER = "A-Za-z_\x80-\ufefe\uff00-\U0010ffff"
_WORD = f"[{_LETTER}][{_LETTER}0-9$]*"
_NUMBER = r"0[xX][0-9a-fA-F]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_PLAIN = r"{0}(?>[^{0}]++|{0}{0})*+{0}"
_ESCAPING = r"{0}(?>[^{0}\\]++|\\.|{0}{0})*+{0}"
_GRAMMARS: dict[Dialect, dict[str, str]] = {
    "sqlite": {
        "comment": r"--[^\n]*|/\*",
        "string": "[xX]?" + _PLAIN.format("'"),
        "name": "|".join((_PLAIN.format('"'), _PLAIN.format("`"), r"\[[^\]]*\]")),
        "word": _WORD,
        "symbol": r"[-+*/%<>=!~&|(),;.]",
    },
    "postgres": {
        "comment": r"--[^\n\r]*|/\*",
        "string": "|".join(
            (
                "[eE]" + _ESCAPING.format("'") + r"(?!\s*')",  # one that went on would still have escapes
                "[bBxXnN]?" + _PLAIN.format("'"),
                rf"(?P<tag>\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$).*?(?P=tag)",
            )
        ),
        "name": _PLAIN.format('"'),
        "word": f"(?![uU]&['\"]|[eE]'){_WORD}",
        "symbol": r"[-+*/%<>=!~&|(),;.:^@#?\[\]]",
    },
    "mysql": {
        "comment": r"(?:#|--(?=[\x00-\x20\x7f]|\Z))[^\n]*|/\*(?!M?!)",
        "string": "[bBxXnN]?" + _ESCAPING.format("'") + "|" + _ESCAPING.format('"'),
        "name": _PLAIN.format("`"),
        "word": rf"(?:[0-9]+(?![eE][+-]?[0-9]|x))?{_WORD}",
        "symbol": r"(?!/\*)[-+*/%<>=!~&|(),;.:^@]",
    },
}
_WITH_BODIES = frozenset({"TRIGGER", "FUNCTION", "PROCEDURE"})
_DEEPEST = 60


class Token(NamedTuple):
    kind: str  # word, name (which is quoted), string, number or symbol
    text: str
    key: str  # the keyword or symbol, in capitals; nothing for anything else
    space: str  # before it
    depth: int  # of brackets, which themselves count as outside

    @property
    def name(self) -> str:
        """Without its quotes. SQLite takes a string for a name, too."""
        if self.kind not in ("name", "string"):
            return self.text
        return self.text[1:-1].replace(self.text[0] * 2, self.text[0]) if self.text[0] != "[" else self.text[1:-1]

    @property
    def is_name(self) -> bool:
        return self.kind in ("word", "name")


class Tokens(tuple[Token, ...]):
    """A statement, or a stretch of one."""

    def __str__(self) -> str:
        return "".join(token.space + token.text for token in self).strip(" \t\r\n\f")

    def key(self, place: int) -> str:
        return self[place].key if 0 <= place < len(self) else ""

    def keywords(self) -> set[str]:
        return {token.key for token in self}

    def part(self, start: int, end: int | None = None) -> "Tokens":
        return Tokens(self[start:end])

    def find(self, *keys: str, start: int = 0) -> int:
        """The first place of one of these outside any brackets, or else the end."""
        for place in range(start, len(self)):
            if self[place].key in keys and self[place].depth == self[0].depth:
                return place
        return len(self)

    def has(self, *keys: str) -> bool:
        return self.find(*keys) < len(self)

    def without(self, *leading: str) -> "Tokens":
        return self.part(next((place for place in range(len(self)) if self.key(place) not in leading), len(self)))

    def items(self) -> list["Tokens"]:
        """What stands between its commas."""
        found, start = [], 0
        while start < len(self):
            end = self.find(",", start=start)
            found.append(self.part(start, end))
            start = end + 1
        return found

    def split_name(self) -> tuple["Tokens", "Tokens"]:
        """The dotted name that it starts with, and the rest."""
        end = 1
        while self.key(end) == ".":
            end += 2
        return self.part(0, end), self.part(end)

    def split_brackets(self) -> tuple["Tokens", "Tokens"]:
        """What is in the brackets that it starts with, and the rest."""
        end = self.find(")")
        return self.part(1, end), self.part(end + 1)

    @property
    def last_name(self) -> str:
        return self[-1].name if self else ""

    @property
    def names(self) -> set[str]:
        return {token.name for token in self if token.is_name}


@lru_cache(maxsize=4)  # a call is read for its effects, its preview and its run
def statements_in(sql: str, dialect: Dialect) -> Sequence[Tokens]:
    tokens = Tokens(_tokens(sql.removeprefix("\ufeff"), dialect))
    if (cleaned := str(tokens)) != sql.strip():  # taking a comment out can bring two dashes and a space together
        tokens = Tokens(_tokens(cleaned, dialect))
    found, start, blocks = [], 0, 0
    for place in range(len(tokens) + 1):
        key = tokens.key(place)
        if key in ("BEGIN", "CASE", "END") and _has_a_body(tokens, start):
            blocks += _opens(tokens, place)
        elif place == len(tokens) or (key == ";" and blocks <= 0):
            found.append(tokens.part(start, place))
            start, blocks = place + 1, 0
    return [statement for statement in found if statement]


def _has_a_body(tokens: Tokens, start: int) -> bool:
    return tokens.key(start) == "CREATE" and any(tokens.key(start + step) in _WITH_BODIES for step in (1, 2, 3))


def _opens(tokens: Tokens, place: int) -> int:
    """How a BEGIN, CASE or END changes the number of open blocks."""
    if tokens.key(place) != "END":
        return 0 if tokens.key(place - 1) == "END" else 1
    return 0 if tokens.key(place + 1) in ("IF", "LOOP", "WHILE", "REPEAT") else -1


@cache
def _pattern(dialect: Dialect) -> re.Pattern[str]:
    grammar = dict(_GRAMMARS[dialect])
    symbol = grammar.pop("symbol")
    # Databases differ on what `1.e1from` is.
    grammar |= {"space": r"[ \t\r\n\f]+", "number": f"(?>{_NUMBER})(?![{_LETTER}$])", "symbol": symbol}
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in grammar.items()), re.DOTALL)


def _tokens(sql: str, dialect: Dialect) -> Iterator[Token]:
    if "\0" in sql:
        raise ToolError("The query holds a NUL character.")
    place, depth, space, key = 0, 0, "", ""
    while place < len(sql):
        if not (found := _pattern(dialect).match(sql, place)):
            hint = "A quote is not closed." if sql[place] in "'\"`" else "Write it in plain SQL, with no parameters."
            raise ToolError(f"The query cannot be checked from here on: {one_line(sql[place:], 40)}\n{hint}")
        kind, text, place = found.lastgroup or "", found[0], found.end()
        if kind in ("space", "comment"):
            place = _end_of_comment(sql, place, nests=dialect == "postgres") if text == "/*" else place
            space += text if kind == "space" else " "
            continue
        if text in (")", "]"):
            depth -= 1
        if not 0 <= depth <= _DEEPEST:
            raise ToolError(f"The query's brackets do not match, or lie more than {_DEEPEST} deep.")
        is_keyword = kind == "word" and text.isascii() and key != "."
        key = text.upper() if is_keyword or kind == "symbol" else ""
        yield Token(kind, text, key, space, depth)
        space = ""
        if text in ("(", "["):
            depth += 1
    if depth:
        raise ToolError("A bracket in the query is not closed.")


def _end_of_comment(sql: str, start: int, *, nests: bool) -> int:
    depth = 1
    for mark in re.compile(r"\*/|/\*" if nests else r"\*/").finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    raise ToolError("A comment in the query is not closed.")


def quoted_name(name: str, dialect: Dialect) -> str:
    quote = "`" if dialect == "mysql" else '"'
    return quote + name.replace(quote, quote * 2) + quote


def called_names(tokens: Sequence[Token], dialect: Dialect) -> set[str]:
    """Of all that could be a function. PostgreSQL also calls `f(x)` for `x.f`."""
    called = {first.name for first, second in pairwise(tokens) if first.is_name and second.text == "("}
    dotted = {second.name for first, second in pairwise(tokens) if first.text == "." and second.is_name}
    return called | dotted if dialect == "postgres" else called
