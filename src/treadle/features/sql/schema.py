"""The schema, as `.schema` lists it."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from treadle.core.context import Context
from treadle.core.databases import Connection, Dialect, Relation
from treadle.core.display import Summary
from treadle.core.errors import ToolError
from treadle.core.text import count, one_line, suggestion
from treadle.core.tool import ToolOutput
from treadle.features.sql.catalog import Catalog
from treadle.features.sql.sensitivity import MASK, folded
from treadle.features.sql.statements import quoted_name

_MOST_WITH_COLUMNS = 300


def described(connection: Connection, catalog: Catalog, tables: Sequence[str], context: Context) -> ToolOutput:
    if tables:
        return _definitions(connection, catalog, tables)
    relations = connection.relations()
    catalog.learn(relations)
    text = ""
    if len(relations) <= _MOST_WITH_COLUMNS:
        text = "\n".join(_line(catalog, relation) for relation in relations) or "There are no tables."
    if not 0 < len(text) < context.output_limit:
        text = ", ".join(_heading(relation, catalog.dialect) for relation in relations)
        text += "\n[Too many to list their columns. Use `.schema NAME`.]"
    return ToolOutput(text, display=Summary(count(len(relations), "table")))


def _definitions(connection: Connection, catalog: Catalog, tables: Sequence[str]) -> ToolOutput:
    relations = [relation for table in tables for relation in _named(connection, catalog, table)]
    parts, lines = connection.parts([relation.name.lower() for relation in relations]), []
    for relation in relations:
        lines.append(_line(catalog, relation))
        if relation.is_in_path or catalog.dialect != "mysql":  # whose parts are those of the current database
            own = (part for part in parts if part.table == relation.name and part.schema in ("", relation.schema))
            shown = [part for part in own if not part.is_inline]
            lines += (f"{part.create};" for part in sorted(shown, key=lambda part: part.kind not in ("table", "view")))
    return ToolOutput("\n".join(lines), display=Summary(count(len(relations), "table")))


def _named(connection: Connection, catalog: Catalog, table: str) -> list[Relation]:
    schema, _, name = (part.strip("\"`'[]") for part in table.rpartition("."))
    if relations := catalog.relations(schema, name):
        return relations
    every, pattern = connection.relations(), name.lower().replace("%", "*")
    if matching := [one for one in every if schema in ("", one.schema) and fnmatchcase(one.name.lower(), pattern)]:
        return matching
    hint = suggestion(table, (_title(relation, catalog.dialect) for relation in every))
    raise ToolError(f"There is no table {table}.{hint} `.schema` lists them.")


def _line(catalog: Catalog, relation: Relation) -> str:
    shape, columns = catalog.shape_of(relation), []
    for column in relation.columns:
        is_masked = any(shape.taints_of(folded(column.name)))
        choices = f"({', '.join(map(repr, column.choices))})" if column.choices else ""
        name = _spelt(column.name, catalog.dialect)
        marks = ("key" if column.is_key else "", MASK if is_masked else "")
        columns.append(" ".join(filter(None, (name, column.type + choices, *marks, _remark(column.comment)))))
    noun = "table" if relation.query is None else "view"
    return f"{noun} {_heading(relation, catalog.dialect)} ({', '.join(columns)})"


def _heading(relation: Relation, dialect: Dialect) -> str:
    return f"{_title(relation, dialect)} {_remark(relation.comment)}".rstrip()


def _remark(comment: str) -> str:
    return f"/* {one_line(comment, 60)} */" if comment else ""


def _title(relation: Relation, dialect: Dialect) -> str:
    name = _spelt(relation.name, dialect)
    return name if relation.is_in_path else f"{_spelt(relation.schema, dialect)}.{name}"


def _spelt(name: str, dialect: Dialect) -> str:
    """As a query must write it. Without quotes, PostgreSQL puts a name in lower case."""
    if re.fullmatch(r"(?!\d)[\w$]+", name) and not (dialect == "postgres" and re.search("[A-Z]", name)):
        return name
    return quoted_name(name, dialect)
