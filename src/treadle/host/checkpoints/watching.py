"""Has Linux say which folders were touched, so that the scan before a command can pass over the others.

It misses a write through a hard link or a memory map. So the scan after a command never relies on it, and the worst
outcome is that such a write by the user is taken for the agent's.
"""

import ctypes
import os
import struct
from contextlib import suppress
from pathlib import Path

_ANY_CHANGE = 0xFCE  # modify, attrib, close_write, moved from and to, create, delete, delete_self, move_self
_EVENT = struct.Struct("iIII")  # the watch, the kind, a cookie, and the length of the name that follows
_OVERFLOW = -1
# ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs. On a shared file system, another side can write unseen.
_LOCAL_FILE_SYSTEMS = (0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0x01021994, 0x794C7630)


class Watcher:
    def __init__(self, root: bytes) -> None:
        """Where it cannot watch, no folder is ever untouched."""
        self._libc = ctypes.CDLL(None)
        self._watches: dict[bytes, int] = {}
        self._touched: set[int] = set()
        self._with_news: set[bytes] = set()  # the touched folders, and those above them
        self._has_gaps = False
        self._root = root
        self._queue = self._most = self._device = -1
        with suppress(OSError, AttributeError):
            # The user's editor and dev server need watches too.
            self._most = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 4
            self._device, facts = os.stat(root).st_dev, ctypes.create_string_buffer(256)
            if not self._libc.statfs(root, facts) and struct.unpack_from("I", facts)[0] in _LOCAL_FILE_SYSTEMS:
                self._queue = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def catch_up(self) -> None:
        """Learn which folders have been touched since the last time."""
        self._touched = set()
        with suppress(BlockingIOError):
            while self._queue >= 0:
                events, at = os.read(self._queue, 1 << 16), 0
                while at < len(events):
                    watch, _, _, length = _EVENT.unpack_from(events, at)
                    self._touched.add(watch)
                    at += _EVENT.size + length
        if _OVERFLOW in self._touched or not self._is_root_the_same():
            self._touched = set(self._watches.values())
        paths = (Path(os.fsdecode(path)) for path, watch in self._watches.items() if watch in self._touched)
        self._with_news = {bytes(folder) for path in paths for folder in (path, *path.parents)}

    def is_all_untouched(self, path: bytes) -> bool:
        """The folder and all under it, as long as the folder above has not changed."""
        return not self._has_gaps and path in self._watches and path not in self._with_news

    def has_seen(self, path: bytes) -> bool:
        return path in self._watches

    def is_untouched(self, path: bytes, folder: int) -> bool:
        """It also starts to watch the open `folder`, so ask before reading one."""
        is_full = path not in self._watches and len(self._watches) >= self._most
        if self._queue < 0 or is_full or os.fstat(folder).st_dev != self._device:
            self._has_gaps = True
            return False
        # The number belongs to the folder itself, so another folder under the old name gets a new one.
        earlier = self._watches.get(path)
        watch = self._libc.inotify_add_watch(self._queue, b"/proc/self/fd/%d" % folder, _ANY_CHANGE)
        self._watches[path] = watch
        self._has_gaps |= watch < 0
        return watch >= 0 and watch == earlier and watch not in self._touched

    def _is_root_the_same(self) -> bool:
        """Nothing reports that a folder above it was swapped for another."""
        watch = self._watches.get(self._root)
        return watch is None or watch == self._libc.inotify_add_watch(self._queue, self._root, _ANY_CHANGE)

    def close(self) -> None:
        if self._queue >= 0:
            os.close(self._queue)
        self._queue = -1
