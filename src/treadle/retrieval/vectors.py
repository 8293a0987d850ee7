"""The meanings of the chunks. A vector is stored by what was embedded, so no text is embedded twice."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from treadle.core.errors import TreadleError
from treadle.retrieval.database import Database
from treadle.retrieval.reading import MOST_CHUNKS, gist

_BLOCK = 512  # rows, which fit the processor's cache as floats
_MOST_SPARE = 50_000  # vectors that no chunk has now, kept for the other branches
_WITH_VECTORS = "SELECT c.id, c.gist, v.vector FROM chunks c LEFT JOIN vectors v ON v.gist = c.gist AND v.model = ?"


class Nearness:
    """How near each chunk is to one query, in standard deviations above the average chunk."""

    def __init__(self, ids: NDArray[np.int64], cosines: NDArray[np.float32]) -> None:
        self._ids, self._files = ids, ids // MOST_CHUNKS
        self._scores = (cosines - cosines.mean()) / (cosines.std() or 1)

    def best_files(self, most: int, among: Sequence[int] | None = None) -> list[int]:
        places = np.arange(len(self._ids)) if among is None else np.flatnonzero(np.isin(self._files, among))
        if len(places) > most:
            places = places[np.argpartition(self._scores[places], -most)[-most:]]
        return list(set(self._files[places].tolist()))

    def of_chunks_in(self, files: Sequence[int]) -> dict[int, float]:
        places = np.isin(self._files, files, kind="table")
        return dict(zip(self._ids[places].tolist(), self._scores[places].tolist(), strict=True))


class Vectors:
    """Each is held as a scale and a byte a dimension, a quarter of its size as floats."""

    def __init__(self, database: Database, model: str) -> None:
        self.missing: dict[int, list[int]] = {}  # chunks, by the digest of their gist
        self.count = 0
        self._db, self._model, self._newest = database, model, 0
        self._ids = np.zeros(0, np.int64)
        self._rows = np.zeros((0, 0), np.int8)
        self._files: set[int] = set()

    def catch_up(self) -> None:
        """Follow the chunks that have come and gone."""
        newest = self._db.one("SELECT max(id) FROM chunks") or 0
        if newest <= self._newest and self._db.one("SELECT count(*) FROM files") == len(self._files):
            return
        files = {file for (file,) in self._db.rows("SELECT id FROM files")}
        if gone := self._files - files:
            self._drop(gone)
        rows = self._db.rows(f"{_WITH_VECTORS} WHERE c.id > ? AND c.gist NOT NULL", self._model, self._newest)
        while batch := rows.fetchmany(20 * _BLOCK):
            self._hold([(chunk, vector) for chunk, _, vector in batch if vector])
            for chunk, digest, vector in batch:
                if not vector:
                    self.missing.setdefault(digest, []).append(chunk)
        self._files, self._newest = files, max(newest, self._newest)

    def next_texts(self, most: int, allows: Callable[[str], bool]) -> dict[int, str]:
        """Some that are yet to be embedded, by their digest. It passes over what another process has done."""
        texts, text_of = dict[int, str](), lru_cache(1)(self._db.text)
        for digest, chunks in list(islice(self.missing.items(), most)):
            files = (file for chunk in chunks for file in self._db.files("id = ?", chunk // MOST_CHUNKS))
            if vector := self._db.one("SELECT vector FROM vectors WHERE gist = ? AND model = ?", digest, self._model):
                self._hold([(chunk, vector) for chunk in self.missing.pop(digest)])
            elif file := next((file for file in files if allows(file.path)), None):
                chunk = self._db.chunk(next(number for number in chunks if number // MOST_CHUNKS == file.id))
                texts[digest] = gist(chunk.title, text_of(file.id)[chunk.start : chunk.end])
            else:
                del self.missing[digest]
        return texts

    def keep(self, vectors: dict[int, bytes]) -> None:
        packed = {digest: _packed(vector) for digest, vector in vectors.items()}
        self._hold([(chunk, vector) for digest, vector in packed.items() for chunk in self.missing.pop(digest, ())])
        with self._db.transaction(writes=True):
            rows = ((self._model, digest, vector) for digest, vector in packed.items())
            self._db.write("INSERT OR IGNORE INTO vectors VALUES (NULL, ?, ?, ?)", rows)
            if not self.missing and self._db.one("SELECT count(*) FROM vectors") > self.count + 2 * _MOST_SPARE:
                unused = "SELECT id FROM vectors WHERE model != ? OR gist NOT IN (SELECT gist FROM chunks WHERE gist)"
                oldest = f"{unused} ORDER BY id DESC LIMIT -1 OFFSET ?"
                self._db.rows(f"DELETE FROM vectors WHERE id IN ({oldest})", self._model, _MOST_SPARE)

    def nearness(self, query: bytes) -> Nearness | None:
        if not self.count:
            return None
        self._check_width(len(query) // 4)
        wanted, rows = np.frombuffer(query, "<f4"), self._rows[: self.count]
        cosines = np.empty(self.count, np.float32)
        for start in range(0, self.count, _BLOCK):
            cosines[start : start + _BLOCK] = rows[start : start + _BLOCK, 4:].astype(np.float32) @ wanted
        return Nearness(self._ids[: self.count], cosines * rows[:, :4].copy().view("<f4")[:, 0])

    def _hold(self, chunks: list[tuple[int, bytes]]) -> None:
        if not chunks:
            return
        ids, vectors = zip(*chunks, strict=True)
        width, end = len(vectors[0]), self.count + len(ids)
        self._check_width(width - 4)
        if end > len(self._ids):
            room = max(end + end // 4, self._db.one("SELECT count(*) FROM chunks") + _BLOCK)
            old_ids, old_rows = self._ids[: self.count], self._rows[: self.count].reshape(self.count, width)
            self._ids, self._rows = np.empty(room, np.int64), np.empty((room, width), np.int8)
            self._ids[: self.count], self._rows[: self.count] = old_ids, old_rows
        self._ids[self.count : end] = ids
        self._rows[self.count : end] = np.frombuffer(b"".join(vectors), np.int8).reshape(-1, width)
        self.count = end

    def _drop(self, files: set[int]) -> None:
        """The last rows move into the gaps, so that the others need not."""
        is_gone = np.isin(self._ids[: self.count] // MOST_CHUNKS, list(files))
        self.count -= int(is_gone.sum())
        gaps, last = np.flatnonzero(is_gone[: self.count]), self.count + np.flatnonzero(~is_gone[self.count :])
        self._ids[gaps], self._rows[gaps] = self._ids[last], self._rows[last]
        left = (
            (digest, [one for one in ids if one // MOST_CHUNKS not in files]) for digest, ids in self.missing.items()
        )
        self.missing = {digest: ids for digest, ids in left if ids}

    def _check_width(self, dimensions: int) -> None:
        if len(self._rows) and self._rows.shape[1] != dimensions + 4:
            raise TreadleError(f"The vectors of {self._model} have changed in size. Run `treadle index clear`.")


def _packed(vector: bytes) -> bytes:
    values = np.nan_to_num(np.frombuffer(vector, "<f4"))
    scale = np.array([np.abs(values).max() / 127 or 1], "<f4")
    return scale.tobytes() + bytes(np.rint(values / scale).astype(np.int8))
