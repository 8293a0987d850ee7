"""MySQL and MariaDB, through PyMySQL."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import pymysql
from pymysql.constants import CLIENT, ER
from pymysql.converters import encoders
from pymysql.cursors import SSCursor

from treadle.core.databases import Dialect, Outcome, Part, QueryError, Relation, Routine
from treadle.core.errors import ToolError
from treadle.host.databases import mysql_catalog as catalog
from treadle.host.databases.base import CONNECT_SECONDS, LOCK_SECONDS, TOO_LARGE, BaseConnection, first_rows

SCRATCH_PREFIX = "treadle_dry_run_"

_FULL_PACKET = 2**24 - 1
_MOST_PACKETS = 4  # of one row
_OPTIONS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key", "ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")
# Under these modes, the server would not read a statement as we do.
_OTHER_SYNTAX = re.compile(r"ANSI\w*|NO_BACKSLASH_ESCAPES|ORACLE|POSTGRESQL|MSSQL|DB2|MAXDB|NO_\w+_OPTIONS")
_ERROR_NAMES = {number: name for name, number in vars(ER).items() if name.isupper()}
# Errors that quote the statement or the schema, and never a row.
_WITHOUT_VALUES = frozenset(
    (1044, 1046, 1048, 1049, 1050, 1051, 1052, 1054, 1055, 1056, 1060, 1061, 1064, 1066, 1072, 1091, 1093, 1109, 1111,
     1136, 1140, 1142, 1143, 1146, 1205, 1213, 1222, 1227, 1235, 1241, 1242, 1247, 1248, 1264, 1267, 1305, 1364, 1365,
     1406, 1451, 1452, 1582, 1630, 1792, 2006, 2013, 3819, 4025)
)  # fmt: skip
_ABOUT_ROWS = ("22", "23", "45", "01")


class _Link(pymysql.Connection):
    """The driver would take a row of a gigabyte whole."""

    _full_packets = 0

    def _read_bytes(self, num_bytes: int) -> bytes:
        if num_bytes != 4:  # which is a packet's header
            self._full_packets = self._full_packets + 1 if num_bytes == _FULL_PACKET else 0
        if self._full_packets >= _MOST_PACKETS:
            raise ToolError(TOO_LARGE)
        return super()._read_bytes(num_bytes)  # type: ignore[misc,no-any-return]


class Mysql(BaseConnection):
    dialect: Dialect = "mysql"
    _db: _Link | None = None
    _id = ""  # by which the server knows this connection
    _included: frozenset[str] = frozenset()

    def relations(self, names: Collection[str] | None = None) -> list[Relation]:
        return catalog.relations(self._ask, names)

    def routines(self, names: Collection[str]) -> list[Routine]:
        return catalog.routines(self._ask, names)

    def parts(self, names: Collection[str]) -> list[Part]:
        """What was once included stays so, or it would seem to have been dropped."""
        parts = catalog.parts(self._ask, names, self._included)
        self._included |= {part.table for part in parts}
        return parts

    @contextmanager
    def rehearsal(self, names: Collection[str]) -> Iterator[bool]:
        """A change to the schema commits at once, so it is tried on empty copies in a database of its own."""
        scratch, parts = SCRATCH_PREFIX + os.urandom(4).hex(), self.parts(names)
        [(charset, collation)] = self._ask("SELECT @@character_set_database, @@collation_database")
        try:
            self._ask(f"CREATE DATABASE {scratch} CHARACTER SET {charset} COLLATE {collation}")
        except QueryError:
            yield False
            return
        try:
            self._ask(f"USE {scratch}")
            self._copy([part.create for part in parts if not part.is_inline])
            yield True
        finally:
            self.close()  # it may be broken, and would hold locks
            with self._errors(), closing(self._connect()) as other:
                other.query(f"DROP DATABASE {scratch}")

    def check(self) -> None:
        """MySQL defers no constraint."""

    def roll_back(self) -> bool:
        with suppress(QueryError):  # the server rolls back for a connection that is lost
            self._ask("ROLLBACK")
            return all(int(code) != ER.WARNING_NOT_COMPLETE_ROLLBACK for _, code, _ in self._ask("SHOW WARNINGS"))
        return True

    def risks(self) -> list[str]:
        grants = " ".join(grant for (grant,) in self._ask("SHOW GRANTS") if " ON *.* " in grant)
        return re.findall(r"\b(?:ALL PRIVILEGES|FILE|SUPER)\b", grants)

    def close(self) -> None:
        if self._db and self._db.open:
            self._db.close()

    @property
    def _connection(self) -> _Link:
        assert self._db
        return self._db

    def _connect(self) -> _Link:
        address = self._address
        options: dict[str, Any] = {name: value for name, value in address.options.items() if name != "charset"}
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise self._unreachable(f"the option {unknown[0]} is not one of {', '.join(_OPTIONS)}")
        options |= {name: value == "true" for name, value in options.items() if value in ("true", "false")}
        options["conv"] = encoders  # with no decoders, values stay in the server's own words
        try:
            return _Link(
                host=address.host or "localhost",
                port=address.port,
                user=address.user or None,
                password=address.password.encode(),
                database=address.database or None,
                charset="utf8mb4",
                client_flag=CLIENT.FOUND_ROWS,
                connect_timeout=CONNECT_SECONDS,
                read_timeout=self._server_seconds + CONNECT_SECONDS,
                **options,
            )
        except (pymysql.Error, OSError) as error:
            raise self._unreachable(str(error.args[-1])) from None

    def _begin(self) -> None:
        self._db = self._connect()
        [(self._id, version, mode)] = self._ask("SELECT connection_id(), version(), @@sql_mode")
        if "MariaDB" in version:
            limit = f"max_statement_time = {self._server_seconds}"
        else:
            limit = f"max_execution_time = {round(self._server_seconds * 1000)}"
        kept = ",".join(one for one in mode.split(",") if not _OTHER_SYNTAX.fullmatch(one))
        waits = f"lock_wait_timeout = {LOCK_SECONDS}, innodb_lock_wait_timeout = {LOCK_SECONDS}"
        self._ask(f"SET sql_mode = %s, sql_quote_show_create = 1, {limit}, {waits}", kept)
        with suppress(QueryError):  # MySQL 9's usual plan quotes the values of single rows
            self._ask("SET explain_format = TRADITIONAL")
        if self._access == "read":  # for the session, since a change to the schema would end the transaction
            self._ask("SET SESSION TRANSACTION READ ONLY")
        self._ask("START TRANSACTION")

    def _copy(self, statements: list[str]) -> None:
        while statements:  # one may need another that comes later
            failed = [statement for statement in statements if not self._works(statement)]
            statements = failed if len(failed) < len(statements) else []

    def _works(self, statement: str) -> bool:
        with suppress(QueryError):
            self.run(statement)
            return True
        return False

    def _run(self, statement: str, most_rows: int) -> Outcome:
        if self._access != "read":
            return self._fetch(statement, most_rows)
        self._ask(f"SET sql_select_limit = {most_rows + 1}")  # which yields to a query's own LIMIT
        try:
            return self._fetch(statement, most_rows)
        finally:
            with suppress(QueryError):
                self._ask("SET sql_select_limit = DEFAULT")

    def _fetch(self, statement: str, most_rows: int) -> Outcome:
        cursor = self._connection.cursor(SSCursor)
        try:
            changed = cursor.execute(statement)
            if not cursor.description:
                return Outcome(changed=min(changed, _rows_offered(statement, cursor) or changed))
            names, stream = [one[0] for one in cursor.description], iter(cursor.fetchone, None)
            rows, has_more = first_rows(stream, most_rows)
            if has_more and self._access == "read":
                self._drop_the_rest(stream)
                return Outcome(names, rows, has_more)
            return Outcome(names, rows, has_more, len(rows) + has_more + sum(1 for _ in stream))
        except (ToolError, UnicodeError, pymysql.Error):
            if (result := cursor._result) and result.unbuffered_active:  # type: ignore[attr-defined]
                result.unbuffered_active = False  # or the driver would read on when it is collected
                self.close()
            raise

    def _drop_the_rest(self, stream: Iterator[Any]) -> None:
        """The protocol has no way to say "enough"."""
        with suppress(pymysql.OperationalError):
            for number, _ in enumerate(stream):
                if number == 1_000:
                    self._interrupt()

    def _interrupt(self) -> None:
        with suppress(ToolError, pymysql.Error), closing(self._connect()) as other:
            other.query(f"KILL QUERY {self._id}")

    def _explained(self, error: Exception) -> ToolError | None:
        if isinstance(error, UnicodeError):  # whose message quotes the bytes
            return ToolError("A value is not valid text. Select its hex().")
        if not isinstance(error, pymysql.Error):
            return None
        number, message = error.args[0], str(error.args[-1]) or "The connection was lost."
        place = re.search(r" for (key|column) [\w'`.]+( at row \d+)?$", message)
        outline = f"{_ERROR_NAMES.get(number, 'Error')} ({number}){place[0] if place and number != 1105 else ''}"
        is_about_rows = (error.sqlstate or "").startswith(_ABOUT_ROWS) or "value" in message
        return QueryError(message, message if number in _WITHOUT_VALUES else outline, is_about_schema=not is_about_rows)

    def _ask(self, query: str, *values: Any) -> list[Any]:
        with self._errors(), self._connection.cursor() as cursor:
            cursor.execute(query, values or None)
            return list(cursor.fetchall())


def _rows_offered(statement: str, cursor: Any) -> int | None:
    """By an insert. The server counts a row that it overwrites twice, and sends a summary only for several."""
    if not re.match(r"(?i)INSERT|REPLACE", statement):
        return None
    records = re.search(rb"\d+", (cursor._result.message or b"")[1:])  # after its length, in any language
    return int(records[0]) if records else 1
