"""Adds mounts to a running bubblewrap sandbox, so that its servers need not be ended for a restart.

A program of its own, on the standard library alone, because only a process with one thread can enter a user namespace.
Arguments: the pid of a process in the sandbox, and a JSON list of [path, access].
"""

import ctypes
import fcntl
import json
import os
import sys

_NS_GET_USERNS = 0xB701
_READ_ONLY, _NO_SUID, _NO_DEVICES, _NO_EXEC, _REMOUNT, _BIND, _RECURSIVE = 1, 2, 4, 8, 32, 4096, 16384
_LOCKED_FLAGS = _NO_SUID | _NO_DEVICES | _NO_EXEC  # which a remount must repeat
_DETACH = 2


def main() -> None:
    libc = ctypes.CDLL(None)
    mounts = os.open(f"/proc/{sys.argv[1]}/ns/mnt", os.O_RDONLY)
    libc.setns(fcntl.ioctl(mounts, _NS_GET_USERNS), 0)  # fails, and need not succeed, if that is ours already
    if libc.setns(mounts, 0):
        sys.exit(1)  # or the mounts would be made outside
    for name, access in json.loads(sys.argv[2]):
        path = os.fsencode(name)
        if access == "hidden" and os.path.isdir(path):
            libc.mount(b"tmpfs", path, b"tmpfs", _READ_ONLY, None)
        elif libc.mount(b"/dev/null" if access == "hidden" else path, path, None, _BIND | _RECURSIVE, None) == 0:
            flags = _REMOUNT | _BIND | _READ_ONLY | _NO_DEVICES | os.statvfs(path).f_flag & _LOCKED_FLAGS
            if access != "writable" and libc.mount(None, path, None, flags, None):
                libc.umount2(path, _DETACH)  # so that it is seen to be missing


if __name__ == "__main__":
    main()
