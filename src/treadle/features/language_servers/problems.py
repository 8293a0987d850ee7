"""An error as a server states it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

_ERROR = 1
_LONGEST_MESSAGE = 2_000


class Problem(NamedTuple):
    line: int  # from 0
    unit: int  # how many UTF-16 code units come before it in the line
    message: str
    code: str = ""
    source: str = ""

    def column_in(self, line: str) -> int:
        """In characters, from 1."""
        return len(line.encode("utf-16-le", "replace")[: 2 * self.unit].decode("utf-16-le", "ignore")) + 1


def from_diagnostics(diagnostics: Any) -> Iterator[Problem]:
    """The errors among the protocol's diagnostics."""
    for one in diagnostics if isinstance(diagnostics, list) else ():
        with suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError):
            if (one.get("severity") or _ERROR) == _ERROR:
                start = one["range"]["start"]
                yield _problem(start["line"], start["character"], one["message"], one.get("code"), one.get("source"))


def from_tsserver(answer: Any) -> Iterator[Problem]:
    for one in (answer.get("body") or ()) if isinstance(answer, dict) else ():
        with suppress(LookupError, TypeError, ValueError):
            if one["category"] == "error":
                yield _problem(one["start"]["line"] - 1, one["start"]["offset"] - 1, one["text"], one.get("code"), "")


def _problem(line: int, unit: int, message: object, code: object, source: object) -> Problem:
    words = str(message)[:_LONGEST_MESSAGE]
    return Problem(max(int(line), 0), max(int(unit), 0), words, str(code or ""), str(source or ""))
