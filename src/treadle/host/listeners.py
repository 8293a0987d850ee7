"""What listens on which TCP port. Only Linux tells; elsewhere, nothing seems to."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from treadle.host.connecting import Streams
from treadle.host.keeper import family, open_files

Way = Callable[[], Awaitable[Streams]]
"""Opens a connection to one server, which may be inside the sandbox."""

_ESTABLISHED, _LISTENING = "01", "0A"


def listeners(pid: int | str = "self") -> dict[int, set[str]]:
    """By port, the sockets in that process's network, as /proc names them."""
    found = defaultdict(set)
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/{pid}/net/{table}") as rows:
            for fields in (row.split() for row in rows if f" {_LISTENING} " in row):
                found[int(fields[1][-4:], 16)].add(f"socket:[{fields[9]}]")
    return dict(found)


def is_other_users(client_port: int, server_port: int) -> bool:
    """Whether a connection to 127.0.0.1 is not known to come from this user, where that can be told."""
    ends = f":{client_port:04X} 0100007F:{server_port:04X} {_ESTABLISHED} "
    with suppress(FileNotFoundError), open("/proc/net/tcp") as rows:
        return next((int(row.split()[7]) != os.geteuid() for row in rows if ends in row), True)
    return False


def on_loopback(port: int) -> Way:
    return partial(asyncio.open_connection, "localhost", port)


class OwnPorts:
    """The ports on which only the keeper's descendants listen."""

    def __init__(self, keeper: int) -> None:
        self._keeper = keeper
        self._open_files: set[str] = set()

    def __contains__(self, port: int) -> bool:
        sockets = listeners().get(port, set())
        if not sockets <= self._open_files:
            self._open_files = {name for pid in family({self._keeper}) for name in open_files(pid)}
        return bool(sockets) and sockets <= self._open_files

    def way_to(self, port: int) -> Way | None:
        return on_loopback(port) if port in self else None
