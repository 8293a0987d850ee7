"""Reads source files, and finds those that have changed behind a server's back."""

import os
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from treadle.core.encoding import decode
from treadle.core.errors import ToolError
from treadle.core.protocols import Host
from treadle.core.text import with_lf
from treadle.features.language_servers.launching import Launch

LARGEST_FILE = 1_000_000
MOST_FOLDERS = 10_000

_NOT_ENTERED = ("node_modules/", "__pycache__/")
_GENERATED = {"pyvenv.cfg", "CACHEDIR.TAG"}  # a virtualenv has the one, and Cargo's target the other

Stamps = dict[Path, tuple[int, int]]


class Change(IntEnum):
    """With the protocol's numbers."""

    CREATED = 1
    CHANGED = 2
    DELETED = 3

    @classmethod
    def between(cls, before: object, after: object) -> "Change":
        if before is None:
            return cls.CREATED
        return cls.DELETED if after is None else cls.CHANGED


def source_text(host: Host, path: Path) -> str | None:
    """With LF for every line end. None if there is no such file, or it is too large or not text."""
    with suppress(OSError, ValueError, ToolError), host.open(path) as file:
        data = file.read(LARGEST_FILE + 1)
        if len(data) <= LARGEST_FILE and "\0" not in (text := decode(data)):
            return with_lf(text)
    return None


def stamps_for(host: Host, launch: Launch) -> Stamps:
    """The time and size of each file that the server cares about. It blocks."""
    stamps = {}
    for path in (*launch.libraries, *_files(host, launch)):
        with suppress(OSError):
            if info := host.stat(path):
                stamps[path] = info.st_mtime_ns, info.st_size
    return stamps


def changes_between(before: Stamps, after: Stamps) -> dict[Path, Change]:
    changed = (path for path in before | after if before.get(path) != after.get(path))
    return {path: Change.between(before.get(path), after.get(path)) for path in changed}


def _files(host: Host, launch: Launch) -> Iterator[Path]:
    suffixes, folders = launch.server.languages, [launch.root]
    for folder in folders:  # it grows, so the nearest come first
        names = []
        with suppress(OSError):
            names = host.listing(folder)
        for name in names if folder == launch.root or _GENERATED.isdisjoint(names) else ():
            if name in launch.known.project_files or os.path.splitext(name)[1].lower() in suffixes:
                yield folder / name
            elif name.endswith("/") and not name.startswith(".") and name not in _NOT_ENTERED:
                inner = folder / name
                if len(folders) < MOST_FOLDERS and host.resolve(inner) == inner:  # a link could lead in a circle
                    folders.append(inner)
