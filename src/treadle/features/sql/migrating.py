"""Changes to the schema: first a dry run, which also tries the rollback script, and then the real thing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from treadle.core.context import Context
from treadle.core.databases import Connection, Part
from treadle.core.display import Summary, Table
from treadle.core.errors import ToolError
from treadle.core.text import count, some
from treadle.core.tool import ToolOutput
from treadle.features.sql.alterations import losses_in, renames_in
from treadle.features.sql.changes import change_of
from treadle.features.sql.copying import check_alteration
from treadle.features.sql.reading import catalog_for, guarded
from treadle.features.sql.requests import WRITES, Request, verb_of
from treadle.features.sql.rollback import differences, script_back
from treadle.features.sql.statements import Tokens
from treadle.features.sql.writing import NO_UNDO, check, failure, write_one

COMMITS_AT_ONCE = "MySQL commits each change to the schema at once, so if one fails, those before it stay."
_NO_SCRATCH = (
    "There was no dry run, as the account may not create a scratch database. "
    "The rollback script will be written when the migration is applied, untried."
)


class Report(Struct, frozen=True):
    lines: Sequence[str]
    script: Sequence[str] = ()
    has_failed: bool = False

    @property
    def sql(self) -> str:
        return "".join(f"{statement};\n" for statement in self.script)

    @property
    def text(self) -> str:
        return "\n".join([*self.lines, *(["Rollback script:", self.sql.rstrip()] if self.script else ())])


async def migrate(request: Request, context: Context) -> ToolOutput:
    work = _Migration.rehearse if request.is_dry_run else _Migration.apply
    report = await request.database.perform("migrate", lambda connection: work(_Migration(request, connection)))
    if request.is_dry_run:
        text = f"{report.text}\n[Nothing was changed. To apply it, send it again without dry_run.]"
        return ToolOutput(text, display=Table((), remark=report.text), state={request.key: report.text})
    if report.script:
        path, file = context.new_blob()
        with file:
            file.write(report.sql.encode())
        report = Report([*report.lines, f"The rollback script is saved in {path}."], report.script, report.has_failed)
    display = Summary(" ".join(report.lines)) if report.has_failed else Table((), remark=report.text)
    return ToolOutput(report.text, report.has_failed, display, state={request.key: ""})


class _Migration:
    def __init__(self, request: Request, connection: Connection) -> None:
        self._request, self._connection = request, connection
        self._commits_at_once = connection.dialect == "mysql"
        self._done: list[Tokens] = []
        self._changed = 0  # rows

    def rehearse(self) -> Report:
        request = self._request
        if self._commits_at_once:
            self._refuse_other_databases()
        with self._connection.rehearsal(request.names) as is_possible:
            if not is_possible:
                return Report([_NO_SCRATCH, *_losses(request.statements)])
            before = self._connection.parts(request.names)
            try:
                self._run_all()
            except ToolError as error:
                raise type(error)(f"{failure(request, len(self._done), error)} Nothing was changed.") from None
            script = self._script(before)
            lines = [f"The dry run of {count(len(self._done), 'statement')} worked.", *self._scope()]
            return Report([*lines, self._trial(script, before), *_losses(request.statements)], script)

    def apply(self) -> Report:
        before = self._connection.parts(self._request.names)
        try:
            self._run_all()
            script = self._script(before)
            with guarded(catalog_for(self._request, self._connection), writes=True):
                self._connection.commit()
        except ToolError as error:
            return self._after_a_failure(error, before)
        lines = [f"Applied {count(len(self._done), 'statement')}.", *self._scope(), *_losses(self._done), NO_UNDO]
        return Report(lines, script)

    def _run_all(self) -> None:
        connection, catalog = self._connection, catalog_for(self._request, self._connection)
        for statement in self._request.statements:
            if verb_of(statement) not in WRITES:
                with guarded(catalog, writes=True):
                    catalog.refuse_calls(statement, writes=True)
                    check_alteration(catalog, statement)
                    connection.run(str(statement))
                catalog = catalog_for(self._request, connection)
            elif self._commits_at_once and self._request.is_dry_run:  # a view or a trigger could lead to a real table
                with guarded(catalog):
                    check(catalog, statement, change_of(statement, "mysql"))
            else:
                self._changed += write_one(connection, catalog, statement).number
            self._done.append(statement)
        with guarded(catalog, writes=True):
            connection.check()

    def _scope(self) -> Iterator[str]:
        if self._commits_at_once and self._request.is_dry_run:
            yield "It ran on empty copies and skipped writes to rows, so the real data may still make it fail."
        elif self._changed:
            yield f"Its writes touch {count(self._changed, 'row')}."

    def _script(self, before: Sequence[Part]) -> list[str]:
        renames = [rename for statement in self._done for rename in renames_in(statement)]
        return script_back(before, self._connection.parts(self._request.names), renames)

    def _trial(self, script: Sequence[str], before: Sequence[Part]) -> str:
        catalog = catalog_for(self._request, self._connection)
        try:
            with guarded(catalog, writes=True):
                for statement in script:
                    self._connection.run(statement)
        except ToolError as error:
            return f"The rollback script failed when it was tried, so it needs work by hand: {error}"
        if left := differences(before, self._connection.parts(self._request.names)):
            return f"The rollback script was tried, and does not restore: {some(left, 10)}."
        return "The rollback script was tried, and restores the schema." if script else "It needs no rollback script."

    def _after_a_failure(self, error: ToolError, before: Sequence[Part]) -> Report:
        cause = failure(self._request, len(self._done), error)
        self._connection.roll_back()
        if not self._commits_at_once:
            raise type(error)(f"{cause} Nothing was changed.") from None
        script = []
        with suppress(ToolError):  # the connection may be lost
            script = self._script(before)
        lines = [cause, COMMITS_AT_ONCE, f"{count(len(self._done), 'statement')} had run.", *_losses(self._done)]
        return Report(lines, script, has_failed=True)

    def _refuse_other_databases(self) -> None:
        """A name with its database would lead the dry run out of the scratch one."""
        rows = self._connection.run("SHOW DATABASES", 10_000).rows
        databases = {(name or "").lower() for (name,) in rows}
        for statement in self._request.statements:
            for place, token in enumerate(statement):
                if statement.key(place + 1) == "." and token.name.lower() in databases:
                    raise ToolError(f"In a migration, write names without `{token.name}.` before them.")


def _losses(statements: Sequence[Tokens]) -> list[str]:
    return list(dict.fromkeys(loss for statement in statements for loss in losses_in(statement)))
