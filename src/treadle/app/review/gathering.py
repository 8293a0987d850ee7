"""From git's list of changed files to the diffs that reviewers read. Every file is reviewed, or named as left out."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.globs import glob_matcher
from treadle.core.text import some
from treadle.features.review.changes import FileDiff, compare, has_generated_name, label, says_generated, text_of
from treadle.features.review.report import LeftOut, Why
from treadle.host.revisions import LARGEST_FILE, ON_DISK, SUBMODULE, Entry, Repository

MOST_FILES = 10_000
LARGEST_DIFF = 20_000_000  # characters

_BATCH = 30_000_000  # bytes that are held at once
_SAMPLE = 8192
_MODES = {"100644": "a plain file", "100755": "executable", "120000": "a symbolic link"}


class Gathering:
    """Collects the diffs to review, and the files that are left out. Every method blocks."""

    def __init__(self, repository: Repository, base: str, exclude: Sequence[str], scratch: str, context: Context):
        self._repository, self._base, self._scratch, self._context = repository, base, scratch, context
        self._excluded = [glob_matcher(pattern.rstrip("/")) for pattern in exclude]
        self.diffs: list[FileDiff] = []
        self.left_out: list[LeftOut] = []
        self._size = 0

    def add(self, entries: Sequence[Entry], *remarks: str) -> None:
        if not entries:
            return
        generated = self._repository.generated(self._base, [one.path for one in entries], self._scratch)
        wanted = self._without(entries, lambda one: self._why_not(one, generated))
        if len(wanted) > MOST_FILES:
            raise _too_much(f"{MOST_FILES:,} files", Counter(one.path for one in wanted))
        sizes = self._repository.sizes(blob for one in wanted for blob in _stored(one))
        for batch in _batches(self._without(wanted, lambda one: _why_unread(one, sizes)), sizes):
            blobs = {"": b""} | self._repository.blobs(blob for one in batch for blob in _stored(one))
            for entry in batch:
                if why := self._compare(entry, blobs, remarks):
                    self.left_out.append(LeftOut(entry.path, why))

    def _without(self, entries: Sequence[Entry], why_not: Callable[[Entry], Why | None]) -> list[Entry]:
        judged = [(one, why_not(one)) for one in entries]
        self.left_out += (LeftOut(one.path, why) for one, why in judged if why)
        return [one for one, why in judged if not why]

    def _why_not(self, entry: Entry, generated: set[str]) -> Why | None:
        path = Path(entry.path)
        if any(glob.fullmatch(str(name)) for glob in self._excluded for name in (path, *path.parents[:-1])):
            return "excluded"
        if not all(self._context.may_read(self._repository.top / name) for name in (entry.path, entry.old_path)):
            return "hidden"
        if (entry.new_mode if entry.new_id else entry.old_mode) == SUBMODULE:
            return "submodule"
        is_generated = entry.path in generated or has_generated_name(entry.path)
        return "generated" if is_generated and entry.old_path == entry.path else None

    def _compare(self, entry: Entry, blobs: dict[str, bytes], remarks: Sequence[str]) -> Why | None:
        try:
            new = self._on_disk(entry.path) if entry.new_id == ON_DISK else blobs[entry.new_id]
        except (OSError, TreadleError):
            return "unreadable"
        if len(new) > LARGEST_FILE:
            return "binary" if text_of(new[:_SAMPLE]) is None else "too_large"
        old, own_remarks = blobs.get(entry.old_id, b""), list(_remarks(entry))
        if old == new and not own_remarks:
            return None  # it was only touched
        before, after = text_of(old), text_of(new)
        if after is None:
            return "unreadable" if before else "binary"  # text that has turned binary may still run
        if before is None and not new:
            return "binary"
        if says_generated(before or "") and (says_generated(after) or not entry.new_id):
            return "generated"
        diff = compare(entry.path, before or "", after, [*own_remarks, *remarks])
        if not (diff.hunks or own_remarks):
            return "same_text"
        self.diffs.append(diff)
        self._size += _size(diff)
        if self._size > LARGEST_DIFF:
            raise _too_much(f"{LARGEST_DIFF // 10**6} MB", Counter({one.path: _size(one) for one in self.diffs}))
        return None

    def _on_disk(self, name: str) -> bytes:
        """A link counts as its own text, as in git, so that it cannot bring another file into the review."""
        path = self._repository.top / name
        if stat.S_ISLNK(path.lstat().st_mode):
            return os.fsencode(os.readlink(path))
        with self._context.host.open(path) as file:
            return file.read(LARGEST_FILE + 1)


def _why_unread(entry: Entry, sizes: dict[str, int]) -> Why | None:
    if any(blob not in sizes for blob in _stored(entry)):
        return "unreadable"
    return "too_large" if any(sizes[blob] > LARGEST_FILE for blob in _stored(entry)) else None


def _stored(entry: Entry) -> list[str]:
    old_id = entry.old_id if entry.old_mode != SUBMODULE else ""
    return [blob for blob in (old_id, entry.new_id) if blob not in ("", ON_DISK)]


def _batches(entries: Sequence[Entry], sizes: dict[str, int]) -> Iterator[list[Entry]]:
    batch, held = list[Entry](), 0
    for entry in entries:
        batch.append(entry)
        if (held := held + sum(sizes[blob] for blob in _stored(entry))) > _BATCH:
            yield batch
            batch, held = [], 0
    yield batch


def _remarks(entry: Entry) -> Iterator[str]:
    if not entry.old_id:
        yield "new file"
    if not entry.new_id:
        yield "deleted"
    if entry.old_path != entry.path:
        yield f"renamed from {label(entry.old_path)}"
    if entry.new_mode in _MODES and entry.new_mode != (entry.old_mode or "100644"):
        yield f"now {_MODES[entry.new_mode]}"


def _size(diff: FileDiff) -> int:
    return sum(len(row.text) + 1 for hunk in diff.hunks for row in hunk)


def _too_much(limit: str, weights: Counter[str]) -> TreadleError:
    by_folder = Counter[str]()
    for path, weight in weights.items():
        by_folder[label(path).partition("/")[0]] += weight
    largest = some([name for name, _ in by_folder.most_common(3)])
    return TreadleError(
        f"The change is over the limit of {limit}. Most of it is in {largest}. "
        "Leave some out with --exclude, or review a shorter range."
    )
