"""Runs llama-server until it has been idle for a while. A program of its own, on the standard library alone.

    warden.py FOLDER IDLE_SECONDS COMMAND...

Its standard input is FOLDER/alive, already locked: the lock tells clients that the server is there.
A client shares the lock on FOLDER/lease during a request, and touches that file afterwards.
"""

import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress


def main(folder: str, idle_seconds: float, command: list[str]) -> None:
    if os.fork():  # leave the client, which would otherwise have to reap us
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with open(os.path.join(folder, "lease"), "ab") as lease, subprocess.Popen(command) as server:
        try:
            while server.poll() is None and os.fstat(lease.fileno()).st_nlink:  # until it is deleted, or replaced
                with suppress(subprocess.TimeoutExpired):
                    server.wait(min(idle_seconds / 4, 5))
                if time.time() - os.fstat(lease.fileno()).st_mtime > idle_seconds:
                    with suppress(BlockingIOError):
                        fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)  # held to the end, so no client slips in
                        break
        finally:
            server.kill()
            server.wait()
            os.close(0)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), sys.argv[3:])
