"""The schema, as `.schema` lists it."""

from treadle.core.databases import Connection, Relation
from treadle.core.display import Summary
from treadle.core.errors import ToolError
from treadle.core.protocols import Context
from treadle.core.text import count, one_line, suggestion
from treadle.core.tool import ToolOutput
from treadle.features.sql.catalog import Catalog
from treadle.features.sql.sensitivity import MASK, folded

_MOST_WITH_COLUMNS = 300


def described(connection: Connection, catalog: Catalog, table: str, context: Context) -> ToolOutput:
    if table:
        return _definition(connection, catalog, table)
    relations = connection.relations()
    catalog.learn(relations)
    text = ""
    if len(relations) <= _MOST_WITH_COLUMNS:
        text = "\n".join(_line(catalog, relation) for relation in relations) or "There are no tables."
    if not 0 < len(text) < context.output_limit:
        text = f"{', '.join(map(_title, relations))}\n[Too many to list their columns. Use `.schema NAME`.]"
    return ToolOutput(text, display=Summary(count(len(relations), "table")))


def _definition(connection: Connection, catalog: Catalog, table: str) -> ToolOutput:
    schema, _, name = (part.strip("\"`'[]") for part in table.rpartition("."))
    if not (relations := catalog.relations(schema, name)):
        hint = suggestion(table, map(_title, connection.relations()))
        raise ToolError(f"There is no table {table}.{hint} `.schema` lists them.")
    lines = []
    for relation in relations:
        parts = connection.parts([relation.name.lower()]) if relation.is_in_path or catalog.dialect != "mysql" else []
        own = (part for part in parts if part.table == relation.name and part.schema in ("", relation.schema))
        lines += [_line(catalog, relation), *(f"{part.create};" for part in own if not part.is_inline)]
    return ToolOutput("\n".join(lines), display=Summary(count(len(relations), "table")))


def _line(catalog: Catalog, relation: Relation) -> str:
    shape, columns = catalog.shape_of(relation), []
    for column in relation.columns:
        is_masked = any(shape.taints_of(folded(column.name)))
        comment = f"/* {one_line(column.comment, 60)} */" if column.comment else ""
        words = (column.name, column.type, "key" * column.is_key, MASK * is_masked, comment)
        columns.append(" ".join(filter(None, words)))
    return f"{'table' if relation.query is None else 'view'} {_title(relation)} ({', '.join(columns)})"


def _title(relation: Relation) -> str:
    return relation.name if relation.is_in_path else f"{relation.schema}.{relation.name}"
