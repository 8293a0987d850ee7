"""What a write would do, for the user who is asked. It is found by queries alone, in a read-only transaction."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.databases import Connection, Relation
from treadle.core.display import Table
from treadle.core.errors import ToolError, TreadleError
from treadle.core.text import count, some
from treadle.features.sql.alterations import losses_in, tables_of
from treadle.features.sql.catalog import names_of
from treadle.features.sql.changes import ROWS_IN_SAMPLE, Change, change_of
from treadle.features.sql.migrating import COMMITS_AT_ONCE
from treadle.features.sql.reading import catalog_for, guarded, query
from treadle.features.sql.requests import WRITES, Request, verb_of
from treadle.features.sql.sensitivity import MASK
from treadle.features.sql.showing import Rows
from treadle.features.sql.statements import Tokens, statements_in
from treadle.features.sql.writing import NO_UNDO, check, targets

_MOST_COUNTED = 50  # statements
_SUMMARIES = {
    "insert": "It would insert {} in {}.",
    "update": "It would update {} in {}.",
    "delete": "It would delete {} in {}.",
}


class Estimate(Struct, frozen=True):
    lines: Sequence[str] = ()
    number: int | None = None
    sample: Rows = Rows()
    tables: Sequence[Relation] = ()
    reactions: Sequence[str] = ()  # the triggers that it may fire, and the tables that it may cascade to


async def preview(request: Request, context: Context) -> tuple[Table, list[int | None]]:
    """The display, and for each statement the most rows that it may touch, where that is certain."""
    try:
        estimates = await request.database.perform("read", lambda one: list(_Previewer(request, one).estimates()))
    except TreadleError as error:
        estimates = [Estimate([f"The rows could not be counted: {error}"])]
    lines = [line for estimate in estimates for line in estimate.lines]
    if request.statements[_MOST_COUNTED:]:
        lines.append(f"Only the first {_MOST_COUNTED} statements were counted.")
    if request.statements[1:] and any(estimate.number is not None for estimate in estimates):
        lines.append("Each statement is counted on the data as it is now.")
    if reactions := list(dict.fromkeys(name for estimate in estimates for name in estimate.reactions)):
        lines.append(f"Triggers or foreign keys may change more rows: {some(reactions)}.")
    tables = [table for estimate in estimates for table in estimate.tables]
    lines += dict.fromkeys(_warnings(request, tables, context))
    sample = max(estimates, key=lambda estimate: (estimate.number or 0, len(estimate.sample.rows))).sample
    limits = [estimates[0].number] + [None] * (len(request.statements) - 1)  # the others depend on those before
    return (sample if sample.rows else Rows()).as_table("\n".join(lines), context), limits


def _warnings(request: Request, tables: Sequence[Relation], context: Context) -> Iterator[str]:
    for table in tables:
        if not table.can_roll_back:
            yield f"{table.name} cannot roll back, so a failure would leave it partly changed."
    is_mysql_migration = (request.access, request.database.dialect) == ("migrate", "mysql")
    if request.is_dry_run and is_mysql_migration:
        yield "This is a dry run, on empty copies of the tables in a scratch database."
    elif request.is_dry_run:
        yield "This is a dry run: it runs and is rolled back, and holds its locks until then."
    else:
        yield NO_UNDO
        if is_mysql_migration:
            yield COMMITS_AT_ONCE
        if request.access == "migrate":
            yield context.state[request.key]  # what its dry run found


def _narrowed(change: Change, tables: list[Relation]) -> tuple[Change, list[Relation]]:
    """To the one table of a MySQL join that is written, whose rows the join may repeat."""
    if len(change.written) != 1:
        return change, tables
    [alias] = change.written
    words = [token.name for token in change.tables if token.key != "AS"]
    names = {alias, *(name for name, following in pairwise(words) if following == alias)}
    written = [table for table in tables if table.name in names]
    keys = [f"`{alias}`.`{column.name}`" for table in written for column in table.columns if column.is_key]
    if len(written) != 1 or not keys:
        return change, tables
    rows = f"{change.rows} GROUP BY {', '.join(keys)} HAVING count({keys[0]}) > 0"
    return replace(change, rows=rows), written


class _Previewer:
    def __init__(self, request: Request, connection: Connection) -> None:
        self._request, self._connection = request, connection
        self._catalog = catalog_for(request, connection)

    def estimates(self) -> Iterator[Estimate]:
        for statement in self._request.statements[:_MOST_COUNTED]:
            try:
                yield self._write(statement) if verb_of(statement) in WRITES else self._alteration(statement)
            except ToolError as error:
                yield Estimate([f"The rows could not be counted: {error}"])

    def _write(self, statement: Tokens) -> Estimate:
        change = change_of(statement, self._catalog.dialect)
        tables = targets(self._catalog, change)
        with guarded(self._catalog):
            check(self._catalog, statement, change)
        if change.is_a_join and not statement.has("ORDER", "LIMIT"):
            change, tables = _narrowed(change, tables)
        number = self._count(change.rows) if change.number is None else change.number
        names = some([table.name for table in tables]) or str(change.tables)
        lines = [_SUMMARIES[change.verb].format(count(number, "row"), names)]
        if change.may_overwrite:
            lines.append("Rows that are there already may be overwritten.")
        can_cascade = change.verb != "insert" or change.may_overwrite
        reactions = [name for table in tables for name in (*table.triggers, *(table.cascades if can_cascade else ()))]
        sample = self._sample(change.samples) or self._spelt_out(change, tables)
        return Estimate(lines, number, sample, tables, reactions)

    def _alteration(self, statement: Tokens) -> Estimate:
        lines, sample = [], None
        for table in tables_of(statement) if statement.key(0) != "CREATE" else ():
            if self._catalog.relations(table.part(0, -2).last_name, table.last_name):
                lines.append(f"{table.last_name} holds {count(self._count(f'SELECT 1 FROM {table}'), 'row')}.")
                sample = sample or self._sample([f"SELECT * FROM {table}"] if any(losses_in(statement)) else [])
        return Estimate(lines, sample=sample or Rows())

    def _count(self, rows: str) -> int:
        return int(self._query(f"SELECT count(*) FROM ({rows}) AS touched").rows[0][0])

    def _sample(self, queries: Sequence[str]) -> Rows | None:
        for text in queries:
            with suppress(ToolError):  # a new value may be one that only a write can make
                return self._query(text)
        return None

    def _query(self, text: str) -> Rows:
        [statement] = statements_in(text, self._catalog.dialect)
        self._connection.run("SAVEPOINT preview")  # after an error, PostgreSQL would refuse all else
        try:
            return query(self._connection, self._catalog, statement, ROWS_IN_SAMPLE, for_user=True)
        except ToolError:
            self._connection.run("ROLLBACK TO SAVEPOINT preview")
            raise

    def _spelt_out(self, change: Change, tables: Sequence[Relation]) -> Rows:
        names = change.columns or [column.name for table in tables[:1] for column in table.columns]
        known_as = [name for table in tables for name in names_of(table)]
        secret = [self._catalog.sensitivity.of_column(known_as, name) for name in names]
        rows = [row for row in change.values if len(row) == len(names)]
        return Rows(names, [[MASK if hide else cell for cell, hide in zip(row, secret, strict=True)] for row in rows])
