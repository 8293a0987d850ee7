"""Writes, moves and deletes several files, all or none."""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from treadle.core.errors import ToolError, describe
from treadle.core.protocols import FileWrite
from treadle.host.drafts import draft_name
from treadle.host.folders import real_folder
from treadle.host.writing import check_unchanged, check_writable, replace_file


def write_all(writes: Sequence[FileWrite]) -> None:
    batch = _Batch()
    try:
        for write in writes:
            batch.make(write)
    except BaseException as error:
        failures = batch.take_back()
        if not isinstance(error, Exception):
            raise
        if failures:
            raise ToolError(f"{describe(error)}\nNot all could be put back: {'; '.join(failures)}") from None
        raise ToolError(f"No file was changed. {describe(error)}") from None
    batch.finish()


class _Batch:
    def __init__(self) -> None:
        self._ways_back: list[Callable[[], None]] = []
        self._set_aside: list[Path] = []  # a deleted file keeps its mode, owner and links until all has gone well

    def make(self, write: FileWrite) -> None:
        path, content, expected, source = write
        if content is None:
            return self._delete(path, expected)
        for folder in reversed([folder for folder in path.parents if not folder.is_dir()]):
            self._ways_back.append(partial(_remove_folder, folder))
        if source:
            self._move(source, path, expected or b"")
        if content != expected:
            self._write(path, content, expected)
        return None

    def take_back(self) -> list[str]:
        """Undo the steps so far. Returns the cause of each failure to do so."""
        failures = []
        for way_back in reversed(self._ways_back):
            try:
                way_back()
            except (OSError, ToolError) as error:
                failures.append(describe(error))
        return failures

    def finish(self) -> None:
        for path in self._set_aside:
            with suppress(OSError), _folder_of(path) as folder:
                os.unlink(path.name, dir_fd=folder)

    def _write(self, path: Path, content: bytes, expected: bytes | None) -> None:
        replace_file(path, content, expected)
        back = partial(_remove, path, content) if expected is None else partial(replace_file, path, expected, content)
        self._ways_back.append(back)

    def _delete(self, path: Path, expected: bytes | None) -> None:
        aside = path.with_name(draft_name())
        self._rename(path, aside, expected)
        self._set_aside.append(aside)

    def _move(self, source: Path, path: Path, content: bytes) -> None:
        try:
            self._rename(source, path, content)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            replace_file(path, content, None, mode=stat.S_IMODE(source.lstat().st_mode))
            self._ways_back.append(partial(_remove, path, content))
            self._delete(source, content)

    def _rename(self, source: Path, path: Path, expected: bytes | None) -> None:
        with _folder_of(source) as folder:
            check_writable(folder, source)
            check_unchanged(folder, source, expected)
        _rename(source, path)
        self._ways_back.append(partial(_rename, path, source))


@contextmanager
def _folder_of(path: Path, *, create: bool = False) -> Iterator[int]:
    try:
        with real_folder(os.fsencode(path.parent), create=create) as folder:
            yield folder
    except OSError as error:
        name = error.filename if os.path.isabs(error.filename or "") else str(path)
        raise OSError(error.errno, error.strerror, name) from None


def _rename(source: Path, path: Path) -> None:
    with _folder_of(path, create=True) as new_folder, _folder_of(source) as old_folder:
        check_unchanged(new_folder, path, None)
        os.rename(source.name, path.name, src_dir_fd=old_folder, dst_dir_fd=new_folder)


def _remove(path: Path, expected: bytes) -> None:
    with _folder_of(path) as folder:
        check_unchanged(folder, path, expected)
        os.unlink(path.name, dir_fd=folder)


def _remove_folder(path: Path) -> None:
    """A folder that was never made, or that somebody else has put a file in, is no failure."""
    with suppress(OSError), _folder_of(path) as folder:
        os.rmdir(path.name, dir_fd=folder)
