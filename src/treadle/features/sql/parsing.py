"""A query as a tree, from sqlglot."""

import logging
import re
from functools import cache

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError

from treadle.core.databases import TITLES, Dialect
from treadle.core.errors import ToolError
from treadle.core.text import one_line
from treadle.features.sql.statements import Tokens, quoted_name

logging.getLogger("sqlglot").addHandler(logging.NullHandler())  # or its warnings would land on the terminal

# Loaded here, since a thread that asks for one while another loads it gets it half made.
_GRAMMARS = {dialect: sqlglot.Dialect.get_or_raise(dialect) for dialect in TITLES}


class UntraceableError(ToolError):
    """Where a query's values come from cannot be told."""


def parse(query: Tokens, dialect: Dialect) -> exp.Expr:
    text = "".join(token.space[:1] + _respelt(query, place, dialect) for place, token in enumerate(query))
    grammar = _GRAMMARS[dialect]
    try:
        tokens = grammar.tokenize(text)
        trees = _parser(dialect)(dialect=grammar).parse(tokens, text)
    except SqlglotError as error:
        details = getattr(error, "errors", None)
        raise UntraceableError(
            f"its syntax near `{one_line(details[0]['highlight'], 40)}`" if details else "its syntax"
        ) from None
    if len(trees) != 1 or not isinstance(trees[0], exp.Query | exp.Values) or any(token.comments for token in tokens):
        raise UntraceableError("its syntax")
    return trees[0]


@cache
def _parser(dialect: Dialect) -> type[sqlglot.Parser]:
    """One that leaves calls as they are written. sqlglot would drop some arguments, and turn others into keywords."""
    usual = _GRAMMARS[dialect].parser_class
    named_arguments = {TokenType.FARROW: usual.LAMBDAS[TokenType.FARROW]}
    signs = usual.UNARY_PARSERS | {TokenType.PLUS: usual.UNARY_PARSERS[TokenType.DASH]}  # `+a` is not named a
    return type("Parser", (usual,), {"FUNCTIONS": {}, "LAMBDAS": named_arguments, "UNARY_PARSERS": signs})


def _respelt(query: Tokens, place: int, dialect: Dialect) -> str:
    """In a form that has only one reading."""
    token = query[place]
    is_name = token.kind == "name" or (token.kind == "word" and not re.fullmatch(r"(?a)[A-Za-z_]\w*", token.text))
    if is_name or (token.kind == "string" and "." in (query.key(place - 1), query.key(place + 1))):
        return quoted_name(token.name, dialect)
    if token.kind == "string" and (dialect == "mysql" or token.text[0] != "'"):
        return "'" + re.sub(r"""['"\\]""", "?", token.text[1:-1]) + "'"
    return "SELECT * FROM" if query.key(place) == "TABLE" and query.key(place - 1) != "AS" else token.text
