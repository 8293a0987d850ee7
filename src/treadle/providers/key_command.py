"""Gets an API key by running a command of the user's."""

import asyncio
import os
import signal
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO

from treadle.core.errors import ModelError
from treadle.core.shielding import shielded
from treadle.core.text import one_line

_COMMAND_SECONDS = 60
_KEY_SECONDS = 300
_MOST_BYTES = 100_000
_NOT_FOUND = 127


class KeyCommand:
    """It runs outside the sandbox, at the first request and again once the key is stale."""

    def __init__(self, command: str, env: Mapping[str, str], hide: Callable[[list[str]], None]) -> None:
        self._command, self._env, self._hide = command, env, hide
        self._key = ""
        self._fresh_until = 0.0
        self._one_at_a_time = asyncio.Lock()

    async def key(self) -> str:
        async with self._one_at_a_time:
            if time.monotonic() >= self._fresh_until:
                self._key = await self._run()
                self._fresh_until = time.monotonic() + _KEY_SECONDS
                self._hide([self._key])
        return self._key

    def forget(self) -> None:
        self._fresh_until = 0

    async def _run(self) -> str:
        with tempfile.TemporaryFile() as stderr:  # a pipe would be held open by an agent that it starts
            code, printed = await self._code_and_output(stderr)
            stderr.seek(0)
            cause = one_line(stderr.read(_MOST_BYTES).decode(errors="replace"), 300)
        if code:
            advice = " It runs in the home folder." if code == _NOT_FOUND else ""
            raise ModelError(f"The key command failed with exit code {code}.{advice} {cause}".strip())
        words = printed.decode("utf-8-sig", errors="replace").split()
        if len(words) != 1:  # they are not shown, as one may be the key
            raise ModelError(f"The key command must print the key alone, but printed {len(words)} words.")
        return words[0]

    async def _code_and_output(self, stderr: IO[bytes]) -> tuple[int, bytes]:
        """From the home folder, so that no file that the agent can write is picked up by a relative name."""
        start = asyncio.create_subprocess_shell(
            self._command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr,
            env=self._env,
            cwd=os.path.expanduser("~"),
            start_new_session=True,
        )
        starting = asyncio.create_task(start)
        try:
            process = await shielded(starting)  # if cancelled here, asyncio would end the shell alone
            assert process.stdout
            async with asyncio.timeout(_COMMAND_SECONDS):
                try:
                    await process.stdout.readexactly(_MOST_BYTES + 1)
                except asyncio.IncompleteReadError as end:
                    return await process.wait(), end.partial
                raise ModelError(f"The key command printed over {_MOST_BYTES:,} bytes.")
        except BaseException as error:
            process = await starting
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(TimeoutError):  # a child that has left the group may hold the pipe
                await asyncio.wait_for(process.communicate(), 1)
            if isinstance(error, TimeoutError):
                raise ModelError(f"The key command printed no key in {_COMMAND_SECONDS} s.") from None
            raise
