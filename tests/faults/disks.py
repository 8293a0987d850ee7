"""Disks that fill up."""

import os
import resource
import shutil
import subprocess
from contextlib import suppress

OWN_MOUNTS = ["unshare", "--user", "--map-root-user", "--mount"]


def can_mount(folder):
    command = [*OWN_MOUNTS, "mount", "-t", "tmpfs", "tmpfs", str(folder)]
    return bool(shutil.which("unshare")) and subprocess.run(command, capture_output=True).returncode == 0


class SmallDisk:
    """A tmpfs, for a process that has mounts of its own."""

    def __init__(self, folder):
        self.folder, self._ballast = folder, folder / "ballast"
        folder.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], check=True)

    def fill(self, pid, room):
        with open(self._ballast, "ab") as ballast, suppress(OSError):
            free = shutil.disk_usage(self.folder).free
            os.posix_fallocate(ballast.fileno(), ballast.tell(), free - room)

    def free(self, pid):
        self._ballast.unlink(missing_ok=True)


class LimitedFiles:
    """The stand-in: the process can write no file past a size, on any disk."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def fill(self, pid, room):
        self._limit(pid, 4_000 + room)

    def free(self, pid):
        self._limit(pid, resource.RLIM_INFINITY)

    def _limit(self, pid, size):
        with suppress(ProcessLookupError):
            if pid:
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
