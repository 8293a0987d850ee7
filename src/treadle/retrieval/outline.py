"""What a source file defines and imports."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from treadle.retrieval.grammars import outline_query, parse

if TYPE_CHECKING:
    from tree_sitter import Node

MINOR_KINDS = ("variable", "field", "declaration")
_MOST_IN_A_USE = 200
_LONGEST_NAME = 200


class Symbol(Struct):
    """Lines count from 0. A "scope", such as a namespace or an `impl`, names what is in it but defines nothing."""

    name: str
    owner: str  # the names around it, joined by dots
    kind: str
    line: int  # of its name
    first: int
    last: int
    depth: int = 0

    @property
    def full_name(self) -> str:
        return f"{self.owner}.{self.name}" if self.owner else self.name


class Outline(Struct):
    symbols: list[Symbol] = []
    imports: list[tuple[int, str]] = []


def outline_of(language: str, text: str) -> Outline:
    from tree_sitter import QueryCursor

    outline, found = Outline(), dict[int, tuple["Node", Symbol]]()
    for _, captures in QueryCursor(outline_query(language)).matches(parse(language, text.encode()).root_node):
        if "import" in captures:
            node = captures["import"][0]
            outline.imports += ((node.start_point[0], target) for target in _targets(language, node))
            continue
        name, owner = captures.pop("name")[0], captures.pop("owner", None)
        ((kind, (node, *_)),) = captures.items()
        symbol = _symbol(kind, node, name, _text(owner[0]) if owner else "")
        if symbol and (name.start_byte not in found or kind == "function"):  # `const f = () => ...` matches twice
            found[name.start_byte] = node, symbol
    around: list[tuple[int, Symbol]] = []
    for node, symbol in sorted(found.values(), key=lambda pair: (pair[0].start_byte, -pair[0].end_byte)):
        while around and around[-1][0] <= node.start_byte:
            around.pop()
        if around:
            outer = around[-1][1]
            if symbol.kind in MINOR_KINDS and outer.kind == "function":
                continue  # a local
            symbol.owner = ".".join(filter(None, (outer.full_name, symbol.owner)))[-_LONGEST_NAME:]
        symbol.depth = len(around)
        outline.symbols.append(symbol)
        if symbol.kind not in MINOR_KINDS:
            around.append((node.end_byte, symbol))
    return outline


def _symbol(kind: str, node: "Node", name: "Node", owner: str) -> Symbol | None:
    while name.type.endswith("declarator") and name.named_child_count:  # C wraps a name in its type
        if name.type == "function_declarator" and kind in MINOR_KINDS:
            kind = "declaration"
        name = name.child_by_field_name("declarator") or name.named_children[-1]
    if kind == "variable" and (value := node.child_by_field_name("value")) and _text(value).startswith("require("):
        return None  # it is defined where it comes from
    spelt = _text(name)[:_LONGEST_NAME]
    if owner or not spelt.isidentifier():
        whole = re.sub(r"<[^<>]*>|\[.*\]", "", f"{owner}::{spelt}")
        if not (parts := re.findall(r"operator\s*\W+|[\w$~#]+", whole)):
            return None
        owner, spelt = ".".join(parts[:-1]), parts[-1]
    first, (last, column) = node.start_point[0], node.end_point
    return Symbol(spelt, owner, kind, name.start_point[0], first, max(first, last - (column == 0)))


def _targets(language: str, node: "Node") -> Iterator[str]:
    """What an import names, as the language spells it. `from a import b` gives a.b."""
    if language == "python":
        module = node.child_by_field_name("module_name")
        start = re.sub(r"(?<=\w)$", ".", "".join(_text(module).split())) if module else ""
        names = [_text(one.child_by_field_name("name") or one) for one in node.children_by_field_name("name")]
        yield from (start + name for name in names or ["*"])
    elif language == "java":
        yield re.sub(r"^import\s+(static\s)?|[\s;]", "", _text(node))
    elif node.type == "mod_item":
        yield f"self::{_text(node.child_by_field_name('name') or node)}"
    elif language == "rust":
        yield from _uses(node)
    else:
        yield _text(node).strip("\"'`>")  # a < stays, as it says where a header is looked for


def _uses(top: "Node") -> Iterator[str]:
    """Spreads out `a::{b, c::d}`."""
    waiting = [("", top)]
    for _ in range(_MOST_IN_A_USE):
        if not waiting:
            return
        start, node = waiting.pop()
        path = node.child_by_field_name("path")
        if node.type == "use_list":
            waiting += ((start, child) for child in node.named_children if not child.is_extra)
        elif node.type == "scoped_use_list":
            waiting.append((f"{start}{_text(path)}::" if path else start, node.named_children[-1]))
        else:
            yield start + _text(path if path and node.type == "use_as_clause" else node)


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")
