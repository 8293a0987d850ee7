"""Runs the index's blocking work in a thread, behind one lock. It opens the database, and replaces a damaged one."""

import sqlite3
import threading
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from treadle.core import threads
from treadle.core.errors import TreadleError
from treadle.retrieval import database_file
from treadle.retrieval.database import Database, delete, is_damage
from treadle.retrieval.updating import Project, Updater

if TYPE_CHECKING:
    from treadle.retrieval.vectors import Vectors

Result = TypeVar("Result")


class DiscardedError(TreadleError):
    """The database could not be used, and is gone. The same work will build it again."""


class Parts:
    """What is open while the database is."""

    def __init__(self, project: Project, model: str) -> None:
        self._model = model
        self.db = Database(database_file(project.root))
        self.updater = Updater(project, self.db)

    @cached_property
    def vectors(self) -> "Vectors":
        from treadle.retrieval.vectors import Vectors

        return Vectors(self.db, self._model)


class Worker:
    def __init__(self, project: Project, model: str) -> None:
        self._project, self._model = project, model
        self._path = database_file(project.root)
        self._parts: Parts | None = None
        self._lock = threading.Lock()
        self._closings = 0

    async def do(self, work: Callable[[Parts], Result]) -> Result:
        result: Result = await threads.call(self._do, work, self._closings)
        return result

    def close(self) -> None:
        """It never waits: work that is under way closes up after itself."""
        self._closings += 1
        if self._lock.acquire(blocking=False):
            self._drop()
            self._lock.release()

    def _do(self, work: Callable[[Parts], Result], closings: int) -> Result:
        with self._lock:
            try:
                if self._parts and not self._parts.db.is_in_place:
                    self._drop()
                self._parts = self._parts or Parts(self._project, self._model)
                return work(self._parts)
            except (sqlite3.Error, zlib.error) as error:
                self._drop()
                if not is_damage(error):
                    raise TreadleError(f"The index in {self._path} cannot be used: {error}.") from None
                delete(self._path)
                raise DiscardedError(f"The index in {self._path} was damaged ({error}). Try again.") from None
            finally:
                if closings != self._closings:
                    self._drop()

    def _drop(self) -> None:
        if parts := self._parts:
            self._parts = None
            parts.updater.close()
            parts.db.close()
