"""Replaces a file's content, and nothing else about it."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from treadle.core.errors import ToolError
from treadle.host.drafts import draft_name
from treadle.host.folders import errors_naming, real_folder


def replace_file(path: Path, content: bytes, expected: bytes | None, *, mode: int = 0o666) -> None:
    """Write a draft beside `path` and rename it, so that a reader or a crash sees all or nothing.

    `mode` is for a new file, and the umask applies to it.
    """
    with errors_naming(path), real_folder(os.fsencode(path.parent), create=True) as folder:
        _replace(folder, path, content, expected, mode)


def invalidate_bytecode(folder: int, name: str | bytes, old: os.stat_result) -> None:
    """Python's bytecode cache misses a change that keeps both the size and the second."""
    with suppress(OSError):
        new = os.lstat(name, dir_fd=folder)
        if new.st_size == old.st_size and 0 <= int(old.st_mtime) - int(new.st_mtime) < 10:
            os.utime(name, (new.st_atime, int(old.st_mtime) + 1), dir_fd=folder, follow_symlinks=False)


def check_writable(folder: int, path: Path) -> os.stat_result | None:
    """The file's status, if it exists."""
    old = None
    with suppress(FileNotFoundError):
        old = os.lstat(path.name, dir_fd=folder)
    if old and not (old.st_mode & 0o222 and os.access(path.name, os.W_OK, dir_fd=folder)):
        raise ToolError(f"{path} is read-only. Leave it, or ask the user whether to change its mode.")
    return old


def _replace(folder: int, path: Path, content: bytes, expected: bytes | None, mode: int) -> None:
    old = check_writable(folder, path)
    name = draft_name()
    try:
        with _open(folder, name, "xb", 0o600 if old else mode) as draft:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
            renamable = old is None or (old.st_nlink == 1 and _copy_metadata(path, old, draft.fileno()))
        check_unchanged(folder, path, expected)  # as late as can be
        if renamable:
            os.replace(name, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        else:
            _overwrite(folder, path, content, expected or b"")
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
    if old:
        invalidate_bytecode(folder, path.name, old)


def _open(folder: int, name: str, mode: str, permissions: int = 0, buffering: int = -1) -> BinaryIO:
    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, permissions, dir_fd=folder)

    return cast(BinaryIO, open(name, mode, buffering, opener=opener))


def check_unchanged(folder: int, path: Path, expected: bytes | None) -> None:
    current = None
    with suppress(FileNotFoundError), _open(folder, path.name, "rb") as file:
        current = file.read()
    if current != expected:
        raise ToolError(f"{path} was changed by someone else just now, so nothing was written. Read it again.")


def _copy_metadata(path: Path, old: os.stat_result, draft: int) -> bool:
    """False if the draft cannot have the same owner and group."""
    try:
        os.fchown(draft, old.st_uid, old.st_gid)
    except OSError:
        return False
    os.fchmod(draft, stat.S_IMODE(old.st_mode))
    with suppress(OSError, AttributeError):  # not every system has extended attributes
        for name in os.listxattr(path):
            os.setxattr(draft, name, os.getxattr(path, name))
    return True


def _overwrite(folder: int, path: Path, content: bytes, old_content: bytes) -> None:
    """A rename would split hard links or change the owner. After a kill here, only an undo makes it whole."""
    with _open(folder, path.name, "r+b", buffering=0) as file:
        for attempt in (content, old_content):
            with suppress(OSError):
                file.seek(0)
                if file.write(attempt) == len(attempt):
                    file.truncate()
                    if attempt is content:
                        return
    raise ToolError(f"{path} could not be written, and was put back as it was. Is the disk full?")
