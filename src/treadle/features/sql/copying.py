"""Keeps a write from putting masked values where the next query would show them."""

from treadle.core.errors import ToolError
from treadle.features.sql.alterations import actions_of, renames_in, tables_of
from treadle.features.sql.catalog import Catalog
from treadle.features.sql.changes import Change
from treadle.features.sql.requests import QUERIES, object_of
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
    target = traced_target(catalog, change)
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


def traced_target(catalog: Catalog, change: Change) -> Shape:
    """Looking at it is no use of its secrets."""
    before = catalog.has_met_secrets
    shape = traced(catalog, f"SELECT * FROM {change.tables}")
    catalog.has_met_secrets = before
    return shape


def check_alteration(catalog: Catalog, statement: Tokens) -> None:
    def is_masked(table: Tokens, column: str | None) -> bool:
        return catalog.sensitivity.of_column([table.last_name, str(table)], column or "")

    for rename in renames_in(statement):
        secrets = _secrets_of(catalog, rename.table)
        if rename.is_of_table:
            shown = [name for name in secrets if is_masked(rename.old, name) and not is_masked(rename.new, name)]
        else:
            is_exposed = folded(rename.old.last_name) in secrets and not is_masked(rename.table, rename.new.last_name)
            shown = [rename.new.last_name] * is_exposed
        if shown:
            raise _refusal(shown[0])
    for action in actions_of(statement):
        table, name = tables_of(statement)[0], folded(action.column.last_name)
        secrets = _secrets_of(catalog, table)
        value = action.rest.part(action.rest.find("USING", "DEFAULT"), action.rest.find("AFTER", "REFERENCES"))
        uses_secrets = bool(secrets & set(map(folded, value.names)))
        catalog.has_met_secrets |= uses_secrets or (name in secrets and action.rest.has("TYPE"))
        if name and uses_secrets and name not in secrets and not is_masked(table, name):
            raise _refusal(name)
    if statement.key(0) == "CREATE" and tables_of(statement):
        table, rest = object_of(statement)[1].split_name()
        shape = _result_that_fills(catalog, rest)
        if shown := [field.name or "" for field in shape.fields if field.taint and not is_masked(table, field.name)]:
            raise _refusal(shown[0] or "a column")
    elif statement.key(0) == "CREATE" and object_of(statement)[0] in ("INDEX", "VIEW"):  # which evaluate expressions
        shapes = map(catalog.shape_of, catalog.named_in(statement))
        catalog.has_met_secrets |= any(
            any(shape.taints_of(folded(name))) for shape in shapes for name in statement.names
        )


def _result_that_fills(catalog: Catalog, definition: Tokens) -> Shape:
    """That of the query in a CREATE TABLE, if it has one."""
    names: list[str | None] = []
    if definition.key(0) == "(" and definition.without("(").key(0) not in (*QUERIES, "WITH"):
        listed, definition = definition.split_brackets()
        names = [folded(item[0].name) for item in listed.items() if item and catalog.dialect == "postgres"]
    if not definition.keywords() & {"SELECT", "TABLE"}:
        return Shape()
    has_as = definition.find("AS") < definition.find("SELECT", "WITH", "TABLE")
    query = definition.part(definition.find("AS") + 1 if has_as else definition.find("SELECT", "WITH", "TABLE", "("))
    if query.key(len(query) - 1) == "DATA":  # WITH DATA, or WITH NO DATA
        query = query.part(0, query.find("WITH", start=1))
    return catalog.trace(query).renamed(names)


def _secrets_of(catalog: Catalog, table: Tokens) -> set[str]:
    shapes = catalog.shapes_of(table.part(0, -2).last_name, table.last_name)
    return {field.name for shape in shapes for field in shape.fields if field.taint and field.name}


def _refusal(column: str) -> ToolError:
    return ToolError(
        f"It would put masked values in {column}, which is not masked. "
        "Give that column a name that is, or ask the user to add it to the database's mask list."
    )
