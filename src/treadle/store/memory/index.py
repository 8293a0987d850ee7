"""A SQLite cache of what some files say. It follows them, and is built afresh if it is lost or damaged."""

import heapq
import os
import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from treadle.core.errors import TreadleError
from treadle.core.memory import Memory
from treadle.core.relevance import keywords
from treadle.store.home import make_private_folder, private_opener
from treadle.store.memory.ranking import Item, cosines

T = TypeVar("T")

_WAIT_SECONDS = 60
_FILES_A_COMMIT = 500
_EMBEDDED = 2_000  # characters of a text
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_SCHEMA = """
begin immediate;
create table if not exists files (name text primary key, stamp text not null, fault text not null) without rowid;
create table if not exists items (
    id integer primary key, file text not null, changed integer not null, kind text not null,
    start text not null, item blob not null
);
create index if not exists items_by_file on items (file);
create index if not exists items_by_time on items (changed);
create index if not exists items_by_start on items (start);
create virtual table if not exists words using fts5 (keywords, tokenize = 'ascii');
create table if not exists vectors (
    start text not null, model text not null, vector blob not null, unique (start, model)
);
pragma user_version = 1;
commit;
"""


class Index(Generic[Item]):
    """Implements `ranking.Searchable`. Each call has a connection of its own, so any thread may make it."""

    def __init__(self, folder: Path, name: str, item_type: type[Item]) -> None:
        self.path = folder / f"{name}-v1.db"
        self._decoder: msgspec.json.Decoder[Item] = msgspec.json.Decoder(item_type)

    def follow(self, files: Mapping[str, os.stat_result], read: Callable[[str], Sequence[Item]]) -> None:
        """Read those of `files` that have changed, and drop all that came from others."""
        stamps = {name: f"{one.st_mtime_ns} {one.st_ctime_ns} {one.st_size}" for name, one in files.items()}

        def update(db: sqlite3.Connection) -> None:
            known = dict(db.execute("select name, stamp from files"))
            changed = [name for name, stamp in stamps.items() if known.get(name) != stamp]
            for start in range(0, len(changed), _FILES_A_COMMIT):
                readings = {name: _reading(read, name) for name in changed[start : start + _FILES_A_COMMIT]}
                with db:
                    for name, (items, fault) in readings.items():
                        _remove(db, name)
                        db.execute("insert into files values (?, ?, ?)", (name, stamps[name], fault))
                        _add(db, name, files[name].st_mtime_ns, items)
            if (gone := known.keys() - stamps) or any(name in known for name in changed):
                _erase(db, gone)

        self._with_database(update)

    def drop(self, name: str) -> None:
        self._with_database(lambda db: _erase(db, [name]))

    def faults(self) -> list[str]:
        return [fault for (fault,) in self._rows("select fault from files where fault != '' order by name")]

    def latest(self, limit: int, kind: str) -> list[Item]:
        query = "select item from items where ? in (kind, '') order by changed desc limit ?"
        return [self._decoder.decode(item) for (item,) in self._rows(query, kind, limit)]

    def with_words(self, words: Sequence[str], limit: int) -> list[Item]:
        query = """select item from items join (select rowid, rank from words(?) order by rank limit ?) as found
                   on found.rowid = id order by rank, changed desc"""
        any_word = " OR ".join(f'"{word}"' for word in words)  # a keyword holds no quote
        return [self._decoder.decode(item) for (item,) in self._rows(query, any_word, limit)]

    def unembedded(self, model: str, limit: int) -> list[str]:
        query = """select start from items
                   where not exists (select 1 from vectors where vectors.start = items.start and model = ?)
                   order by changed desc limit ?"""
        return list(dict.fromkeys(start for (start,) in self._rows(query, model, limit)))

    def keep_vectors(self, model: str, vectors: Mapping[str, bytes]) -> None:
        def insert(db: sqlite3.Connection) -> None:
            with db:
                db.executemany("replace into vectors values (?, ?, ?)", [(t, model, v) for t, v in vectors.items()])

        self._with_database(insert)

    def nearest(self, model: str, vector: bytes, limit: int) -> list[tuple[float, Item]]:
        def look(db: sqlite3.Connection) -> list[tuple[float, Item]]:
            query = "select start, vector from vectors not indexed where model = ? and length(vector) = ?"
            stored = dict(db.execute(query, (model, len(vector))))
            best = heapq.nlargest(limit, zip(cosines(vector, list(stored.values())), stored, strict=True))
            return [
                (cosine, self._decoder.decode(item))
                for cosine, start in best
                for (item,) in db.execute("select item from items where start = ? limit ?", (start, limit))
            ]

        return self._with_database(look)

    def _rows(self, query: str, *values: str | int) -> list[tuple[str, ...]]:
        return self._with_database(lambda db: db.execute(query, values).fetchall())

    def _with_database(self, work: Callable[[sqlite3.Connection], T], *, may_rebuild: bool = True) -> T:
        make_private_folder(self.path.parent)
        if not self.path.exists():  # closing a file that is in use would drop this process's locks on it
            os.close(private_opener(str(self.path), os.O_CREAT))
        try:
            with closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS, isolation_level="IMMEDIATE")) as db:
                db.execute("pragma secure_delete = on")
                if db.execute("pragma user_version").fetchone() == (0,):
                    db.executescript(_SCHEMA)
                return work(db)
        except sqlite3.Error as error:
            if not (may_rebuild and getattr(error, "sqlite_errorname", "").startswith(_DAMAGE)):
                raise TreadleError(f"Cannot use the index {self.path}: {error}. It is safe to delete.") from None
        self.path.unlink(missing_ok=True)
        return self._with_database(work, may_rebuild=False)


def _reading(read: Callable[[str], Sequence[Item]], name: str) -> tuple[Sequence[Item], str]:
    try:
        return read(name), ""
    except TreadleError as error:
        return [], str(error).encode(errors="replace").decode()


def _add(db: sqlite3.Connection, name: str, changed: int, items: Sequence[Item]) -> None:
    for item in items:
        kind, key = (item.kind, item.key) if isinstance(item, Memory) else ("", "")
        row = (name, changed, kind, item.text[:_EMBEDDED], msgspec.json.encode(item))
        item_id = db.execute("insert into items values (null, ?, ?, ?, ?, ?)", row).lastrowid
        words = " ".join(keywords(f"{item.text} {key}"))
        db.execute("insert into words (rowid, keywords) values (?, ?)", (item_id, words))


def _remove(db: sqlite3.Connection, name: str) -> None:
    db.execute("delete from words where rowid in (select id from items where file = ?)", (name,))
    db.execute("delete from items where file = ?", (name,))
    db.execute("delete from files where name = ?", (name,))


def _erase(db: sqlite3.Connection, names: Collection[str]) -> None:
    """Leaves no trace of these files, nor of any text that was replaced."""
    with db:
        for name in names:
            _remove(db, name)
        db.execute("delete from vectors where start not in (select start from items)")
        db.execute("insert into words (words) values ('optimize')")
