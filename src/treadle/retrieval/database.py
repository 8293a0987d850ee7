"""The index on disk: one SQLite file. It is a cache, so what cannot be used is built again."""

import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from treadle.core.retrieval import Hit
from treadle.retrieval.chunks import Chunk
from treadle.retrieval.kinds import Role
from treadle.retrieval.reading import MOST_CHUNKS, Entry, digest_of, gist
from treadle.retrieval.words import indexed, names_in
from treadle.store.home import make_private_folder

FORMAT_VERSION = 1

_WAIT = 60  # seconds, for another process to write
# A chunk's id is its file's times MOST_CHUNKS, plus its place. A file that changes gets a new id, above all others.
_SCHEMA = f"""
CREATE TABLE files (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB UNIQUE, stamp INTEGER, digest INTEGER, role INTEGER, problem TEXT
);
CREATE TABLE texts (file INTEGER PRIMARY KEY, names BLOB, text BLOB);
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY, start INTEGER, end INTEGER, line INTEGER, title TEXT, page INTEGER, gist INTEGER
);
CREATE TABLE symbols (
    file INTEGER, line INTEGER, name TEXT, owner TEXT, kind TEXT, last INTEGER, PRIMARY KEY (file, line, name)
) WITHOUT ROWID;
CREATE INDEX symbols_by_name ON symbols (name COLLATE NOCASE);
CREATE TABLE imports (file INTEGER, line INTEGER, target TEXT, PRIMARY KEY (file, line, target)) WITHOUT ROWID;
CREATE TABLE vectors (id INTEGER PRIMARY KEY, model TEXT, gist INTEGER, vector BLOB, UNIQUE (gist, model));
CREATE VIRTUAL TABLE chunk_words USING fts5 (title, body, content='', tokenize='porter ascii');
CREATE VIRTUAL TABLE file_words USING fts5 (path, titles, body, content='', tokenize='porter ascii');
PRAGMA user_version = {FORMAT_VERSION}
"""


class File(NamedTuple):
    id: int
    path: str
    role: Role


