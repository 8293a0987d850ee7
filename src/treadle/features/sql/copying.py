"""Keeps a write from putting masked values where the next query would show them."""

from collections.abc import Iterator

from treadle.core.errors import ToolError
from treadle.features.sql.alterations import actions_of, renames_in, tables_of
from treadle.features.sql.catalog import Catalog
from treadle.features.sql.changes import Change, split_columns
from treadle.features.sql.requests import object_of
from treadle.features.sql.sensitivity import folded
from treadle.features.sql.shapes import Shape, Taint, any_of
from treadle.features.sql.statements import Tokens, statements_in


def traced(catalog: Catalog, query: str) -> Shape:
    return any_of([catalog.trace(statement) for statement in statements_in(query, catalog.dialect)])


def check_change(catalog: Catalog, change: Change) -> None:
    if change.rows:
        traced(catalog, change.rows)  # which tells whether its errors could quote a secret
    if not change.flows:
        return
    target = _target(catalog, change)
    for flow in change.flows:
        shape = traced(catalog, flow.query)
        for place, column in enumerate(flow.columns or range(len(target.fields))):
            if isinstance(column, int):
                name = target.fields[column].name if column < len(target.fields) else None
            else:
                name = folded(column)
            taints = [field.taint for field in target.fields if field.name == name]
            if shape.taint_at(place) and Taint.CLEAR in taints:
                raise _refusal(name or "a column")


def _target(catalog: Catalog, change: Change) -> Shape:
    """Looking at it is no use of its secrets."""
    before = catalog.has_met_secrets
    shape = traced(catalog, f"SELECT * FROM {change.tables}")
    catalog.has_met_secrets = before
    return shape


def check_alteration(catalog: Catalog, statement: Tokens) -> None:
    shapes, names = map(catalog.shape_of, catalog.named_in(statement)), set(map(folded, statement.names))
    catalog.has_met_secrets |= any(field.taint and field.name in names for shape in shapes for field in shape.fields)
    if exposed := [*_renamed(catalog, statement), *_filled(catalog, statement), *_created(catalog, statement)]:
        raise _refusal(exposed[0])


def _renamed(catalog: Catalog, statement: Tokens) -> Iterator[str]:
    """The columns that a new name would unmask."""
    for rename in renames_in(statement):
        secrets = _secrets_of(catalog, rename.table)
        if rename.is_of_table:
            by_name = (name for name in secrets if _is_masked(catalog, rename.old, name))
            yield from (name for name in by_name if not _is_masked(catalog, rename.new, name))
        elif folded(rename.old.last_name) in secrets and not _is_masked(catalog, rename.table, rename.new.last_name):
            yield rename.new.last_name


def _filled(catalog: Catalog, statement: Tokens) -> Iterator[str]:
    """The unmasked columns that an ALTER TABLE would fill from masked ones."""
    for action in actions_of(statement):
        table, name = tables_of(statement)[0], folded(action.column.last_name)
        secrets = _secrets_of(catalog, table)
        value = action.rest.part(action.rest.find("USING", "DEFAULT"), action.rest.find("AFTER", "REFERENCES"))
        is_masked = name in secrets or _is_masked(catalog, table, name)
        if name and not is_masked and secrets.intersection(map(folded, value.names)):
            yield name


def _created(catalog: Catalog, statement: Tokens) -> Iterator[str]:
    """The unmasked columns that the query in a CREATE TABLE would fill from masked ones."""
    if statement.key(0) != "CREATE" or not tables_of(statement):
        return
    table, rest = object_of(statement)[1].split_name()
    listed, rest = split_columns(rest)
    if not rest.keywords() & {"SELECT", "TABLE"}:
        return
    has_as = rest.find("AS") < rest.find("SELECT", "WITH", "TABLE")
    query = rest.part(rest.find("AS") + 1 if has_as else rest.find("SELECT", "WITH", "TABLE", "("))
    if query.key(len(query) - 1) == "DATA" and query.key(len(query) - 2) in ("WITH", "NO"):
        query = query.part(0, query.find("WITH", start=1))
    names = [folded(item[0].name) for item in listed.items() if item and catalog.dialect == "postgres"]
    for field in catalog.trace(query).renamed(names).fields:
        if field.taint and not _is_masked(catalog, table, field.name or ""):
            yield field.name or "a column"


def _is_masked(catalog: Catalog, table: Tokens, column: str) -> bool:
    """Even as an integer, which a name like `tokens` is not."""
    return catalog.sensitivity.of_column([table.last_name, str(table)], column, type_="integer")


def _secrets_of(catalog: Catalog, table: Tokens) -> set[str]:
    shapes = catalog.shapes_of(table.part(0, -2).last_name, table.last_name)
    return {field.name for shape in shapes for field in shape.fields if field.taint and field.name}


def _refusal(column: str) -> ToolError:
    return ToolError(
        f"It would put masked values in {column}, which is not masked. "
        "Give that column a name that is, or ask the user to add it to the database's mask list."
    )
