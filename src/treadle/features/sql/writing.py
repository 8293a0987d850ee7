"""Runs writes, in one transaction."""

from collections.abc import Sequence

from msgspec import Struct

from treadle.core.context import Context
from treadle.core.databases import Connection, Relation
from treadle.core.display import Summary
from treadle.core.errors import ToolError
from treadle.core.text import count, some
from treadle.core.tool import ToolOutput
from treadle.features.sql.catalog import Catalog
from treadle.features.sql.changes import Change, change_of
from treadle.features.sql.copying import check_change, traced
from treadle.features.sql.reading import catalog_for, guarded
from treadle.features.sql.requests import Request
from treadle.features.sql.shapes import Shape
from treadle.features.sql.showing import Rows, masked, shown
from treadle.features.sql.statements import Tokens

NO_UNDO = "`treadle undo` does not cover databases."


class Written(Struct, frozen=True):
    change: Change
    number: int
    returned: Rows


async def write(request: Request, previewed: Sequence[int | None], context: Context) -> ToolOutput:
    done, is_complete = await request.database.perform("write", lambda one: _transact(one, request, previewed))
    numbers = "; ".join(f"{count(one.number, 'row')} by {one.change.verb.upper()}" for one in done[:20])
    if request.is_dry_run:
        ending = "Nothing was kept." if is_complete else "Some of it could not be rolled back."
        text = f"Dry run: {count(sum(one.number for one in done), 'row')} would be changed. {ending}"
    else:
        text = f"Committed: {count(sum(one.number for one in done), 'row')} changed. {NO_UNDO}"
    if len(done) > 1:
        text += f"\n{numbers}; …" if len(done) > 20 else f"\n{numbers}"
    if done[-1].returned.names:
        return shown(done[-1].returned, context, text)
    return ToolOutput(text, display=Summary(text.partition("\n")[0]))


def _transact(connection: Connection, request: Request, previewed: Sequence[int | None]) -> tuple[list[Written], bool]:
    """What each statement did, and for a dry run whether all of that was taken back."""
    catalog, done = catalog_for(request, connection), list[Written]()
    if request.is_dry_run:
        tables = (
            one for statement in request.statements for one in targets(catalog, change_of(statement, catalog.dialect))
        )
        if lasting := [table.name for table in tables if not table.can_roll_back]:
            raise ToolError(f"There can be no dry run, as {some(lasting)} cannot roll back.")
    try:
        for place, statement in enumerate(request.statements):
            done.append(write_one(connection, catalog, statement, request.database.settings.max_rows))
            _check_number(done[-1], previewed[place] if previewed else None)
        with guarded(catalog, writes=True):
            if request.is_dry_run:
                connection.check()
            else:
                connection.commit()
    except ToolError as error:
        fate = "Nothing was changed." if connection.roll_back() else "Tables that cannot roll back keep their changes."
        raise type(error)(f"{failure(request, len(done), error)} {fate}") from None
    return done, not request.is_dry_run or connection.roll_back()


def write_one(connection: Connection, catalog: Catalog, statement: Tokens, most_rows: int = 0) -> Written:
    change = change_of(statement, catalog.dialect)
    with guarded(catalog, writes=True):
        check(catalog, statement, change)
        shape = traced(catalog, change.returning) if change.returning else Shape()
        outcome = connection.run(str(statement), most_rows)
    return Written(change, outcome.changed, masked(outcome, shape, catalog.sensitivity))


def check(catalog: Catalog, statement: Tokens, change: Change) -> None:
    catalog.refuse_calls(statement, writes=True)
    check_change(catalog, change)


def targets(catalog: Catalog, change: Change) -> list[Relation]:
    schemas = set(map(str.lower, change.tables.names))
    return [one for one in catalog.named_in(change.tables) if one.is_in_path or one.schema.lower() in schemas]


def failure(request: Request, done: int, error: ToolError) -> str:
    """The error as a sentence that names its statement. `done` statements ran before that one."""
    is_in_one = request.statements[1:] and done < len(request.statements)
    prefix = f"Statement {done + 1} failed: " if is_in_one else ""
    return f"{prefix}{str(error).rstrip('.')}."


def _check_number(written: Written, previewed: int | None) -> None:
    # The preview's count for a join may be a guess.
    if previewed is not None and written.number > previewed and not written.change.is_a_join:
        raise ToolError(f"It touched {count(written.number, 'row')}, but the user had approved {previewed:,}.")
