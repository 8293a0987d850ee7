"""Where a name is defined, and where it is used. It goes by spelling: no types are worked out."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from treadle.core.retrieval import Hit
from treadle.retrieval.chunks import LONGEST
from treadle.retrieval.database import File
from treadle.retrieval.grammars import language_of, parse
from treadle.retrieval.outline import MINOR_KINDS
from treadle.retrieval.scope import Scope
from treadle.retrieval.words import expression, indexed

_PROSE_NODES = re.compile(r"comment|string|char|text|regex")


class Definition(NamedTuple):
    file: File
    line: int
    last: int
    title: str
    is_minor: bool


def definitions_of(scope: Scope, spelt: str) -> list[Definition]:
    """Of `name`, `Class.name` or `module::name`. Another case is accepted only if nothing has this one."""
    *owners, name = _parts(spelt)
    sql = "SELECT file, line, last, name, owner, kind FROM symbols WHERE name = ? COLLATE NOCASE"
    rows = scope.db.rows(sql, name).fetchall()
    files = {file.id: file for file in scope.files({row[0] for row in rows})}
    rows = [row for row in rows if row[0] in files]
    found = [
        Definition(files[file], line, last, f"{owner}.{name}".lstrip("."), kind in MINOR_KINDS)
        for file, line, last, name, owner, kind in [row for row in rows if row[3] == name] or rows
        if not owners or {*owners} <= {*re.findall(r"[\w$]+", f"{files[file].path} {owner}")}
    ]
    return sorted(found, key=lambda one: (one.file.role, one.is_minor, one.title.count("."), one.file.path, one.line))


def definitions(scope: Scope, name: str, limit: int) -> list[Hit]:
    allowed = (one for one in definitions_of(scope, name) if scope.allows(one.file))
    return [hit_for(scope, one) for one in islice(allowed, limit)]


def hit_for(scope: Scope, definition: Definition) -> Hit:
    file, line, last, title, _ = definition
    return Hit(file.path, line, "\n".join(scope.db.text(file.id).split("\n")[line - 1 : last])[:LONGEST], title)


def references(scope: Scope, spelt: str, limit: int) -> list[Hit]:
    """Lines of code, without comments, strings and the definitions. Files that also name the owner come first."""
    *owners, name = _parts(spelt)
    with_owner = _mentioning(scope, " ".join([*owners, name])) if owners else set()
    files = [file for file in scope.files(_mentioning(scope, name)) if language_of(file.path)]
    files.sort(key=lambda file: (file.id not in with_owner, file.role, file.path))
    return list(islice((hit for file in files if scope.allows(file) for hit in uses(scope, file, name)), limit))


def _parts(spelt: str) -> list[str]:
    """`def a.b(c)` gives a and b."""
    last_word = re.sub(r"\(.*", "", spelt, flags=re.DOTALL).split()[-1:]
    return re.findall(r"[\w$~]+", "".join(last_word)) or [""]


def _mentioning(scope: Scope, text: str) -> set[int]:
    if not (words := indexed(text).split()):
        return set()
    return {file for (file,) in scope.db.rows("SELECT rowid FROM file_words(?)", expression(words, "AND"))}


def uses(scope: Scope, file: File, name: str) -> Iterator[Hit]:
    """Each line of the file that has the name in its code, with the definition that the line is in."""
    source = scope.db.text(file.id).encode()
    spelt = re.escape(name.encode())
    matches = list(re.finditer(rb"%s(?<![\w$]%s)(?![\w$])" % (spelt, spelt), source))
    if not matches:
        return
    root = parse(language_of(file.path), source).root_node
    lines = source.split(b"\n")
    symbols = scope.db.rows("SELECT line, last, name, owner, kind FROM symbols WHERE file = ?", file.id).fetchall()
    defining = {line for line, _, other, *_ in symbols if other == name}
    blocks = [(first, last, f"{owner}.{own}") for first, last, own, owner, kind in symbols if kind not in MINOR_KINDS]
    latest = 0
    for match in matches:
        node = root.descendant_for_byte_range(*match.span())
        if node is None:
            continue
        line = source.count(b"\n", node.start_byte, match.start()) + node.start_point[0] + 1
        if line == latest:
            continue
        if line in defining:
            defining.remove(line)
        elif not _PROSE_NODES.search(node.type):
            latest = line
            innermost = next((title for first, last, title in reversed(blocks) if first <= line <= last), "")
            yield Hit(file.path, line, lines[line - 1].decode()[:LONGEST], innermost.lstrip("."))
