"""The version of one file, and what is never saved.

A version is text: `file:MODE:HASH`, `link:HASH`, `folder:MODE`, one that starts with UNSAVED, or nothing if absent.
"""

import os
import stat
from contextlib import suppress

from treadle.core.events import CACHE, DEPENDENCIES, UNSAVED
from treadle.host.folders import real_folder
from treadle.store.versions import Versions

LARGEST_SAVED = 50_000_000
LARGEST_REPLACED = 500_000_000  # a file that an undo is about to replace

REPOSITORY = f"{UNSAVED}:repository"
CROWDED = f"{UNSAVED}:crowded"
UNSAVED_FILE = f"{UNSAVED}:file"

BY_NAME = {
    **dict.fromkeys((b".git", b".hg", b".svn", b".jj"), REPOSITORY),
    **dict.fromkeys((b"node_modules", b".tox", b".nox", b".terraform"), DEPENDENCIES),
    **dict.fromkeys((b"__pycache__", b".pytest_cache", b".mypy_cache", b".ruff_cache", b".gradle"), CACHE),
}
_BY_MARKER = {b"pyvenv.cfg": DEPENDENCIES, b"conda-meta": DEPENDENCIES, b"CACHEDIR.TAG": CACHE}


def hash_in(version: str) -> str:
    return version.rpartition(":")[2]


def is_left_out_folder(version: str) -> bool:
    return version.startswith(UNSAVED) and not version.startswith(UNSAVED_FILE)


def left_out_as(folder: int, name: bytes) -> str:
    """The version of a subfolder that is not looked into, or nothing."""
    marked = (kind for marker, kind in _BY_MARKER.items() if os.access(name + b"/" + marker, os.F_OK, dir_fd=folder))
    return BY_NAME.get(name) or next(marked, "")


def version_in(folder: int, name: bytes, info: os.stat_result, versions: Versions, largest: int = LARGEST_SAVED) -> str:
    mode = stat.S_IMODE(info.st_mode)
    if stat.S_ISDIR(info.st_mode):
        return f"folder:{mode:o}"
    with suppress(OSError):
        if stat.S_ISLNK(info.st_mode):
            return f"link:{versions.put(os.readlink(name, dir_fd=folder))}"
        if not stat.S_ISREG(info.st_mode):
            return CACHE  # a socket or a pipe holds nothing
        if info.st_size <= largest:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(name, "rb", 0, opener=lambda *_: os.open(name, flags, dir_fd=folder)) as file:
                return f"file:{mode:o}:{versions.put(file.read() or b'')}"
    return f"{UNSAVED_FILE}:{info.st_size}:{info.st_mtime_ns}"


def version_at(path: bytes, versions: Versions, largest: int = LARGEST_SAVED) -> str:
    """What lies behind a link among its folders is somewhere else, and does not count."""
    parent, name = os.path.split(path)
    try:
        with real_folder(parent) as folder:
            info = os.lstat(name, dir_fd=folder)
            left_out = BY_NAME.get(name) if stat.S_ISDIR(info.st_mode) else ""
            return left_out or version_in(folder, name, info, versions, largest)
    except PermissionError:
        return f"{UNSAVED}:locked"
    except OSError:
        return ""
