"""Runs a query, and masks what it returns."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.databases import Connection, Outcome, QueryError
from treadle.core.errors import ToolError
from treadle.core.text import one_line
from treadle.core.tool import ToolOutput
from treadle.features.sql import schema
from treadle.features.sql.catalog import Catalog
from treadle.features.sql.contents import masked_in_json
from treadle.features.sql.lineage import ProbeError
from treadle.features.sql.parsing import UntraceableError
from treadle.features.sql.requests import QUERIES, WRITES, Request, lists_settings, verb_of
from treadle.features.sql.sensitivity import MASK, Sensitivity, is_secret_setting
from treadle.features.sql.shapes import Field, Shape, Taint
from treadle.features.sql.showing import Rows, masked, shown
from treadle.features.sql.statements import Tokens

_CLEAR = Shape((Field(None, Taint.CLEAR),), is_exact=False)
_PROBE = (
    "`{}` would reveal a masked column bit by bit. Such a column can only be compared whole (with =, <>, IN or "
    "IS NULL, to constants or to another masked column), counted, grouped or sorted. The user can unmask it."
)


async def read(request: Request, context: Context) -> ToolOutput:
    def work(connection: Connection) -> ToolOutput | Rows:
        catalog = catalog_for(request, connection)
        if not request.statements:
            return schema.described(connection, catalog, request.tables, context)
        return query(connection, catalog, request.statements[0], request.database.settings.max_rows)

    result = await request.database.perform("read", work)
    return shown(result, context) if isinstance(result, Rows) else result


def catalog_for(request: Request, connection: Connection) -> Catalog:
    settings = request.database.settings
    return Catalog(connection, Sensitivity(settings.mask, settings.unmask))


def query(connection: Connection, catalog: Catalog, statement: Tokens, most: int, *, for_user: bool = False) -> Rows:
    """What is `for_user` never reaches the model, so it may filter on anything."""
    catalog.refuse_calls(statement)
    with guarded(catalog):
        shape = _shape(catalog, statement, refuses_probes=not for_user)
        outcome = connection.run(str(statement), most)
    if lists_settings(statement):
        outcome = _without_secret_settings(outcome)
    return masked(outcome, shape, catalog.sensitivity)


def _without_secret_settings(outcome: Outcome) -> Outcome:
    rows = [(name, MASK if is_secret_setting(name or "") else value, *rest) for name, value, *rest in outcome.rows]
    return replace(outcome, rows=rows)


@contextmanager
def guarded(catalog: Catalog, *, writes: bool = False) -> Iterator[None]:
    """Puts errors in words that quote no masked value. A write can stumble on one that it does not name."""
    try:
        yield
    except ProbeError as error:
        raise ToolError(_PROBE.format(error)) from None
    except UntraceableError as error:
        raise ToolError(
            f"Not run: it can reach masked columns, and {error} keeps them from being followed. "
            "Check the syntax, or write it more plainly."
        ) from None
    except QueryError as error:
        may_quote = catalog.has_met_secrets or (writes and not error.is_about_schema)
        if may_quote and error.outline != str(error):
            raise ToolError(f"{error.outline}. The message is withheld, as it could quote a masked value.") from None
        raise ToolError(one_line(masked_in_json(str(error), catalog.sensitivity), 1_000)) from None


def _shape(catalog: Catalog, statement: Tokens, *, refuses_probes: bool) -> Shape:
    verb = verb_of(statement)
    if verb == "EXPLAIN":
        _check_plan(catalog, statement)
    elif verb == "SHOW" and any(token.depth and token.key in QUERIES for token in statement):
        raise ToolError("SHOW may not hold a subquery. Query information_schema instead.")
    elif verb not in ("SHOW", "PRAGMA"):
        return catalog.trace(statement, refuses_probes=refuses_probes)
    elif any(map(catalog.may_return_secrets, statement.names if statement.has("WHERE") else ())):
        raise ToolError("SHOW may not call that function.")
    return _CLEAR


def _check_plan(catalog: Catalog, statement: Tokens) -> None:
    """A plan's row counts tell as much as the query's own."""
    start = statement.find("WITH", *QUERIES, *WRITES)
    options, explained = statement.part(1, start), statement.part(start)
    if verb_of(explained) not in QUERIES or options.keywords() & {"UNION", "INTERSECT", "EXCEPT", "SELECT", "AS"}:
        raise ToolError("EXPLAIN is run only for a query that starts with SELECT or WITH.")
    catalog.trace(explained, refuses_probes=True)
    if catalog.dialect == "mysql" and options and catalog.has_met_secrets:  # it fills in the values of single rows
        raise ToolError("Such a plan can quote masked values. Use a plain EXPLAIN.")
