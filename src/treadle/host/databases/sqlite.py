"""SQLite, through the standard library."""

import os
import re
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from typing import Any
from urllib.parse import quote

from treadle.core.databases import Column, Dialect, Outcome, Part, QueryError, Relation, Routine
from treadle.core.encoding import decode
from treadle.core.errors import ToolError
from treadle.host.databases.base import LOCK_SECONDS, TOO_LARGE, BaseConnection, first_rows

_LARGEST_VALUE = 64_000_000
_LARGEST_ROW = 256_000_000
_PRAGMAS_ABOUT = re.compile(r"(table|index)_(x?info|list)|foreign_key_(list|check)|(integrity|quick)_check")
_PRAGMAS_OF = re.compile(r"\w+_(list|version|count|size|mode|options|id)|encoding|foreign_keys|auto_vacuum")
_BANNED_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_SHADOW = r"_(content|data|idx|segments|segdir|node)"
_RAW_MODULE = re.compile(r"(?is)CREATE VIRTUAL.*\b(fts5vocab|fts4aux|sqlite_dbpage)\b")
_TOKEN = re.compile(r"""(?s)--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|\w+|.""")


class Sqlite(BaseConnection):
    dialect: Dialect = "sqlite"
    _db: sqlite3.Connection | None = None
    _broken_references = 0

    def relations(self, names: Collection[str] | None = None) -> list[Relation]:
        stored = self._ask("SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name")
        virtual = [name for name, _, sql in stored if sql.startswith("CREATE VIRTUAL")]
        if names is None:
            wanted = [row for row in stored if not row[0].startswith("sqlite_")]
        else:
            wanted = [row for row in stored if row[0].lower() in names]
            built_in = (name for name in names if name.startswith(("sqlite_", "pragma_")) or name == "dbstat")
            wanted += ((name, "table", "") for name in set(built_in) - {row[0] for row in wanted})
        return [found for row in wanted if (found := self._relation(row[0], row[1], row[2], virtual)).columns]

    def routines(self, names: Collection[str]) -> list[Routine]:
        return []

    def parts(self, names: Collection[str]) -> list[Part]:
        stored = self._ask("SELECT type, name, tbl_name, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY rowid")
        virtual = tuple(f"{name}_" for _, name, _, sql in stored if sql.startswith("CREATE VIRTUAL"))
        parts = []
        for kind, name, table, sql in stored:
            is_shadow = name.startswith(virtual) and sql.startswith("CREATE TABLE '")
            if not name.startswith("sqlite_") and not is_shadow:
                parts.append(Part(kind, name, sql, f"DROP {kind.upper()} IF EXISTS {_quoted(name)}", table=table))
                parts += self._inline_parts(name, sql) if sql.startswith("CREATE TABLE") else ()
        return parts

    def check(self) -> None:
        if (new := self._count_broken_references() - self._broken_references) > 0:
            raise ToolError(f"It would leave rows whose foreign keys lead nowhere: {new:,}.")

    def roll_back(self) -> bool:
        self._connection.rollback()
        return True

    def risks(self) -> list[str]:
        return []

    def close(self) -> None:
        if self._db:
            self._db.close()

    @property
    def _connection(self) -> sqlite3.Connection:
        assert self._db
        return self._db

    def _begin(self) -> None:
        path, mode = self._address.database, "ro" if self._access == "read" else "rw"
        if not os.path.isfile(path) or os.path.realpath(path) != path:  # a command may have left a link there
            raise self._unreachable(f"there is no file {path}")
        uri = f"file:{quote(os.fsencode(path))}?mode={mode}"
        self._db = db = sqlite3.connect(uri, timeout=LOCK_SECONDS, isolation_level=None, uri=True)
        db.text_factory = _decoded
        db.set_progress_handler(lambda: self._is_cancelled, 10_000)
        # With foreign keys on, a migration that rebuilds a table would cascade a delete of all its rows.
        db.execute(f"PRAGMA foreign_keys = {self._access == 'write'}")
        db.execute(f"PRAGMA query_only = {self._access == 'read'}")
        db.execute("BEGIN" if self._access == "read" else "BEGIN IMMEDIATE")
        db.set_authorizer(_authorized)
        if self._access == "migrate":
            self._broken_references = self._count_broken_references()

    def _count_broken_references(self) -> int:
        with suppress(QueryError):  # a foreign key that names no unique column cannot be checked
            return int(self._ask("SELECT count(*) FROM pragma_foreign_key_check")[0][0])
        return 0

    def _run(self, statement: str, most_rows: int) -> Outcome:
        db = self._connection
        width = self._compiled_width(statement)
        if self._access == "read":
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(_LARGEST_VALUE, _LARGEST_ROW // width))
        with closing(db.execute(statement)) as cursor:
            names = [one[0] for one in cursor.description or ()]
            rows, has_more = first_rows(cursor, most_rows)
        # The driver's own count misses a statement that starts with WITH.
        return Outcome(names, rows, has_more, db.execute("SELECT changes()").fetchone()[0])

    def _compiled_width(self, statement: str) -> int:
        """Compiling reads no data, so its errors are safe to show."""
        try:
            program = self._connection.execute(re.sub(r"(?i)^(EXPLAIN\s+(QUERY\s+PLAN)?)?", "EXPLAIN ", statement))
            return max((int(step[3]) for step in program if step[1] == "ResultRow"), default=1)
        except sqlite3.Error as error:
            message = str(error)
            if getattr(error, "sqlite_errorname", "") == "SQLITE_AUTH" and statement.upper().startswith("PRAGMA"):
                message = "That PRAGMA is not authorized. Only those that describe the database are."
            raise QueryError(message, message) from None

    def _interrupt(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.interrupt()

    def _explained(self, error: Exception) -> ToolError | None:
        if not isinstance(error, sqlite3.Error):
            return None
        name = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
        if name == "SQLITE_TOOBIG":
            return ToolError(TOO_LARGE)
        may_quote = name in ("SQLITE_ERROR", "SQLITE_CONSTRAINT_TRIGGER")
        return QueryError(str(error), name if may_quote else str(error), is_about_schema=name == "SQLITE_ERROR")

    def _ask(self, query: str, *values: str) -> list[Any]:
        with self._errors():
            return self._connection.execute(query, values).fetchall()

    def _columns(self, table: str) -> list[Any]:
        with suppress(QueryError):  # a view that is broken, or a module that is not loaded
            return self._ask("SELECT name, type, pk, hidden FROM pragma_table_xinfo(?)", table)
        return []

    def _relation(self, name: str, kind: str, sql: str, virtual: list[str]) -> Relation:
        definitions, columns = dict(enumerate(_definitions(sql))), []
        comments = _comments(sql) if kind == "table" else {}
        for place, (title, type_, key, hidden) in enumerate(self._columns(name)):
            formula = definitions.get(place, sql) if hidden > 1 else ""
            columns.append(Column(title, type_, comments.get(place, ""), formula, bool(key), hidden == 1))
        if kind == "view":
            return Relation("main", name, columns, query=_view_query(sql))
        is_opaque = bool(_RAW_MODULE.match(sql)) or any(re.fullmatch(re.escape(one) + _SHADOW, name) for one in virtual)
        triggers, cascades = (self._triggers(name), self._cascades(name)) if self._access == "read" else ([], [])
        return Relation(
            "main", name, columns, is_system=not sql, is_opaque=is_opaque, triggers=triggers, cascades=cascades
        )

    def _triggers(self, table: str) -> list[str]:
        query = "SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE"
        return [name for (name,) in self._ask(query, table)]

    def _cascades(self, table: str) -> list[str]:
        query = """
            SELECT DISTINCT m.name FROM sqlite_master AS m, pragma_foreign_key_list(m.name) AS k
            WHERE m.type = 'table' AND instr(lower(m.sql), lower(?)) AND k."table" = ? COLLATE NOCASE
            AND (k.on_delete NOT IN ('NO ACTION', 'RESTRICT') OR k.on_update NOT IN ('NO ACTION', 'RESTRICT'))"""
        return [name for (name,) in self._ask(query, table, table)]

    def _inline_parts(self, table: str, sql: str) -> Iterator[Part]:
        alter, definitions = f"ALTER TABLE {_quoted(table)}", _definitions(sql)
        names = [column[0] for column in self._columns(table)]
        for name, definition in zip(names, definitions, strict=False):
            add, drop = f"{alter} ADD COLUMN {definition}", f"{alter} DROP COLUMN {_quoted(name)}"
            yield Part("column", name, add, drop, table=table, is_inline=True)
        for definition in definitions[len(names) :]:  # which SQLite can neither add nor drop
            yield Part("constraint", definition, "", table=table, is_inline=True)


def _authorized(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_PRAGMA:
        name = (first or "").lower()
        allowed = bool(_PRAGMAS_ABOUT.fullmatch(name) or (second is None and _PRAGMAS_OF.fullmatch(name)))
    else:
        is_banned = action == sqlite3.SQLITE_FUNCTION and second in _BANNED_FUNCTIONS
        allowed = action != sqlite3.SQLITE_ATTACH and not is_banned
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _definitions(create_table: str) -> list[str]:
    """What stands between the commas: the columns, and then the constraints."""
    found, depth = [""], 0
    for token in _TOKEN.findall(create_table):
        depth -= token == ")"
        if depth == 1 and token == ",":
            found.append("")
        elif depth:
            found[-1] += " " if token.startswith(("--", "/*")) else token
        depth += token == "("
    return [text.strip() for text in found]


def _comments(create_table: str) -> dict[int, str]:
    """By the place of their column. One at the end of a line is about that line, and one by itself about the next."""
    found: dict[int, str] = {}
    depth, place, on_this_line = 0, 0, None
    for token in _TOKEN.findall(create_table):
        depth += (token == "(") - (token == ")")
        if token.startswith(("--", "/*")):
            if depth:
                found.setdefault(place if on_this_line is None else on_this_line, token.strip("-/* \t\r\n"))
        elif token == "\n":
            on_this_line = None
        elif depth == 1 and token == ",":
            place += 1
        elif depth and token.strip() and token != "(":
            on_this_line = place
    return found


def _view_query(create_view: str) -> str:
    """The view's query, with its columns named as the view names them."""
    tokens = _TOKEN.findall(create_view)
    start = next((place for place, token in enumerate(tokens) if token.upper() == "AS"), len(tokens))
    query = "".join(tokens[start + 1 :])
    if "(" not in tokens[:start]:
        return query
    return f"WITH the_view {''.join(tokens[tokens.index('(') : start])} AS ({query}\n) SELECT * FROM the_view"


def _decoded(text: bytes) -> str:
    """SQLite stores whatever bytes it is given, which older programs wrote in GBK and the like."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return decode(text[:100_000])


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
