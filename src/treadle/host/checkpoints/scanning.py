"""Finds what has changed under a folder, at the cost of one stat for each file that has not."""

import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse
from operator import attrgetter
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct, field

from treadle.core.errors import TreadleError
from treadle.core.events import CACHE, DEPENDENCIES, UNSAVED, FileChange
from treadle.host.checkpoints.files import (
    BY_NAME,
    CROWDED,
    LARGEST_SAVED,
    REPOSITORY,
    UNSAVED_FILE,
    hash_in,
    is_left_out_folder,
    left_out_as,
    version_in,
)
from treadle.host.drafts import is_draft
from treadle.host.folders import without_waiting
from treadle.store.versions import Versions

if TYPE_CHECKING:
    from treadle.host.checkpoints.watching import Watcher

MOST_FILES = 500_000
MOST_IN_A_FOLDER = 200_000  # with all that is under it
MOST_IN_AN_IGNORED_FOLDER = 5_000
LARGEST_IGNORED_FOLDER = 200_000_000
LARGEST_WHEN_FULL = 100_000
MOST_UNWATCHED = 2_000  # files; a scan of fewer is quick enough

_DEEPEST = 200
_UNTRUSTED = 0  # the stamp of what changed so recently that a further change might not show
_STAMPED = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")
_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

Keep = Callable[[list[FileChange]], None]
"""Gets what a scan has found, before the listings that show the earlier state are replaced."""


class Listing(Struct, array_like=True):
    """A folder. Its first three lists run in parallel."""

    names: list[bytes] = field(default_factory=list)
    stamps: list[int] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    subfolders: list[bytes] = field(default_factory=list)
    stamp: int = _UNTRUSTED
    saved_bytes: int = 0


def hashes_in(data: bytes) -> list[str]:
    return [hash_in(version) for version in msgspec.msgpack.decode(data, type=Listing).versions]


