"""The checkpoint store: the contents of files by hash, and the latest listing of each folder. One SQLite file."""

import errno
import hashlib
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.store.home import make_private_folder

FORMAT_VERSION = 1

_LARGEST_BATCH = 8_000_000  # bytes held back before they are written; other sessions wait for no more than this
_DAY = 86_400
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS contents (id INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS hashes (hash TEXT PRIMARY KEY, id INTEGER, size INTEGER, used REAL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS listings (root BLOB, path BLOB, data BLOB, PRIMARY KEY (root, path));
CREATE TABLE IF NOT EXISTS roots (root BLOB PRIMARY KEY, used REAL, unsettled_session TEXT);
CREATE TABLE IF NOT EXISTS strays (session TEXT, data BLOB);
CREATE TABLE IF NOT EXISTS trimmings (time REAL);
PRAGMA user_version = {FORMAT_VERSION};
"""


def hash_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _marks(text: str) -> dict[str, int]:
    return {session: int(pid or 0) for session, _, pid in (mark.partition(":") for mark in text.split())}


class Versions:
    """For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._held: dict[str, bytes] = {}
        self._held_size = 0
        make_private_folder(path.parent)
        if not path.exists():  # closing a file drops every lock that this process holds on it
            os.close(os.open(path, os.O_CREAT, 0o600))
        with self.explained():
            self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
            self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4000000")
            version = self._one("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise TreadleError(f"{path} is in format {version}, which needs a newer Treadle.")
            if not version:
                self._create()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            advice = "Free some disk space, or if the file is damaged, move it away."
            raise TreadleError(f"The checkpoints in {self._path} cannot be used: {error}. {advice}") from None

    @property
    def size(self) -> int:
        return self._one("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")

    @property
    def times_trimmed(self) -> int:
        return self._one("SELECT count(*) FROM trimmings")

    def put(self, content: bytes) -> str:
        """It is safe only after `flush`."""
        digest = hash_of(content)
        if not self.has(digest):
            self._held[digest] = zlib.compress(content, 1)
            self._held_size += len(self._held[digest]) + 100
            if self._held_size > _LARGEST_BATCH:
                self.flush()
        return digest

    def has(self, digest: str) -> bool:
        return digest in self._held or bool(self._one("SELECT count(*) FROM hashes WHERE hash = ?", digest))

    def get(self, digest: str) -> bytes:
        row = self._db.execute("SELECT data FROM hashes JOIN contents USING (id) WHERE hash = ?", [digest]).fetchone()
        with suppress(zlib.error):
            if row and hash_of(content := zlib.decompress(row[0])) == digest:
                return content
        raise OSError(errno.EIO, "its saved copy is missing or damaged")

    def flush(self, used: Iterable[str] = ()) -> None:
        """`used` are the hashes of contents that were in use until now, and so are the last to be dropped."""
        now, used = time.time(), list(used)
        if self._held or used:
            with self._transaction():
                for digest, data in self._held.items():
                    if not self._one("SELECT count(*) FROM hashes WHERE hash = ?", digest):
                        row = self._db.execute("INSERT INTO contents (data) VALUES (?)", [data]).lastrowid
                        self._db.execute("INSERT INTO hashes VALUES (?, ?, ?, ?)", [digest, row, len(data), now])
                self._touch(used, now)
        self._held, self._held_size = {}, 0

    def listings(self, root: bytes) -> dict[bytes, bytes]:
        return dict(self._db.execute("SELECT path, data FROM listings WHERE root = ?", [root]))

    def save_listings(self, root: bytes, listings: dict[bytes, bytes | None]) -> None:
        with self._transaction():
            for path, data in listings.items():
                if data is None:
                    self._db.execute("DELETE FROM listings WHERE root = ? AND path = ?", [root, path])
                else:
                    self._db.execute("REPLACE INTO listings VALUES (?, ?, ?)", [root, path, data])

    def unsettled_in(self, root: bytes) -> dict[str, int]:
        """The sessions whose runs there have not ended well, each with the pid that it had."""
        row = self._db.execute("SELECT unsettled_session FROM roots WHERE root = ?", [root]).fetchone()
        return _marks(row[0] if row else "")

    def unsettled_roots(self, session: str) -> list[bytes]:
        rows = self._db.execute("SELECT root, unsettled_session FROM roots WHERE unsettled_session != ''")
        return [root for root, marks in rows.fetchall() if session in _marks(marks)]

    def unsettled_sessions(self) -> set[str]:
        rows = self._db.execute("SELECT unsettled_session FROM roots UNION SELECT session FROM strays")
        return {session for (marks,) in rows for session in _marks(marks)}

    def mark(self, root: bytes, *, unsettled: str = "", settled: Container[str] = ()) -> None:
        """Note that the folder is in use."""
        with self._transaction():
            pids = self.unsettled_in(root) | ({unsettled: os.getpid()} if unsettled else {})
            marks = " ".join(f"{session}:{pid}" for session, pid in pids.items() if session not in settled)
            self._db.execute("REPLACE INTO roots VALUES (?, ?, ?)", [root, time.time(), marks])

    def add_strays(self, session: str, data: bytes) -> None:
        self._db.execute("INSERT INTO strays VALUES (?, ?)", [session, data])

    def strays(self, session: str) -> list[bytes]:
        """Oldest first."""
        rows = self._db.execute("SELECT data FROM strays WHERE session = ? ORDER BY rowid", [session])
        return [data for (data,) in rows]

    def drop_strays(self, session: str) -> None:
        if self._one("SELECT count(*) FROM strays WHERE session = ?", session):  # a write would wait for others
            self._db.execute("DELETE FROM strays WHERE session = ?", [session])

    def trim(self, room: int, in_use: Iterable[bytes], hashes_in: Callable[[bytes], Iterable[str]]) -> None:
        """Drop what has gone unused the longest. What a folder holds now is as recent as that folder's last run."""
        with self._transaction():
            now = time.time()
            self._db.executemany("UPDATE roots SET used = ? WHERE root = ?", [(now, root) for root in in_use])
            # Another session may be in the middle of a run.
            self._db.execute("UPDATE roots SET used = ? WHERE unsettled_session != '' AND used > ?", [now, now - _DAY])
            for used, data in self._db.execute("SELECT used, data FROM roots JOIN listings USING (root)").fetchall():
                self._touch(hashes_in(data), used)
            summed = "SELECT used, sum(size + 150) OVER (ORDER BY used DESC) AS total FROM hashes"
            cutoff = self._db.execute(f"SELECT max(used) FROM ({summed}) WHERE total > ? AND used < ?", [room, now])
            last = cutoff.fetchone()
            self._db.execute("DELETE FROM contents WHERE id IN (SELECT id FROM hashes WHERE used <= ?)", last)
            self._db.execute("DELETE FROM listings WHERE root IN (SELECT root FROM roots WHERE used <= ?)", last)
            self._db.execute("DELETE FROM hashes WHERE used <= ?", last)
            self._db.execute("DELETE FROM roots WHERE used <= ?", last)
            self._db.execute("INSERT INTO trimmings VALUES (?)", [now])
        self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._db.close()

    def _create(self) -> None:
        for wait in (0.05, 0.2, 1, 0):  # a change of journal mode does not wait for other processes by itself
            try:
                self._db.executescript(_SCHEMA)
                return
            except sqlite3.OperationalError:
                if not wait:
                    raise
                time.sleep(wait)

    def _touch(self, hashes: Iterable[str], when: float) -> None:
        self._db.executemany("UPDATE hashes SET used = max(used, ?) WHERE hash = ?", ((when, h) for h in hashes))

    def _one(self, query: str, *values: object) -> int:
        return int(self._db.execute(query, values).fetchone()[0])

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield
