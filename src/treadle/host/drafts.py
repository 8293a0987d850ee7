"""The files that stand beside a file while it is replaced or deleted. Each is named after the process that made it."""

import os
from collections.abc import Iterable
from contextlib import suppress

from treadle.host.folders import real_folder

_SALT = os.urandom(3).hex()  # in a container, each run may have the same pid


def writer() -> str:
    """What the names of this process's drafts start with."""
    return f".treadle-{_SALT}{os.getpid():x}-"


def draft_name() -> str:
    return f"{writer()}{os.urandom(4).hex()}.tmp"


def is_draft(name: bytes) -> bool:
    return name.startswith(b".treadle-") and name.endswith(b".tmp")


def sweep(killed_writer: str, beside: Iterable[bytes]) -> None:
    """Remove the drafts that a killed process has left beside these files."""
    if killed_writer == writer():
        return
    for path in set(map(os.path.dirname, beside)):
        with suppress(OSError), real_folder(path) as folder:
            for name in filter(is_draft, os.listdir(path)):
                if name.startswith(killed_writer.encode()):
                    os.unlink(name, dir_fd=folder)