class Database:
    """For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        make_private_folder(path.parent)
        if not path.exists():  # closing a file drops every lock that this process holds on it
            os.close(os.open(path, os.O_CREAT, 0o600))
        self._inode = path.stat().st_ino
        self._db = sqlite3.connect(path, timeout=_WAIT, isolation_level=None, check_same_thread=False)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    @property
    def is_in_place(self) -> bool:
        """False once another process has removed or replaced the file."""
        with suppress(OSError):
            return self._path.stat().st_ino == self._inode
        return False

    def close(self) -> None:
        self._db.close()

    def rows(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._db.execute(sql, values)

    def one(self, sql: str, *values: object) -> Any:
        return next(self.rows(sql, *values), [None])[0]

    def write(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._db.executemany(sql, rows)

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield

    def files(self, condition: str = "1", *values: object) -> list[File]:
        """Those that hold text."""
        rows = self.rows(f"SELECT id, path, role FROM files WHERE role NOT NULL AND {condition}", *values)
        return [File(number, os.fsdecode(path), Role(role)) for number, path, role in rows]

    def text(self, file: int) -> str:
        return zlib.decompress(self.one("SELECT text FROM texts WHERE file = ?", file)).decode()

    def names(self, file: int) -> list[str]:
        """Every name that a source file mentions."""
        return zlib.decompress(self.one("SELECT names FROM texts WHERE file = ?", file)).decode().split()

    def chunk(self, number: int) -> Chunk:
        return Chunk(*next(self.rows("SELECT start, end, line, title, page FROM chunks WHERE id = ?", number)))

    def hit(self, file: File, number: int) -> Hit:
        """A file that matches only by its name is shown by its first passage."""
        first = self.one("SELECT id FROM chunks WHERE id = ?", number + 1) if number % MOST_CHUNKS == 0 else None
        chunk = self.chunk(first or number)
        title = chunk.title if chunk.end else ""  # that of the chunk for the whole file is only a summary
        return Hit(file.path, chunk.line, self.text(file.id)[chunk.start : chunk.end], title, chunk.page)

    def add(self, path: str, stamp: int, digest: int, entry: Entry | None, problem: str) -> None:
        """With no `entry`, the file is only noted, so that it is not read again."""
        values = os.fsencode(path), stamp, digest, entry and entry.role, problem
        file = self.rows("INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?)", *values).lastrowid
        if not (entry and file):
            return
        text, outline = entry.text, entry.outline
        names = b" ".join(set(names_in(text))) if outline.symbols or outline.imports else b""
        self.rows("INSERT INTO texts VALUES (?, ?, ?)", file, zlib.compress(names, 1), zlib.compress(text.encode(), 1))
        self.write(
            "INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                (number, one.start, one.end, one.line, one.title, one.page, _gist_digest(entry, one))
                for number, one in enumerate(entry.chunks, file * MOST_CHUNKS)
            ),
        )
        self.write(
            "INSERT OR IGNORE INTO symbols VALUES (?, ?, ?, ?, ?, ?)",
            ((file, s.line + 1, s.name, s.owner, s.kind, s.last + 1) for s in outline.symbols if s.kind != "scope"),
        )
        imports = ((file, line + 1, target) for line, target in outline.imports)
        self.write("INSERT OR IGNORE INTO imports VALUES (?, ?, ?)", imports)
        self._write_words(None, file, path, text, entry.chunks)

    def remove(self, paths: Iterable[str]) -> None:
        found = (self.rows("SELECT id, role FROM files WHERE path = ?", os.fsencode(path)).fetchone() for path in paths)
        for file, role in sorted(filter(None, found)):  # FTS5 flushes whenever an id is below the last
            span = file * MOST_CHUNKS, (file + 1) * MOST_CHUNKS - 1
            if role is not None:
                rows = self.rows("SELECT start, end, line, title FROM chunks WHERE id BETWEEN ? AND ?", *span)
                path = self.files("id = ?", file)[0].path
                self._write_words("delete", file, path, self.text(file), [Chunk(*row) for row in rows])
            self.rows("DELETE FROM chunks WHERE id BETWEEN ? AND ?", *span)
            self.rows("DELETE FROM files WHERE id = ?", file)
            for table in ("texts", "symbols", "imports"):
                self.rows(f"DELETE FROM {table} WHERE file = ?", file)

    def _write_words(self, command: str | None, file: int, path: str, text: str, chunks: list[Chunk]) -> None:
        """The tables keep no copy of a text, so to delete one they must be given the same words again."""
        titles = [indexed(chunk.title) for chunk in chunks[1:]]
        bodies = [indexed(text[chunk.start : chunk.end]) for chunk in chunks[1:]]
        self.write(
            "INSERT INTO chunk_words (chunk_words, rowid, title, body) VALUES (?, ?, ?, ?)",
            (
                (command, number, *row)
                for number, row in enumerate(zip(titles, bodies, strict=True), file * MOST_CHUNKS + 1)
            ),
        )
        whole = indexed(path), " ".join(dict.fromkeys(titles)), " ".join(bodies)
        self.rows(
            "INSERT INTO file_words (file_words, rowid, path, titles, body) VALUES (?, ?, ?, ?, ?)",
            command,
            file,
            *whole,
        )

    def _prepare(self) -> None:
        self._db.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -32000; PRAGMA journal_size_limit = 4000000"
        )
        if not self.one("PRAGMA user_version"):
            self._switch_to_wal()
            with self.transaction(writes=True):
                for statement in () if self.one("PRAGMA user_version") else _SCHEMA.split(";"):
                    self.rows(statement)
        if self.one("PRAGMA user_version") != FORMAT_VERSION:
            raise sqlite3.DatabaseError("it is in another format")

    def _switch_to_wal(self) -> None:
        """SQLite does not wait by itself when two processes switch a new file to WAL at once."""
        for _ in range(100):
            with suppress(sqlite3.OperationalError):
                self.one("PRAGMA journal_mode = WAL")
                return
            time.sleep(0.02)


def is_damage(error: Exception) -> bool:
    """Whether building afresh would cure it, as it would not a full disk."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)


def delete(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _gist_digest(entry: Entry, chunk: Chunk) -> int | None:
    if entry.role >= Role.BORROWED:
        return None
    return digest_of(gist(chunk.title, entry.text[chunk.start : chunk.end]).encode())
