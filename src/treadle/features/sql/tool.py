"""The Sql tool. All that does the work is imported at the first call."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from treadle.core.context import Context
from treadle.core.databases import TITLES
from treadle.core.display import Display, Summary
from treadle.core.effects import Effect, UseDatabase
from treadle.core.errors import ToolError, TreadleError
from treadle.core.extension import Extension
from treadle.core.prompts import sections
from treadle.core.text import suggestion
from treadle.core.tool import Tool, ToolOutput, about
from treadle.features.sql.databases import Database

if TYPE_CHECKING:
    from treadle.features.sql.requests import Request


class SqlInput(Struct):
    database: str
    query: Annotated[str, Meta(max_length=1_000_000)]
    dry_run: Annotated[bool, about("Try a write, and take it back")] = False


class Sql(Tool[SqlInput]):
    name = "Sql"
    description = sections(__file__)[name]
    input_type = SqlInput
    foreign = True  # rows are written by an application's users

    def __init__(self, databases: Mapping[str, Database]) -> None:
        self._databases = databases
        self._previewed: dict[str, list[int | None]] = {}  # by call, the numbers of rows that the user was shown

    def effects(self, args: SqlInput, context: Context) -> Sequence[Effect]:
        return [UseDatabase(args.database, self._request(args, context).access)]

    def subject(self, args: SqlInput) -> str:
        return f"{args.database}: {args.query}"

    async def preview(self, args: SqlInput, context: Context) -> Display | None:
        from treadle.features.sql.previewing import preview

        if (request := self._request(args, context)).access == "read":
            return None
        display, self._previewed[context.grant.call_id] = await preview(request, context)
        return display

    async def run(self, args: SqlInput, context: Context) -> ToolOutput:
        from treadle.features.sql import migrating, reading, writing

        request, previewed = self._request(args, context), self._previewed.pop(context.grant.call_id, [])
        try:
            if request.access == "migrate":
                return await migrating.migrate(request, context)
            if request.access == "write":
                return await writing.write(request, previewed, context)
            return await reading.read(request, context)
        except TreadleError as error:
            return ToolOutput(str(error), is_error=True, display=Summary(str(error)))

    def _request(self, args: SqlInput, context: Context) -> "Request":
        from treadle.features.sql.requests import request_for

        if not (database := self._databases.get(args.database)):
            hint, known = suggestion(args.database, self._databases), ", ".join(self._databases)
            raise ToolError(f"There is no database named {args.database}.{hint} The databases: {known}.")
        return request_for(database, args.query, context.state, is_dry_run=args.dry_run)


class Databases(Extension):
    def __init__(self, databases: Sequence[Database]) -> None:
        self.tools = [Sql({database.name: database for database in databases})]
        self._listing = ", ".join(map(_introduced, databases))

    async def before_request(self, context: Context) -> None:
        if any(spec.name == Sql.name for spec in (*context.briefing.tools, *context.unlisted_tools())):
            context.note(f"The databases for Sql: {self._listing}.", topic="databases")


def _introduced(database: Database) -> str:
    if database.fault:
        return f"{database.name} (not usable)"
    return f"{database.name} ({TITLES[database.dialect]}, {'writable' if database.settings.writable else 'read-only'})"
