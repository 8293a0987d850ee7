"""A server's address, and what it takes to be let in."""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO

from msgspec import Struct, field
from msgspec.structs import replace

from treadle.core.errors import ModelError
from treadle.core.text import one_line
from treadle.providers.vendors import Service

_COMMAND_SECONDS = 60
_KEY_SECONDS = 300
_MOST_BYTES = 100_000
_NOT_FOUND = 127


class KeyCommand:
    """A command of the user's that prints a key. It runs outside the sandbox, at the first request."""

    def __init__(self, command: str, env: Mapping[str, str], hide: Callable[[list[str]], None]) -> None:
        self._command, self._env, self._hide = command, env, hide
        self._key, self._until = "", 0.0
        self._one_at_a_time = asyncio.Lock()

    async def key(self) -> str:
        async with self._one_at_a_time:
            if time.monotonic() >= self._until:
                self._key, self._until = await self._run(), time.monotonic() + _KEY_SECONDS
                self._hide([self._key])
        return self._key

    def forget(self) -> None:
        self._until = 0

    async def _run(self) -> str:
        import tempfile

        with tempfile.TemporaryFile() as complaints:  # a pipe would be held open by an agent that it starts
            code, printed = await self._outcome(complaints)
            complaints.seek(0)
            cause = one_line(complaints.read(_MOST_BYTES).decode(errors="replace"), 300)
        if code:
            advice = " It runs in the home folder." if code == _NOT_FOUND else ""
            raise ModelError(f"The key command failed with exit code {code}.{advice} {cause}".strip())
        if len(words := printed.decode("utf-8-sig", errors="replace").split()) != 1:  # not shown: it may hold the key
            raise ModelError(f"The key command must print the key alone, but printed {len(words)} words.")
        return words[0]

    async def _outcome(self, stderr: IO[bytes]) -> tuple[int, bytes]:
        """From the home folder, so that no file that the agent can write is picked up by a relative name."""
        pipe, nothing, home = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL, os.path.expanduser("~")
        start = asyncio.create_subprocess_shell(
            self._command, stdin=nothing, stdout=pipe, stderr=stderr, env=self._env, cwd=home, start_new_session=True
        )
        starting = asyncio.create_task(start)
        try:
            process = await asyncio.shield(starting)  # if cancelled here, asyncio would end the shell alone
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


class Endpoint(Struct, frozen=True):
    base_url: str
    key: str
    key_variable: str = ""  # or whatever else the key is from
    headers: Mapping[str, str] = field(default_factory=dict)
    network: Mapping[str, str] = field(default_factory=dict)  # variables for the proxy and certificates
    key_command: KeyCommand | None = None
    is_bearer: bool = False  # whether, on Messages too, the key is a bearer token
    advice: str = ""  # for a key that is refused

    @classmethod
    def of(cls, service: Service, env: Mapping[str, str]) -> "Endpoint":
        variable = service.key_variable_in(env)
        return cls(service.address_in(env) or service.base_url, env.get(variable, "").strip(), variable)

    def url(self, path: str) -> str:
        """A path that starts with /../ lies beside the version, such as /v1, if the address ends in one."""
        base, mark, query = self.base_url.partition("?")
        base = base.rstrip("/")
        if path.startswith("/../"):
            base, path = base.removesuffix("/v1").removesuffix("/beta"), path.removeprefix("/..")
        return (base.removesuffix("/v1") if path.startswith("/v1/") else base) + path + mark + query

    async def with_key(self) -> "Endpoint":
        return replace(self, key=await self.key_command.key()) if self.key_command else self

    def __repr__(self) -> str:
        return f"Endpoint({self.base_url!r})"
