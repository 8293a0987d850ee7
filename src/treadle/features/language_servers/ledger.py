"""Tells new errors from old ones, wherever the edits have moved those."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from treadle.core.diffs import Block, changed_blocks
from treadle.features.language_servers.problems import Problem


class Report(NamedTuple):
    """A file's errors, and the text that they are about."""

    lines: Sequence[str]
    problems: Sequence[Problem]


class Entry(Struct):
    path: Path
    problem: Problem
    line_text: str
    state: Literal["old", "untold", "told"] = "old"

    @property
    def gist(self) -> tuple[str, str]:
        """Without the numbers of other lines, which move too."""
        return self.problem.code, re.sub(r"(?<=:)\d+|(?<=\bline )\d+", "", self.problem.message)


_Key = Sequence[Callable[[Entry], Hashable]]


class Ledger:
    def __init__(self) -> None:
        self.lines: dict[Path, Sequence[str]] = {}  # of each file that has errors
        self._entries: list[Entry] = []
        self._masked: list[Entry] = []  # old ones that a new error may be hiding, as one of syntax does

    def update(self, reports: Mapping[Path, Report], is_blamed: Callable[[Entry], bool]) -> None:
        """Take all the errors that there now are. One that was not there before is news, if it `is_blamed`."""
        current = [
            Entry(path, problem, report.lines[problem.line] if problem.line < len(report.lines) else "")
            for path, report in reports.items()
            for problem in sorted(report.problems)
        ]
        edits = {path: changed_blocks(self.lines.get(path, one.lines), one.lines) for path, one in reports.items()}

        def was_at(entry: Entry) -> Hashable:
            return entry.path, _old_place(entry.problem.line, edits.get(entry.path, ())), entry.gist

        def is_at(entry: Entry) -> Hashable:
            return entry.path, _new_place(entry.problem.line, edits[entry.path]), entry.gist

        # The same line in the same place; then the same line anywhere; then a line that was rewritten.
        gone, fresh = _pair(self._entries, current, (was_at, _likeness), (is_at, _likeness))
        masked, fresh = _pair(self._masked, fresh, (_likeness,), (_likeness,))
        gone, fresh = _pair(gone, fresh, (_likeness,), (_likeness,))
        gone, fresh = _pair(gone, fresh, (was_at,), (is_at,))
        for entry in filter(is_blamed, fresh):
            entry.state = "untold"
        may_mask = any(entry.state != "old" for entry in current)
        self._masked = [entry for entry in (*gone, *masked) if entry.state == "old" and may_mask]
        self._entries = current
        self.lines = {path: report.lines for path, report in reports.items()}

    def untold(self) -> list[Entry]:
        return [entry for entry in self._entries if entry.state == "untold"]


def _likeness(entry: Entry) -> Hashable:
    return entry.gist, entry.line_text.strip()


def _pair(old: list[Entry], new: list[Entry], old_key: _Key, new_key: _Key) -> tuple[list[Entry], list[Entry]]:
    """Each new entry takes the state of one old entry with its key. Returns those of both that are left."""
    waiting: dict[Hashable, list[Entry]] = defaultdict(list)
    for entry in reversed(old):
        waiting[tuple(part(entry) for part in old_key)].append(entry)
    unpaired = []
    for entry in new:
        if twins := waiting.get(tuple(part(entry) for part in new_key)):
            entry.state = twins.pop().state
        else:
            unpaired.append(entry)
    return [entry for twins in waiting.values() for entry in twins], unpaired


def _old_place(line: int, blocks: Sequence[Block]) -> Block | int:
    """The change that took the line away, or else the number that it has now."""
    if not (count := bisect_right(blocks, line, key=lambda block: block.old_start)):
        return line
    block = blocks[count - 1]
    return block if line < block.old_end else line + block.new_end - block.old_end


def _new_place(line: int, blocks: Sequence[Block]) -> Block | int:
    """The change that made the line, or else its number."""
    count = bisect_right(blocks, line, key=lambda block: block.new_start)
    return blocks[count - 1] if count and line < blocks[count - 1].new_end else line


def is_rewritten(line: int, blocks: Sequence[Block]) -> bool:
    return isinstance(_new_place(line, blocks), Block)
