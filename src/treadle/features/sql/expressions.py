"""Forms of expression that tell less about a value, or more, than the usual function of it."""

import re
from collections.abc import Iterator

from sqlglot import exp

_LOOKS_INSIDE = (exp.JSONExtract, exp.JSONExtractScalar, exp.JSONBExtract, exp.JSONBExtractScalar, exp.Bracket)
# These build, change or test a document. Whatever they return still has its keys.
_TAKES_NOTHING_OUT = re.compile(
    r"jsonb?_?(build_\w+|(group_)?(object|array)_?(agg)?|agg|set|insert|replace|remove|(merge_)?patch|contains\w*|keyvalue)"
)
_TIDYING = ("lower", "upper", "ltrim", "rtrim", "btrim", "json_unquote", "length", "char_length")
_ABOUT_NULL = ("coalesce", "ifnull", "nullif")


def keys_picked_by(node: exp.Expr) -> Iterator[str]:
    """The keys and paths whose values it may take out of JSON."""
    if isinstance(node, exp.JSONPath | exp.JSONPathPart):  # it is the call around it that picks
        return
    name = (node.name if isinstance(node, exp.Anonymous) else node.key).lower()
    if isinstance(node, _LOOKS_INSIDE) or ("json" in name and not _TAKES_NOTHING_OUT.fullmatch(name)):
        for part in node.walk(prune=lambda one: isinstance(one, exp.Where)):
            if isinstance(part, exp.Literal | exp.JSONPathKey):
                yield part.name


def is_constant(node: exp.Expr) -> bool:
    if isinstance(node, exp.Cast | exp.Paren | exp.Neg | exp.Any | exp.All):
        return is_constant(node.this)
    if isinstance(node, exp.Array):
        return all(map(is_constant, node.expressions))
    return isinstance(node, exp.Literal | exp.Null)


def tidied_by(node: exp.Expr) -> exp.Expr | None:
    """The `phone` of `trim(phone)` or `coalesce(phone, '')`: comparing these singles out no part of it."""
    if isinstance(node, exp.Paren):
        return node.this  # type: ignore[no-any-return]
    if isinstance(node, exp.Cast):  # with a length, it would cut
        return node.this if node.to.is_type("text", "varchar") and not node.to.expressions else None
    if isinstance(node, exp.Trim):
        return None if node.expression else node.this
    if isinstance(node, exp.Anonymous) and node.expressions:
        name, (first, *others) = node.name.lower(), node.expressions
        if (name in _TIDYING and not others) or (name in _ABOUT_NULL and all(map(is_constant, others))):
            return first  # type: ignore[no-any-return]
    return None
