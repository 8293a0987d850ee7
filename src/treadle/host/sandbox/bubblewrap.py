"""bubblewrap: the sandbox has its own mounts, processes and network."""

import json
import os
import re
import stat
import subprocess
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from treadle.core import threads
from treadle.core.effects import is_within
from treadle.core.errors import ToolError
from treadle.host.processes import PYTHON, Processes
from treadle.host.programs import trusted_program
from treadle.host.sandbox.mechanism import Mechanism, NotInstalledError, UnsettledError
from treadle.host.sandbox.walls import Walls, upwards

_REPLACED = ("/tmp", "/run")  # /run holds the sockets of Docker, systemd and the desktop, each a way out
_ROOT_KEEPS = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER")  # root's project may belong to another user
_NIX = ("/run/current-system", "/run/opengl-driver")


class Bubblewrap(Mechanism):
    name = "bubblewrap"
    has_namespaces = True

    def launcher(self, walls: Walls) -> list[str]:
        program = trusted_program("bwrap", self.plan.env, self.plan.folders)
        if not program:
            raise NotInstalledError("bwrap is not installed")
        words = [program, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--chdir", "/"]
        words += ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--as-pid-1", "--new-session"]
        if os.geteuid() == 0:
            words += ["--cap-drop", "ALL", *(word for name in _ROOT_KEEPS for word in ("--cap-add", name))]
        words += ["--bind", self.plan.temp, "/tmp", "--tmpfs", "/run"]
        for path in self._kept:
            words += ["--ro-bind", path, path]
        sealed = ["/run"]
        later = set(self._made_inside(walls))
        for path, access in (mount for mount in self._mounts(walls) if mount not in later):
            if access != "hidden":
                words += ["--bind" if access == "writable" else "--ro-bind", path, path]
            elif os.path.isdir(path):
                words += ["--tmpfs", path]
                sealed.append(path)
            else:
                words += ["--ro-bind", "/dev/null", path]
        for path in _sockets():
            if self._shows(path, walls) and walls.access(path) != "hidden":
                words += ["--ro-bind", "/dev/null", path]
        return [*words, *(word for path in sealed for word in ("--remount-ro", path)), "--"]

    async def confine(self, processes: Processes, walls: Walls, proxy_port: int) -> None:
        self._keeper = processes.keeper_pid
        if later := self._made_inside(walls):
            missing = set(later) & set(await self._add_mounts(walls, later))
            if len(missing) == len(later):
                raise ToolError("no mount can be added to it")
            if missing:
                raise UnsettledError(f"{min(missing)[0]} changed as the sandbox started, so nothing ran. Try again.")
        self._found_whole = walls, self._mount_table()

    async def update(self, walls: Walls, *, is_busy: bool) -> bool:
        """When a file is replaced from outside, as editors and git do, its mount inside falls away."""
        table = self._mount_table()
        missing = [] if (walls, table) == self._found_whole else self._missing(walls, table)
        if not missing:
            self._found_whole = walls, table
            return True
        return is_busy and not await self._add_mounts(walls, missing)

    def real_name(self, path: str, walls: Walls) -> str:
        private = is_within(path, "/tmp") and not self._shows(path, walls)
        return self.plan.temp + path.removeprefix("/tmp") if private else path

    @cached_property
    def _kept(self) -> list[str]:
        """What must stay visible, though it lies in a folder that is replaced."""
        programs = self.plan.env.get("PATH", "").split(os.pathsep)
        prefixes = (os.path.dirname(folder) for folder in programs if folder.endswith("/bin"))
        wanted = {self.plan.home, sys.base_prefix, sys.prefix, str(Path(__file__).parents[2]), *programs, *prefixes}
        # For a user, the plan says which parts of /tmp are shown.
        replaced = ("/run/",) if self.plan.is_for_a_user else ("/tmp/", "/run/")
        inside = (path for path in (*wanted, *_NIX) if path.startswith(replaced) and os.path.isdir(path))
        kept: list[str] = []
        for path in sorted(map(os.path.normpath, inside)):
            if path not in _REPLACED and not any(is_within(path, outer) for outer in kept):
                kept.append(path)
        return kept

    def _shows(self, path: str, walls: Walls) -> bool:
        if not any(is_within(path, folder) for folder in _REPLACED):
            return True
        opened = (*self._kept, *walls.opened(), *self.plan.outputs, *self.plan.shown)
        return any(is_within(path, folder) for folder in opened)

    def _mounts(self, walls: Walls) -> list[tuple[str, str]]:
        """Parents first. A folder that is a mount cannot be renamed."""
        places = {path: str(access) for path, access in walls.places.items() if path not in walls.absent}
        places |= dict.fromkeys(walls.pinned, "writable")
        return sorted((path, access) for path, access in places.items() if self._shows(path, walls))

    def _made_inside(self, walls: Walls) -> list[tuple[str, str]]:
        """bwrap follows links with nothing hidden, and a user's command in another session could slip one in."""

        def is_in_reach(path: str) -> bool:
            around = (walls.places.get(folder) for folder in upwards(os.path.dirname(path)))
            return next((access for access in around if access in ("writable", "hidden")), "") == "writable"

        mounts = self._mounts(walls) if self.plan.is_for_a_user else []
        return [(path, access) for path, access in mounts if access != "hidden" and is_in_reach(path)]

    async def _add_mounts(self, walls: Walls, mounts: list[tuple[str, str]]) -> list[tuple[str, str]]:
        """Returns all that are still missing."""
        command = [*PYTHON, str(Path(__file__).with_name("add_mounts.py")), str(self._keeper), json.dumps(mounts)]
        await threads.call(subprocess.run, command, stdin=subprocess.DEVNULL, capture_output=True)
        return self._missing(walls, self._mount_table())

    def _mount_table(self) -> bytes:
        with suppress(OSError), open(f"/proc/{self._keeper}/mountinfo", "rb", 0) as file:
            return file.read()
        return b""

    def _missing(self, walls: Walls, table: bytes) -> list[tuple[str, str]]:
        lines = [line.split(b" ") for line in table.split(b"\n") if line]
        points = {
            os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line[4])): line for line in lines
        }

        def is_covered(path: str, access: str) -> bool:
            if (line := points.get(path)) is None:
                return False
            is_empty = line[3] == b"/null" or (line[3] == b"/" and b"tmpfs" in line)
            return is_empty or access != "hidden"

        return [(path, access) for path, access in self._mounts(walls) if not is_covered(path, access)]


def _sockets() -> set[str]:
    """A read-only mount does not stop a connection to a socket."""
    found = set()
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        for path in {os.fsdecode(line.partition(b" /")[2].rstrip(b"\n")) for line in table} - {""}:
            with suppress(OSError):
                if stat.S_ISSOCK(os.stat(f"/{path}").st_mode) and not path.startswith("dev/"):
                    found.add(os.path.realpath(f"/{path}"))
    return found