class Tree:
    def __init__(self, root: bytes, versions: Versions, room: int, skipped: Sequence[bytes]) -> None:
        """Once the saved files fill `room`, only small ones are saved."""
        self.root, self._versions, self._room, self._skipped = root, versions, room, frozenset(skipped)
        decoder = msgspec.msgpack.Decoder(Listing)
        self._listings = {path: decoder.decode(data) for path, data in versions.listings(root).items()}
        self._new: dict[bytes, Listing | None] = {}
        self._changes: list[FileChange] = []
        self._abandoned = self._is_quick = self._has_finished = False
        self._watcher: Watcher | None = None
        self._unsaved: list[tuple[bytes, str]] | None = None
        self._ignored: list[bytes] | None = None
        self._began = self._files = self._saved_bytes = 0

    def scan(self, keep: Keep = lambda _: None, *, quickly: bool = False) -> list[FileChange]:
        """A scan that is done `quickly` passes over the folders that a watcher says are untouched."""
        # One that fails has used up the watcher's news, so the next must be full.
        self._is_quick = quickly and self._has_finished
        if quickly and self._files > MOST_UNWATCHED and not self._watcher:
            from treadle.host.checkpoints.watching import Watcher

            self._watcher = Watcher(self.root)
        if self._watcher:
            self._watcher.catch_up()
        if self._can_pass_over(self.root):
            return []
        self._has_finished = False
        self._new, self._changes, self._began = {}, [], time.time_ns()
        self._files = sum(len(listing.names) for listing in self._listings.values())
        self._saved_bytes = sum(listing.saved_bytes for listing in self._listings.values())
        if os.path.lexists(self.root):
            self._visit(None, self.root, self.root, is_known=self.root in self._listings)
        elif self.root in self._listings:
            self._compare(self.root, self._listings[self.root], Listing(), is_known=True)
            self._new[self.root] = Listing()
        if self._new:
            self._unsaved = None
            self._versions.flush(hash_in(change.before) for change in self._changes if change.before)
            keep(self._changes)
            encoded = {
                path: msgspec.msgpack.encode(listing) if listing else None for path, listing in self._new.items()
            }
            self._versions.save_listings(self.root, encoded)
            self._listings = {path: listing for path, listing in (self._listings | self._new).items() if listing}
        self._has_finished = True
        return self._changes

    def abandon(self) -> None:
        """End a scan that is under way in another thread."""
        self._abandoned = True

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()

    def unsaved(self, path: bytes, *, only_data: bool) -> list[bytes]:
        """What is left out at or under `path`, apart from caches."""
        inside = path.rstrip(b"/") + b"/"
        if self._unsaved is None:
            self._unsaved = list(self._left_out())
        return [
            max(name, path, key=len)
            for name, version in self._unsaved
            if not (only_data and version in (REPOSITORY, DEPENDENCIES))
            if name == path or name.startswith(inside) or path.startswith(name + b"/")
        ]

    def too_large(self) -> list[bytes]:
        return [name for name, version in self._left_out() if version == CROWDED or version.startswith(UNSAVED_FILE)]

    def _left_out(self) -> Iterator[tuple[bytes, str]]:
        for folder, listing in self._listings.items():
            for name, version in zip(listing.names, listing.versions, strict=True):
                if version.startswith(UNSAVED) and version != CACHE:
                    yield os.path.join(folder, name), version

    def _visit(self, parent: int | None, name: bytes, path: bytes, *, is_known: bool) -> None:
        """Unless the folder `is_known`, what it holds is a starting point, and no change."""
        if self._abandoned:
            raise TreadleError("The session was closed.")
        try:
            folder = os.open(name, _AS_FOLDER, dir_fd=parent)
        except OSError:
            return
        try:
            old = listing = self._listings.get(path) or Listing()
            if not self._is_as_listed(folder, path, old):
                listing = self._new[path] = self._relist(folder, path, old)
                self._compare(path, old, listing, is_known=is_known)
            left_out_before = _left_out_names(old) if listing is not old else ()
            for child in listing.subfolders:
                below = _joined(path, child)
                if listing is not old or not self._can_pass_over(below):
                    self._visit(folder, child, below, is_known=is_known and child not in left_out_before)
        finally:
            os.close(folder)

    def _can_pass_over(self, path: bytes) -> bool:
        return self._is_quick and self._watcher is not None and self._watcher.is_all_untouched(path)

    def _is_as_listed(self, folder: int, path: bytes, listing: Listing) -> bool:
        watcher = self._watcher
        if watcher and not self._is_quick and watcher.has_seen(path) and _is_unchanged(folder, listing):
            return True  # the same folder, so its watch stands
        if watcher and watcher.is_untouched(path, folder) and self._is_quick and path in self._listings:
            return True
        return _is_unchanged(folder, listing)

    def _relist(self, folder: int, path: bytes, old: Listing) -> Listing:
        listing = Listing(stamp=self._trusted_stamp(os.fstat(folder)))
        known = dict(zip(old.names, zip(old.stamps, old.versions, strict=True), strict=True))
        self._saved_bytes -= old.saved_bytes
        for name in sorted(filterfalse(is_draft, map(os.fsencode, os.listdir(folder)))):
            try:
                info = os.lstat(name, dir_fd=folder)
            except FileNotFoundError:
                continue
            except OSError:  # the folder is locked, so nothing in it can have changed that could be seen
                return old
            stamp, version = known.get(name, (_UNTRUSTED, ""))
            if stamp != _stamp(info):
                version = self._version(folder, name, os.path.join(path, name), info)
            listing.names.append(name)
            listing.stamps.append(self._trusted_stamp(info))
            listing.versions.append(version)
            if version.startswith("folder"):
                listing.subfolders.append(name)
            elif version.startswith("file"):
                listing.saved_bytes += info.st_size
                self._saved_bytes += info.st_size
        return listing

    def _version(self, folder: int, name: bytes, path: bytes, info: os.stat_result) -> str:
        # A folder that has been saved stays so, or a marker file could take it out of the checkpoints.
        is_new_folder = stat.S_ISDIR(info.st_mode) and not (path in self._listings and self._listings[path].names)
        if is_new_folder and (left_out := self._left_out_as(folder, name, path)):
            return left_out
        if self._saved_bytes >= 2 * self._room:
            largest = 0
        elif self._saved_bytes + info.st_size > self._room:
            largest = LARGEST_WHEN_FULL
        else:
            largest = LARGEST_SAVED
        return version_in(folder, name, info, self._versions, largest)

    def _left_out_as(self, folder: int, name: bytes, path: bytes) -> str:
        if path in self._skipped or path in (b"/proc", b"/sys", b"/dev"):
            return f"{UNSAVED}:private"
        if kind := left_out_as(folder, name):
            return kind
        if path.count(b"/") > _DEEPEST:
            return CROWDED
        parent = os.path.dirname(path)
        if self._is_ignored(name) and _count(path, MOST_IN_AN_IGNORED_FOLDER, LARGEST_IGNORED_FOLDER) is None:
            return CROWDED
        if parent == self.root or parent in self._listings:  # a folder inside a new one was counted with it
            if (files := _count(path, min(MOST_IN_A_FOLDER, MOST_FILES - self._files))) is None:
                return CROWDED
            self._files += files
        return ""

    def _is_ignored(self, name: bytes) -> bool:
        """Only a hint, of where the bulk is that nobody would miss. So the simplest reading of .gitignore will do."""
        if self._ignored is None:
            self._ignored = []
            with suppress(OSError), open(self.root + b"/.gitignore", "rb", opener=without_waiting) as file:
                self._ignored = [line.strip().strip(b"/*") for line in (file.read(100_000) or b"").splitlines()]
        return name in self._ignored

    def _compare(self, path: bytes, old: Listing, new: Listing, *, is_known: bool) -> None:
        before = dict(zip(old.names, old.versions, strict=True))
        after = dict(zip(new.names, new.versions, strict=True))
        for name in before | after:
            was, now = before.get(name, ""), after.get(name, "")
            if was == now:
                continue
            child = os.path.join(path, name)
            if was.startswith("folder") and not now.startswith("folder"):
                self._compare(child, self._listings.get(child) or Listing(), Listing(), is_known=is_known)
                self._new[child] = None
            if is_known and not (is_left_out_folder(was) and now.startswith("folder")):
                self._changes.append(FileChange.of(child, was, now))

    def _trusted_stamp(self, info: os.stat_result) -> int:
        """A file system's clock ticks every few milliseconds, and some every two seconds."""
        tick = 20_000_000 if info.st_ctime_ns % 10**9 else 2_000_000_000
        return _UNTRUSTED if abs(self._began - info.st_ctime_ns) < tick else _stamp(info)


def _joined(folder: bytes, name: bytes) -> bytes:
    """Several times quicker than os.path.join."""
    return b"%s/%s" % (folder.rstrip(b"/"), name)


def _stamp(info: os.stat_result) -> int:
    return hash(_STAMPED(info))


def _is_unchanged(folder: int, listing: Listing) -> bool:
    """The hot loop, so it calls no Python function for a file."""
    try:
        infos = [os.lstat(name, dir_fd=folder) for name in listing.names]
        return _stamp(os.fstat(folder)) == listing.stamp and list(map(hash, map(_STAMPED, infos))) == listing.stamps
    except OSError:
        return False


def _left_out_names(listing: Listing) -> set[bytes]:
    pairs = zip(listing.names, listing.versions, strict=True)
    return {name for name, version in pairs if is_left_out_folder(version)}


def _count(path: bytes, most: int, largest: int = 0) -> int | None:
    """How many names there are under a folder. None if there are over `most`, or their files hold over `largest`."""
    count, size, waiting = 0, 0, [path]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                count += 1
                size += entry.stat(follow_symlinks=False).st_size if largest else 0
                if count > most or size > largest:
                    return None
                if entry.name not in BY_NAME and entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
    return count
