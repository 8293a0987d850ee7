"""The sandbox's temp and cache folders, and the removal of old ones."""

import fcntl
import os
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

from treadle.host.sandbox import Plan
from treadle.store.home import make_private_folder

LARGEST_CACHES = 10_000_000_000  # of all projects together

_DAY = 86_400
_TEMP_NAMES = "treadle-" + "[0-9a-f]" * 12


class PrivateFolders:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._locks: list[int] = []  # they tell other sessions that the folders are in use

    def make(self) -> None:
        if not self._locks:
            make_private_folder(Path(self._plan.outputs[0]))
            os.utime(make_private_folder(Path(self._plan.cache)))
            os.mkdir(self._plan.temp, 0o700)
            self._locks = [os.open(folder, os.O_RDONLY) for folder in (self._plan.temp, self._plan.cache)]
            for lock in self._locks:
                with suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def clean_up(self) -> None:
        _remove(Path(self._plan.temp))
        with suppress(OSError):
            os.rmdir(self._plan.outputs[0])
        with suppress(OSError):
            self._sweep()
        while self._locks:
            os.close(self._locks.pop())

    def _sweep(self) -> None:
        """Once a day, since measuring the caches takes a while. The longest unused go first."""
        caches = Path(self._plan.cache).parent
        stamp = caches / ".measured"
        if stamp.exists() and time.time() - stamp.stat().st_mtime < _DAY:
            return
        stamp.touch(0o600)
        for folder in Path(self._plan.temp).parent.glob(_TEMP_NAMES):  # those of sessions that were killed
            if (info := folder.lstat()).st_uid == os.getuid() and time.time() - info.st_mtime > _DAY:
                _remove_if_unused(folder)
        total = 0
        for cache in sorted(filter(Path.is_dir, caches.iterdir()), key=lambda path: -path.stat().st_mtime):
            total += sum(os.lstat(f"{folder}/{name}").st_size for folder, _, names in os.walk(cache) for name in names)
            if total > LARGEST_CACHES:
                _remove_if_unused(cache)


def _remove_if_unused(folder: Path) -> None:
    with suppress(OSError):
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(folder)
        finally:
            os.close(lock)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # Go, for one, leaves read-only folders
        for parent, names, _ in os.walk(folder):
            for path in (f"{parent}/{name}" for name in names):
                with suppress(OSError):
                    if stat.S_ISDIR(os.lstat(path).st_mode):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
