"""What the three kinds of connection do alike."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from treadle.core.databases import LONGEST_CELL, Outcome, QueryError, Row, StoppedError
from treadle.core.effects import Access
from treadle.core.errors import ToolError, TreadleError
from treadle.core.secrets import REDACTED
from treadle.core.text import one_line
from treadle.host.databases.addresses import Address

CONNECT_SECONDS = 10
LOCK_SECONDS = 5
TOO_LARGE = "A value is too large to fetch. Leave its column out."

_MOST_CHARACTERS = 5_000_000
_BYTES_SHOWN = 64


class BaseConnection(ABC):
    def __init__(self, address: Address, seconds: float) -> None:
        self._address = address
        self._server_seconds = seconds + 2  # so that our own cancel comes first, and can say why
        self._access: Access = "read"
        self._is_cancelled = self._is_running = False

    def begin(self, access: Access) -> None:
        self._access = access
        with self._errors():
            self._begin()

    def run(self, statement: str, most_rows: int = 0) -> Outcome:
        self._refuse_if_cancelled()
        self._is_running = True
        try:
            with self._errors():
                outcome = self._run(statement, most_rows)
        except ToolError:
            self._refuse_if_cancelled()
            raise
        finally:
            self._is_running = False
        if outcome.names:  # MySQL answers a killed SLEEP as if it had ended
            self._refuse_if_cancelled()
        return outcome

    def commit(self) -> None:
        try:
            self.run("COMMIT")
        except QueryError:
            try:
                self.run("SELECT 1", 1)
            except QueryError:  # not a ToolError, after which the caller would say that nothing was changed
                raise TreadleError(
                    "The connection broke during the commit. Check whether the change was made."
                ) from None
            raise

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._is_running:
            self._interrupt()

    @contextmanager
    def rehearsal(self, names: Collection[str]) -> Iterator[bool]:
        try:
            yield True
        finally:
            self.roll_back()

    @abstractmethod
    def roll_back(self) -> bool: ...

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _run(self, statement: str, most_rows: int) -> Outcome: ...

    @abstractmethod
    def _interrupt(self) -> None: ...

    @abstractmethod
    def _explained(self, error: Exception) -> ToolError | None:
        """None if it is not the driver's."""

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._explained(error) or error from None

    def _refuse_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise StoppedError("It was stopped at the time limit.")

    def _unreachable(self, cause: str) -> ToolError:
        for secret in filter(None, (self._address.password, self._address.user)):
            for quote in "'\"":
                cause = cause.replace(f"{quote}{secret}{quote}", REDACTED)
        return ToolError(f"Cannot connect: {one_line(cause, 300).rstrip('.')}. The user can check the database's url.")


def first_rows(rows: Iterator[Sequence[Any]], most: int) -> tuple[list[Row], bool]:
    """As text, in bounded memory, and whether there are more. If so, one of those has been taken."""
    kept: list[Row] = []
    size = 0
    for row in rows:
        if len(kept) == most or size > _MOST_CHARACTERS:
            return kept, True
        kept.append(tuple(map(_text, row)))
        size += sum(len(cell or "") for cell in kept[-1])
    return kept, False


def _text(value: Any) -> str | None:
    if isinstance(value, bytes):
        more = f"… ({len(value):,} bytes)" if len(value) > _BYTES_SHOWN else ""
        return f"0x{value[:_BYTES_SHOWN].hex()}{more}"
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)[: LONGEST_CELL + 1]
