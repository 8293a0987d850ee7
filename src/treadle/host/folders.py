"""Opens a folder so that no link can be slipped into its path between a check and a use."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from treadle.core.effects import is_within

_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def real_folder(path: bytes, *, create: bool = False) -> Iterator[int]:
    """A descriptor to pass as `dir_fd`. Raises OSError if any part of the absolute path is a link."""
    folder = os.open("/", _FLAGS)
    try:
        for name in filter(None, path.split(b"/")):
            if create and not os.access(name, os.F_OK, dir_fd=folder):
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            parent, folder = folder, os.open(name, _FLAGS, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """A call with `dir_fd` knows only the last part of a path, and so would its error."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def link_along(path: Path, folders: Sequence[str]) -> Path | None:
    """The first part of the path that is a link inside one of these folders."""
    links = (part for part in (*reversed(path.parents), path) if os.path.islink(part))
    return next((one for one in links if any(is_within(os.path.realpath(one.parent), top) for top in folders)), None)


def without_waiting(path: str | bytes, flags: int) -> int:
    """For `open(..., opener=)`: a command may have left a named pipe in the place of a file."""
    return os.open(path, flags | os.O_NONBLOCK)
