"""Runs a program of the user's without the keeper, so that what it leaves in the background can outlive Treadle."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from treadle.core import threads
from treadle.core.protocols import Sink
from treadle.host.processes import Child, nameless_file


async def run_detached(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], stdin: bytes, sinks: Sequence[Sink]
) -> int:
    """`sinks` read its stdout and stderr. If this is cancelled, its whole group is killed."""
    pipes = Child(stop=lambda: None)
    try:
        process = _start(argv, cwd, env, stdin, [pipes.pipe_to(sink) for sink in sinks])
        try:
            code: int = await threads.call(process.wait)
        except asyncio.CancelledError:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
        pipes.end(code)
        return code
    finally:
        pipes.close()


def _start(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], stdin: bytes, pipes: list[int]
) -> subprocess.Popen[bytes]:
    with nameless_file() as source, open(pipes[0], "wb") as out, open(pipes[1], "wb") as err:
        source.write(stdin)
        source.seek(0)
        return subprocess.Popen(argv, cwd=cwd, env=env, stdin=source, stdout=out, stderr=err, start_new_session=True)
