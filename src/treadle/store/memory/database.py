"""A connection to PostgreSQL that comes back when it is lost, and whose errors never show the password."""

import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from treadle.core.errors import TreadleError
from treadle.core.secrets import REDACTED
from treadle.core.text import one_line

T = TypeVar("T")
Connection = psycopg.Connection[tuple[Any, ...]]

FORMAT_VERSION = 1
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 30, "tcp_user_timeout": 30_000, "application_name": "treadle"}
_IS_SET_UP = (
    "select from pg_tables where tablename = 'treadle_memory_format' and schemaname = any(current_schemas(false))"
)
_BAD_ADDRESS = (
    "The memory database's address is not like postgresql://USER:PASSWORD@HOST/DATABASE. "
    "In a password, write @ as %40, / as %2F and % as %25."
)


class Database:
    """Its methods block, and so it can serve any thread and event loop."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):  # whose message quotes the address
            raise TreadleError(_BAD_ADDRESS) from None
        # An unescaped mark leaves a part of the password in one of these, which errors quote.
        if "@" in f"{given.get('host')}{given.get('dbname')}" or re.search(r"[^\d,]", str(given.get("port", ""))):
            raise TreadleError(_BAD_ADDRESS)
        self._parameters: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "utf8"}
        self._connection: Connection | None = None
        self._in_use = threading.Lock()

    def transact(self, work: Callable[[Connection], T]) -> T:
        """`work` must be safe to repeat, since it runs again if a connection that lay idle turns out to be dead."""
        with self._in_use:
            try:
                if connection := self._connection:
                    try:
                        return _in_transaction(connection, work)
                    except psycopg.OperationalError:
                        if not connection.closed:
                            raise
                self._connection = None
                self._connection = self._connect()
                return _in_transaction(self._connection, work)
            except psycopg.Error as error:
                raise TreadleError(f"The memory database failed: {self._described(error)}.") from None

    def close(self) -> None:
        with self._in_use:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _connect(self) -> Connection:
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._parameters)
        try:
            connection.execute("set statement_timeout = '30s'")
            _in_transaction(connection, self._prepare)
        except BaseException:
            connection.close()
            raise
        return connection

    def _prepare(self, connection: Connection) -> None:
        connection.execute("select pg_advisory_xact_lock(hashtext('treadle_memory_format'))")
        if not connection.execute(_IS_SET_UP).rowcount:
            try:
                connection.execute(Path(__file__).with_name("postgres.sql").read_bytes())
            except psycopg.DatabaseError as error:
                raise TreadleError(
                    f"Cannot set up the memory database: {self._described(error)}. The server needs pgvector, an "
                    "administrator must run CREATE EXTENSION vector, and this role must be allowed to create tables."
                ) from None
        [(version,)] = connection.execute("select coalesce(max(version), 0) from treadle_memory_format")
        if version > FORMAT_VERSION:
            raise TreadleError(f"The memory database is in format {version}, which needs a newer Treadle.")

    def _described(self, error: psycopg.Error) -> str:
        text, password = str(error).strip().partition("\n")[0], self._parameters.get("password")
        return one_line(text.replace(password, REDACTED) if password else text, 300).rstrip(".")


def _in_transaction(connection: Connection, work: Callable[[Connection], T]) -> T:
    with connection.transaction():
        return work(connection)
