"""Which files a folder holds that no ignore file hides, and which of them have changed.

ripgrep reads the ignore files, and runs only when a name has come or gone. Otherwise a check costs one stat a file,
and in a large project on Linux only in the folders that were touched.
"""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from treadle.core.errors import TreadleError
from treadle.host.checkpoints.files import BY_NAME
from treadle.host.checkpoints.scanning import MOST_FILES, MOST_UNWATCHED
from treadle.host.programs import ripgrep_command, trusted_program

if TYPE_CHECKING:
    from treadle.host.checkpoints.watching import Watcher

NEVER_ENTERED = frozenset({*BY_NAME, b"site-packages", b".venv"})

_IGNORE_FILES = (b".gitignore", b".ignore", b".rgignore")
_MOST_BARE = 200  # folders; a larger tree without one listed file is taken for an ignored one
_STAMPED = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")


class _Folder(Struct):
    stamp: int
    contents: int  # a hash of all its names
    subfolders: list[bytes]
    files: list[bytes]
    stamps: list[int]


class Listing:
    """`stamps` has a number for each relative path, which changes when the file may have."""

    def __init__(self, root: Path, *, stands_alone: bool = False) -> None:
        """One that `stands_alone` heeds no ignore file above it."""
        self.stamps: dict[str, int] = {}
        self._root, self._stands_alone = bytes(root), stands_alone
        self._folders: dict[bytes, _Folder] = {}
        self._rules: dict[bytes, int] = {}
        self._watcher: Watcher | None = None
        self._is_sure = self._has_news = False

    def check(self) -> bool:
        """Bring `stamps` up to date. False if they already were."""
        was_sure = self._is_sure
        self._is_sure = self._has_news = False
        if self._watcher:
            self._watcher.catch_up()
        if was_sure and all(_stamp_at(path) == stamp for path, stamp in self._rules.items()):
            with suppress(OSError):
                self._is_sure = self._has_same_names(self._root, may_pass_over=True)
        if self._is_sure:
            return self._has_news
        self._list_afresh()
        return True

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._watcher, self._is_sure = None, False

    def _has_same_names(self, path: bytes, *, may_pass_over: bool) -> bool:
        """It takes new stamps on the way."""
        watcher, known = self._watcher, self._folders.get(path)
        if not known or (watcher and may_pass_over and watcher.is_all_untouched(path)):
            return True
        with _opened(path) as folder:
            is_untouched = watcher is not None and watcher.is_untouched(path, folder)
            if not is_untouched:
                if (stamp := _stamp(os.fstat(folder))) != known.stamp:
                    if _contents(folder)[0] != known.contents:
                        return False
                    known.stamp = stamp
                infos = [os.lstat(name, dir_fd=folder) for name in known.files]
                if list(map(hash, map(_STAMPED, infos))) != known.stamps:
                    self._take_stamps(path, known, infos)
        return all(self._has_same_names(child, may_pass_over=is_untouched) for child in known.subfolders)

    def _take_stamps(self, path: bytes, known: _Folder, infos: list[os.stat_result]) -> None:
        prefix = os.fsdecode(os.path.join(path, b"")[len(os.path.join(self._root, b"")) :])
        known.stamps, self._has_news = list(map(_stamp, infos)), True
        self.stamps.update(zip((prefix + os.fsdecode(name) for name in known.files), known.stamps, strict=True))

    def _list_afresh(self) -> None:
        began = time.time_ns()
        self._rules = {path: _stamp_at(path) for path in _outer_rules(self._root)}
        names = self._listed() if os.path.isdir(self._root) else []
        if len(names) > MOST_UNWATCHED and not self._watcher:
            from treadle.host.checkpoints.watching import Watcher

            self._watcher = Watcher(self._root)
        files, top = {self._root: list[bytes]()}, os.path.join(self._root, b"")
        for name in names:
            folder, _, leaf = (top + name).rpartition(b"/")
            files.setdefault(folder or b"/", []).append(leaf)
        for folder in list(files):
            while folder != self._root and (folder := os.path.dirname(folder)) not in files:
                files[folder] = []
        self.stamps, self._folders = {}, {}
        is_sure = True
        waiting = [self._root]
        while waiting:
            path = waiting.pop()
            try:
                is_sure &= self._enter(path, files, began)
                waiting += self._folders[path].subfolders
            except OSError as error:
                is_sure &= isinstance(error, PermissionError)
        self._is_sure = is_sure

    def _enter(self, path: bytes, files: dict[bytes, list[bytes]], began: int) -> bool:
        """False if the folder may have changed since ripgrep `began`."""
        with _opened(path) as folder:
            if self._watcher:
                self._watcher.is_untouched(path, folder)
            contents, subfolders, rules = _contents(folder)
            found = {name: info for name in files.get(path, ()) if (info := _info(name, folder))}
            info = os.fstat(folder)
        children = [os.path.join(path, name) for name in subfolders]
        if path in files:  # a file may yet appear in a folder that has none
            children = [one for one in children if one in files or holds_at_most(one, _MOST_BARE, only_folders=True)]
        known = self._folders[path] = _Folder(_stamp(info), contents, children, list(found), [])
        self._take_stamps(path, known, list(found.values()))
        rule_infos = {rule: _info(rule) for rule in (os.path.join(path, name) for name in rules)}
        self._rules |= {rule: _stamp(one) for rule, one in rule_infos.items() if one}
        return not any(one and _is_recent(one, began) for one in (info, *rule_infos.values()))

    def _listed(self) -> list[bytes]:
        root = os.fsdecode(self._root)
        start = ripgrep_command(trusted_program("rg", os.environ, [root]))
        flags = ["--files", "--null", "--hidden", "--no-config", "--no-messages"]
        flags += (f"--glob=!{name.decode()}" for name in NEVER_ENTERED)
        if self._stands_alone or not any((folder / ".git").exists() for folder in (Path(root), *Path(root).parents)):
            flags += ["--no-require-git", "--no-ignore-parent"]
        quiet = subprocess.DEVNULL
        pieces = []
        found = 0
        with subprocess.Popen([*start, *flags], cwd=root, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as lister:
            while lister.stdout and (piece := lister.stdout.read(1 << 20)):
                pieces.append(piece)
                found += piece.count(b"\0")
                if found > MOST_FILES:
                    lister.kill()
                    raise TreadleError(f"{root} holds over {MOST_FILES:,} files. Name some folders in an .ignore file.")
        return b"".join(pieces).split(b"\0")[:-1]


def holds_at_most(root: bytes, most: int, *, only_folders: bool = False) -> bool:
    """A quick count, which heeds no ignore file."""
    waiting = [root]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                is_folder = entry.name not in NEVER_ENTERED and entry.is_dir(follow_symlinks=False)
                if is_folder:
                    waiting.append(entry.path)
                if is_folder or not only_folders:
                    most -= 1
                if most < 0:
                    return False
    return True


@contextmanager
def _opened(path: bytes) -> Iterator[int]:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield folder
    finally:
        os.close(folder)


def _contents(folder: int) -> tuple[int, list[bytes], list[bytes]]:
    """A hash of its names and their kinds, its subfolders, and its ignore files."""
    with os.scandir(folder) as entries:
        kinds = {os.fsencode(one.name): (one.is_dir(follow_symlinks=False), one.is_symlink()) for one in entries}
    subfolders = [name for name, (is_folder, _) in kinds.items() if is_folder and name not in NEVER_ENTERED]
    return hash(frozenset(kinds.items())), subfolders, [name for name in _IGNORE_FILES if name in kinds]


def _outer_rules(root: bytes) -> Iterator[bytes]:
    config = os.environb.get(b"XDG_CONFIG_HOME") or os.path.expanduser(b"~/.config")
    yield from (config + b"/git/ignore", root + b"/.git/info/exclude")
    for folder in Path(os.fsdecode(root)).parents:
        yield from (os.path.join(bytes(folder), name) for name in (*_IGNORE_FILES, b".git/info/exclude"))


def _info(name: bytes, folder: int | None = None) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except OSError:
        return None


def _stamp_at(path: bytes) -> int:
    return _stamp(info) if (info := _info(path)) else 0


def _stamp(info: os.stat_result) -> int:
    """What changed so recently that a further change might not show gets a stamp that will never match."""
    now = time.time_ns()
    return now if _is_recent(info, now) else hash(_STAMPED(info))


def _is_recent(info: os.stat_result, since: int) -> bool:
    tick = 20_000_000 if info.st_ctime_ns % 10**9 else 2_000_000_000
    return since - tick < info.st_ctime_ns < time.time_ns() + tick
