"""Rewrites valid code that a grammar stumbles over as code that it knows. Every byte keeps its place."""

import re
from collections.abc import Callable
from functools import cache

Rewrite = Callable[[bytes], bytes]
Rules = list[tuple[bytes, Rewrite]]  # what a pattern's groups match is rewritten


def _filled(byte: bytes) -> Rewrite:
    return lambda text: byte * len(text)


def _spelt(word: bytes) -> Rewrite:
    return lambda text: word.ljust(len(text))


_blank = _filled(b" ")
_COMMENT = rb"(?://.*+|/\*(?>[^*/]++|\*(?!/)|/(?!\*))*+\*/)"
_TYPE_END = rb"""[\w>\])}"']"""
_BREAK_AFTER_TYPE = rb"(?:\n(?<=%s\n)(?<!=>\n)| //(?<=%s //)(?<!=> //).*+\n)" % (_TYPE_END, _TYPE_END)
_DIRECTIVE = rb"^[ \t]*#(?>\\\n|.)*+"

_SCRIPT: Rules = [
    # export * from "./a" with { type: "json" }, and import defer * as a
    (rb"""from ["'][^"'\n]*["'] ((?:with|assert) ?\{[^{}\n]*\})|import (defer) \*""", _blank),
]
_JSX: Rules = [(rb"(&+)", _filled(b"|"))]  # <p>Q & A</p>. Outside JSX, either sign fits where the other does.
_TYPESCRIPT: Rules = [
    *_SCRIPT,
    # interface Box<in out T>
    (rb"[<,/]\s*+(in out|in|out) (?=[A-Z_$])", _blank),
    # A generic call signature, after one with no semicolon. Other comments are passed over.
    (rb"//.*+\n|%s(?>\s*+%s)*+\s*( )(?=<(?:\n|.*>\())" % (_BREAK_AFTER_TYPE, _COMMENT), _spelt(b";")),
    # export type * from "./a", and static accessor size
    (rb"export (type) \*|static (accessor) (?=[\w#])", _blank),
    # load<typeof import("./a")>(), and import("./a").Box<T>[]
    (rb"""<typeof (import\([^()\n]*\))|(import\([^()\n]*\))\.[A-Z]""", _filled(b"_")),
]
_C: Rules = [
    # PyAPI_FUNC(int) name(...)
    (rb"^([A-Z]\w*[A-Z]\()[\w *]+(\))(?= +\**\w+ ?[(;\[])", _blank),
    # class ANY_MACRO Name {
    (rb"\b(?:class|struct) ([A-Z][A-Z0-9]*_[A-Z0-9_]+)(?= \w+\s*(?:final\b|[:{]))", _blank),
    # LIB_API int LIB_CALL name(...), and a line that says __BEGIN_DECLS
    (
        rb"%s|\b([A-Z0-9_]*(?:API|EXPORT|EXTERN|CALL|INLINE)\d?)(?=\s+[A-Za-z_])" % _DIRECTIVE
        + rb"|^((?:[A-Z_]*_(?:BEGIN|END)|(?:BEGIN|END)_)[A-Z_]*)$",
        _blank,
    ),
]
_RUST: Rules = [
    # Items inside a macro, as in cfg_net! { pub mod tcp; }. The grammar lets an extern block hold any item.
    (rb"^ *(?!quote)(\w{5,}!) \{(?=\s*(?:#|//|(?:pub|use|mod|impl|fn|async|struct|enum)\b))", _spelt(b"extern")),
    # unsafe extern "C" { safe fn abs(n: i32) -> i32; }
    (rb'(unsafe) extern (?:"[\w-]+" )?\{|\b(safe) (?:fn|static) ', _blank),
]
_JAVA: Rules = [
    # import module java.base, and case Shape.Circle(var radius)
    (rb"import (module) \w|(?:case|instanceof) ((?:\w+\.)+)\w+\(", _blank),
    # A statement before super(...)
    (rb"[;}]\s*+(super|this)\(", _filled(b"_")),
]
_RULES: dict[str, Rules] = {
    "javascript": _SCRIPT + _JSX,
    "typescript": _TYPESCRIPT,
    "tsx": _TYPESCRIPT + _JSX,
    "go": [(rb'\b(new)\((?=["\d-]|(?!func)[\w.]+\()', _filled(b"_"))],  # of a value, not a type
    "rust": _RUST,
    "java": _JAVA,
    "c": _C,
    "cpp": _C,
}


def with_workarounds(language: str, source: bytes) -> bytes:
    result = bytearray(source)
    for pattern, rewrite in _rules_for(language):
        for match in pattern.finditer(source):
            for group, text in enumerate(match.groups(), 1):
                if text:
                    result[match.start(group) : match.end(group)] = rewrite(text)
    return bytes(result)


@cache
def _rules_for(language: str) -> list[tuple[re.Pattern[bytes], Rewrite]]:
    return [(re.compile(pattern, re.MULTILINE), rewrite) for pattern, rewrite in _RULES.get(language, ())]
