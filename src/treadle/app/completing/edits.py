"""What the user has changed lately, which often shows what they are about to write."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from treadle.app.completing.buffer import Change
from treadle.core.diffs import shared_ends

Owner = TypeVar("Owner")

_KEPT = 5
_MOST_LINES = 30  # more is a paste, or a formatter's work


@dataclass(frozen=True)
class Edit(Generic[Owner]):
    """A run of changes to neighbouring lines."""

    owner: Owner
    change: Change

    @cached_property
    def lines(self) -> list[str]:
        """As a diff has them."""
        _, old, new = _narrowed(self.change)
        marked = (*(f"-{line}" for line in old if line.strip()), *(f"+{line}" for line in new if line.strip()))
        return [f"{line.rstrip()}\n" for line in marked]

    def touches(self, first: int, beyond: int) -> bool:
        return first <= self.change.line + len(self.change.new) and beyond >= self.change.line


class RecentEdits(Generic[Owner]):
    def __init__(self) -> None:
        self._edits: deque[Edit[Owner]] = deque(maxlen=_KEPT)

    def note(self, owner: Owner, change: Change) -> None:
        change = _narrowed(change) if len(change.old) > _MOST_LINES else change
        if self._is_under_way(owner, change.line, change.line + len(change.old)):
            whole = _merged(self._edits[-1].change, change)
            if _is_small(whole):
                self._edits[-1] = Edit(owner, whole)
                return
        self._edits.append(Edit(owner, change if _is_small(change) else Change(change.line, [], [])))

    def forget(self, owner: Owner) -> None:
        self._edits = deque((edit for edit in self._edits if edit.owner is not owner), _KEPT)

    def newest_first(self, owner: Owner, line: int) -> list[Edit[Owner]]:
        """Without the one under way at the cursor, which would change the prompt's start with each keystroke."""
        edits = list(self._edits)
        if self._is_under_way(owner, line, line + 1):
            edits.pop()
        return [edit for edit in reversed(edits) if edit.lines]

    def _is_under_way(self, owner: Owner, first: int, beyond: int) -> bool:
        return bool(self._edits) and self._edits[-1].owner is owner and self._edits[-1].touches(first, beyond)


def _is_small(change: Change) -> bool:
    return max(len(change.old), len(change.new)) <= _MOST_LINES


def _merged(earlier: Change, later: Change) -> Change:
    lead = later.line - earlier.line
    old = [*later.old[: max(-lead, 0)], *earlier.old, *later.old[len(earlier.new) - lead :]]
    new = [*earlier.new[: max(lead, 0)], *later.new, *earlier.new[len(later.old) + lead :]]
    return Change(min(earlier.line, later.line), old, new)


def _narrowed(change: Change) -> Change:
    """Without the lines at either end that are as they were."""
    line, old, new = change
    head, tail = shared_ends(old, new)
    return Change(line + head, old[head : len(old) - tail], new[head : len(new) - tail])
