"""Finds the syntax errors that an edit has added. It would rather miss one than raise a false alarm."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from treadle.core.retrieval import SyntaxFault
from treadle.retrieval.grammars import has_grammars, language_of, parse

if TYPE_CHECKING:
    from tree_sitter import Node

_MOST_FAULTS = 200
_PAIRS = {")": "(", "]": "[", "}": "{"}
# The project's Python may be newer than the one that runs Treadle.
_NEWER_PYTHON = re.compile(
    r"""^\s*(type \w|lazy |except\b.*,|(async def|def|class) \w+\[)|\b(r?[ft]|[ft]r)["']""", re.I
)
_TEMPLATE = re.compile(r"\{%|\{\{ ?(cookiecutter|\w+ \}\})|<%[= ]|@flow\b")
_NOT_C_CODE = re.compile(
    r"""//(?:\\\n|.)*|/\*[\s\S]*?\*/|R"(\w*)\([\s\S]*?\)\1"|"(?:\\[\s\S]|[^"\\\n])*"|(?<![0-9a-fA-F])'(?:\\.|[^'\\\n])+'"""
    r"|^[ \t]*#[ \t]*(?P<directive>\w*)(?:\\\n|/\*[\s\S]*?\*/|.)*|(?P<bracket>[()\[\]{}])",
    re.MULTILINE,
)


def added_faults(path: str, before: str, after: str) -> list[SyntaxFault]:
    """A file that was faulty already must have become more so."""
    language = language_of(path)
    if not language or not (faults := _faults(language, after)) or _TEMPLATE.search(after[:2_000]):
        return []
    earlier = _faults(language, before)
    if len(faults) <= len(earlier):
        return []
    old = Counter(fault.text.strip() for fault in earlier)
    return [fault for fault in faults if not old[fault.text.strip()]]


def _faults(language: str, text: str) -> list[SyntaxFault]:
    lines = text.split("\n")
    if language == "python":
        found = _in_python(text, lines)
    elif language in ("c", "cpp"):
        found = _unpaired(text) or _missing_semicolons(language, text, lines)
    else:
        found = _by_grammar(language, text)
    first_on_each_line = dict(reversed(found))
    return [
        SyntaxFault(line, what, lines[min(line, len(lines)) - 1]) for line, what in sorted(first_on_each_line.items())
    ]


def _in_python(text: str, lines: list[str]) -> list[tuple[int, str]]:
    """Python's own parser is exact, and knows about indentation. The grammar knows newer syntax."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except SyntaxError as error:
        line = max(error.lineno or 1, 1)
        near = lines[line - 1 : max(error.end_lineno or 0, line)]
        if "f-string" not in error.msg and not any(map(_NEWER_PYTHON.search, near)):
            return [(line, error.msg)]
        found = _by_grammar("python", text)
        return [
            (line, what) for line, what in found if not re.search(r"(type|def|class) \w+\[.*=|lazy ", lines[line - 1])
        ]
    except (ValueError, RecursionError, MemoryError):
        pass
    return []


def _by_grammar(language: str, text: str) -> list[tuple[int, str]]:
    return [
        (node.start_point[0] + 1, f"missing {node.type}" if node.is_missing else "cannot be parsed")
        for node in _faulty_nodes(language, text)
    ]


def _faulty_nodes(language: str, text: str) -> Iterator["Node"]:
    """The innermost, which are nearest to the cause."""
    if not has_grammars():
        return
    root = parse(language, text.encode()).root_node
    waiting = [root] if root.has_error else []
    found = 0
    while waiting and found < _MOST_FAULTS:
        node = waiting.pop()
        if inner := [child for child in node.children if child.has_error]:
            waiting += reversed(inner)
        else:
            found += 1
            yield node


def _unpaired(text: str) -> list[tuple[int, str]]:
    """Macros defeat any grammar of C, but seldom the pairing of brackets. Of an #if, the first branch counts."""
    opened: list[re.Match[str]] = []
    is_skipped: list[bool] = []
    for token in _NOT_C_CODE.finditer(text):
        directive, bracket = token["directive"] or "", token["bracket"]
        if directive.startswith("if"):
            is_skipped.append(bool(re.search(r"if\s+0\b", token[0])))
        elif directive.startswith("el") and is_skipped:
            is_skipped[-1] = True
        elif directive == "endif":
            is_skipped[-1:] = []
        elif bracket and not any(is_skipped):
            if bracket not in _PAIRS:
                opened.append(token)
            elif not opened:
                return [(text.count("\n", 0, token.start()) + 1, f"{bracket} closes nothing")]
            elif opened[-1][0] == _PAIRS[bracket]:
                opened.pop()
            else:
                break
    return [(text.count("\n", 0, token.start()) + 1, f"{token[0]} is never closed") for token in opened[-1:]]


def _missing_semicolons(language: str, text: str, lines: list[str]) -> list[tuple[int, str]]:
    """Only after a plain statement, with nothing near that could be a macro."""
    found = []
    for node in _faulty_nodes(language, text):
        row, column = node.start_point
        is_at_end = node.is_missing and node.type == ";" and not lines[row].encode()[column:].strip()
        near = "\n".join(lines[row : row + 2])
        if (
            is_at_end
            and re.match(r"\s+(return\b|.* [-+*|]?= )", near)
            and not re.search(r"[A-Z_]{2}|#|\\|template", near)
        ):
            found.append((row + 1, "missing ;"))
    return found
