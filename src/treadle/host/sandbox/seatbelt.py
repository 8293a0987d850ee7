"""Seatbelt, on macOS. It has not been run there yet."""

import os

from treadle.host.processes import Processes
from treadle.host.sandbox.mechanism import Mechanism, NotInstalledError
from treadle.host.sandbox.walls import Walls

_PROGRAM = "/usr/bin/sandbox-exec"
# A later rule wins. Services are denied by default, since several would start a program outside the sandbox.
_START = r"""(version 1)
(allow default)
(deny file-write* network* mach-lookup appleevent-send lsopen job-creation signal)
(allow signal (target same-sandbox))
(allow mach-lookup (global-name-prefix "com.apple.system.") (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.logd") (global-name "com.apple.trustd.agent") (global-name "com.apple.FSEvents"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
(allow file-write* (regex #"^/dev/(null|zero|tty|ptmx|ttys[0-9]+|fd/[0-9]+)$"))"""
_RULES = {
    "writable": "(allow file-read* file-write* {0}) (allow network-bind network-outbound {0})",
    "read-only": "(allow file-read* {0}) (deny file-write* {0})",
    "hidden": "(deny file-read-data file-write* {0})",
}


class Seatbelt(Mechanism):
    name = "Seatbelt"

    def launcher(self, walls: Walls) -> list[str]:
        if not os.path.exists(_PROGRAM):
            raise NotInstalledError(f"{_PROGRAM} is missing")
        return [_PROGRAM, *arguments(walls)]

    async def confine(self, processes: Processes, walls: Walls, proxy_port: int) -> None:
        self._places = walls.places

    async def update(self, walls: Walls, *, is_busy: bool) -> bool:
        return walls.places.items() <= self._places.items()

    def weaknesses(self) -> list[str]:
        return ["It is untried on macOS.", "Commands can reach every port on this machine's loopback."]


def arguments(walls: Walls) -> list[str]:
    """Paths go in as parameters, so that no name can be read as part of the profile."""
    rules = [(path, _RULES[access].format('(subpath (param "{0}"))')) for path, access in sorted(walls.places.items())]
    rules += [(path, '(deny file-write-unlink (literal (param "{0}")))') for path in sorted(walls.pinned)]
    profile = "\n".join([_START, *(rule.format(f"P{number}") for number, (_, rule) in enumerate(rules))])
    return ["-p", profile, *(f"-DP{number}={path}" for number, (path, _) in enumerate(rules)), "--"]
