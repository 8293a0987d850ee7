"""Puts files back. It follows no link, since the agent may have left one anywhere."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from treadle.core.events import CACHE, UNSAVED, FileChange
from treadle.host.checkpoints.files import LARGEST_REPLACED, hash_in, left_out_as, version_at
from treadle.host.drafts import draft_name
from treadle.host.folders import real_folder
from treadle.host.writing import invalidate_bytecode
from treadle.store.versions import Versions


def can_make(change: FileChange, versions: Versions) -> bool:
    """Only a change that can itself be undone is made."""
    if change.after == CACHE:  # which is left to fill again
        return True
    if change.loses_something or change.after.startswith(UNSAVED):
        return False
    return not change.after.startswith(("file", "link")) or versions.has(hash_in(change.after))


def make(changes: Sequence[FileChange], versions: Versions) -> tuple[list[FileChange], list[str]]:
    """The changes that were made, and why others failed. A folder with somebody else's files is in neither."""
    in_order = sorted((change for change in changes if change.after != CACHE), key=lambda change: change.name)
    failed: dict[bytes, str] = {}
    spared: set[bytes] = set()
    # The user may have gone on working while they were asked about a conflict.
    for change in in_order:
        if version_at(change.name, versions, LARGEST_REPLACED) != change.before:
            failed[change.name] = f"{change.path}: it has changed again"
    with ExitStack() as last:
        for step, sequence in ((_clear, in_order[::-1]), (_create, in_order)):
            for change in (change for change in sequence if change.name not in failed):
                try:
                    step(change, versions, last)
                except OSError as error:
                    if error.errno in (errno.ENOTEMPTY, errno.EEXIST) and not change.after:
                        spared.add(change.name)
                    else:
                        failed[change.name] = f"{change.path}: {error.strerror}"
    made = [change for change in in_order if change.name not in failed and change.name not in spared]
    return made, list(failed.values())


def _clear(change: FileChange, versions: Versions, last: ExitStack) -> None:
    """Remove what is there, unless the next step can replace it at one stroke."""
    was_folder, will_be_folder = change.before.startswith("folder"), change.after.startswith("folder")
    if not change.before or (change.after and change.before != CACHE and was_folder == will_be_folder):
        return
    parent, name = os.path.split(change.name)
    with _opened_for_writing(parent) as folder:
        if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            os.unlink(name, dir_fd=folder)
        elif name == b"__pycache__":
            shutil.rmtree(os.fsdecode(name), dir_fd=folder)
        elif was_folder and not left_out_as(folder, name):
            os.rmdir(name, dir_fd=folder)
        else:
            raise OSError(errno.ENOTEMPTY, "it is not in the checkpoint")


def _create(change: FileChange, versions: Versions, last: ExitStack) -> None:
    if not change.after:
        return
    kind, *details = change.after.split(":")
    parent, name = os.path.split(change.name)
    with _opened_for_writing(parent) as folder:
        if kind == "folder":
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=folder)
                _adopt(name, os.fstat(folder), folder)
            last.callback(_set_mode, change.name, int(details[0], 8))
            return
        draft = draft_name().encode()
        old = os.lstat(name, dir_fd=folder) if change.before.startswith(("file", "link")) else None
        try:
            if kind == "link":
                os.symlink(versions.get(details[0]), draft, dir_fd=folder)
                _adopt(draft, old or os.fstat(folder), folder)
            else:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                    file.write(versions.get(details[1]))
                    _adopt(draft, old or os.fstat(folder), folder)
                    os.fchmod(file.fileno(), int(details[0], 8))
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)
        if old:
            invalidate_bytecode(folder, name, old)


@contextmanager
def _opened_for_writing(path: bytes) -> Iterator[int]:
    """A folder that is read-only is so again afterwards."""
    with real_folder(path, create=True) as folder:
        mode = stat.S_IMODE(os.fstat(folder).st_mode)
        locked = not mode & stat.S_IWUSR
        if locked:
            os.chmod(".", mode | stat.S_IWUSR, dir_fd=folder)
        try:
            yield folder
        finally:
            if locked:
                os.chmod(".", mode, dir_fd=folder)


def _set_mode(path: bytes, mode: int) -> None:
    parent, name = os.path.split(path)
    with suppress(OSError), real_folder(parent) as folder:
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            os.chmod(name, mode, dir_fd=folder)


def _adopt(name: bytes, like: os.stat_result, folder: int) -> None:
    with suppress(OSError):
        os.chown(name, like.st_uid, like.st_gid, dir_fd=folder, follow_symlinks=False)
