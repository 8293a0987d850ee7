"""PostgreSQL, through psycopg."""

import re
from collections.abc import Collection
from contextlib import closing, suppress
from typing import Any

import msgspec
import psycopg
from psycopg.pq import DiagnosticField, ExecStatus

from treadle.core.databases import LONGEST_CELL, Dialect, Outcome, Part, QueryError, Relation, Routine
from treadle.core.errors import ToolError
from treadle.core.prompts import sections
from treadle.host.databases.base import CONNECT_SECONDS, LOCK_SECONDS, BaseConnection, first_rows

_QUERIES = sections(__file__, "postgres.md")
_QUERY = re.compile(r"(?i)SELECT|WITH|VALUES|TABLE|\(")
_ABOUT_SCHEMA = ("42", "0A", "2B", "3F", "25", "55")
_WITHOUT_VALUES = ("23", "25", "40", "55", "57")  # in the first line, that is


class Postgres(BaseConnection):
    dialect: Dialect = "postgres"
    _db: psycopg.Connection[tuple[Any, ...]] | None = None

    def relations(self, names: Collection[str] | None = None) -> list[Relation]:
        rows = self._ask("Relations", names=None if names is None else list(names))
        return msgspec.convert([row[0] for row in rows], list[Relation])

    def routines(self, names: Collection[str]) -> list[Routine]:
        return [Routine(*row) for row in self._ask("Routines", names=list(names))]

    def parts(self, names: Collection[str]) -> list[Part]:
        return [Part(*row) for row in self._ask("Parts")]

    def check(self) -> None:
        self.run("SET CONSTRAINTS ALL IMMEDIATE")

    def roll_back(self) -> bool:
        with suppress(psycopg.Error):  # the server rolls back for a connection that is lost
            self._connection.execute("ROLLBACK")
        return True

    def risks(self) -> list[str]:
        return [name for (name,) in self._ask("Risks")]

    def close(self) -> None:
        if self._db:
            self._db.close()

    @property
    def _connection(self) -> psycopg.Connection[tuple[Any, ...]]:
        assert self._db
        return self._db

    def _begin(self) -> None:
        address = self._address
        given = {"host": address.host, "port": address.port, "dbname": address.database}
        given |= {"user": address.user, "password": address.password, **address.options}
        parameters: dict[str, Any] = {"connect_timeout": CONNECT_SECONDS, "application_name": "treadle"}
        parameters |= {name: value for name, value in given.items() if value} | {"client_encoding": "utf8"}
        try:
            self._db = db = psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)
        except (psycopg.Error, UnicodeError) as error:
            raise self._unreachable(str(error).partition("\n")[0].removeprefix("connection failed: ")) from None
        # Local settings are safe behind a pooler. The last makes strings end where we think that they do.
        db.execute(
            f"BEGIN {'READ ONLY' if self._access == 'read' else ''};"
            f"SET LOCAL statement_timeout = {round(self._server_seconds * 1000)};"
            f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'; SET LOCAL standard_conforming_strings = on"
        )
        if self._access == "read":
            self._ask("Give up a superuser's rights")

    def _run(self, statement: str, most_rows: int) -> Outcome:
        names = self._described(statement)
        if self._access == "read" and _QUERY.match(statement):  # the driver would take each row whole
            aliases = [f"c{place}" for place in range(len(names))]
            cells = ", ".join(f"pg_catalog.left({alias}::text, {LONGEST_CELL + 1})" for alias in aliases)
            listed = f"({', '.join(aliases)})" if aliases else ""
            statement = f"SELECT {cells} FROM ({statement}) AS q {listed} LIMIT {most_rows + 1}"
        if not names:
            return Outcome(changed=max(self._connection.execute(statement.encode()).rowcount, 0))
        with closing(self._connection.cursor().stream(statement.encode())) as stream:  # type: ignore[type-var]
            rows, has_more = first_rows(stream, most_rows)
            return Outcome(names, rows, has_more, len(rows) + has_more + sum(1 for _ in stream))

    def _described(self, statement: str) -> list[str]:
        """The names of its columns. This refuses a second statement, and reads no data, so its errors are safe."""
        link = self._connection.pgconn
        if (result := link.prepare(b"", statement.encode())).status == ExecStatus.FATAL_ERROR:
            fields = map(result.error_field, (DiagnosticField.MESSAGE_PRIMARY, DiagnosticField.MESSAGE_HINT))
            message = b". ".join(filter(None, fields)).decode(errors="replace") or "The connection was lost."
            raise QueryError(message, message)
        result = link.describe_prepared(b"")
        return [(result.fname(place) or b"").decode() for place in range(result.nfields)]

    def _interrupt(self) -> None:
        with suppress(psycopg.Error):
            self._connection.cancel_safe(timeout=CONNECT_SECONDS)

    def _explained(self, error: Exception) -> ToolError | None:
        if not isinstance(error, psycopg.Error):
            return None
        state, message = error.sqlstate or "", error.diag.message_primary or str(error).partition("\n")[0]
        outline = message if not state or state.startswith(_WITHOUT_VALUES) else f"{type(error).__name__} ({state})"
        if state.startswith("2B"):  # it lists what depends on the object; any other detail may quote a whole row
            message += f". {error.diag.message_detail}"
        return QueryError(message, outline, is_about_schema=state.startswith(_ABOUT_SCHEMA))

    def _ask(self, query: str, **values: Any) -> list[tuple[Any, ...]]:
        with self._errors():
            text = _QUERIES[query].partition("```sql")[2].removesuffix("```")
            return self._connection.execute(text.encode(), values or None).fetchall()
