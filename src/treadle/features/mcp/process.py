"""A server's own process, and the lines that it writes."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from treadle.core.encoding import decode
from treadle.core.errors import ToolError
from treadle.core.protocols import Host, Service
from treadle.features.mcp.config import Config

LARGEST_MESSAGE = 64_000_000

_LONGEST_LOG_LINE = 4_000
_SECONDS_TO_FINISH = 0.4


class Lines:
    """Cuts a stream into lines. Of one that is too long, the start is passed on as soon as that is known."""

    def __init__(self, take: Callable[[bytes], None], longest: int) -> None:
        self._take, self._longest = take, longest
        self._line = bytearray()
        self._is_skipping = False

    def feed(self, data: bytes) -> None:
        for place, part in enumerate(data.split(b"\n")):
            if place:
                self.flush()
            if not self._is_skipping:
                self._line += part
            if len(self._line) > self._longest:
                self.flush()
                self._is_skipping = True

    def flush(self) -> None:
        line, self._line, self._is_skipping = bytes(self._line[: self._longest + 1]), bytearray(), False
        if line.strip():
            self._take(line)


class ServerProcess:
    _service: Service

    def __init__(self, log: Callable[[str], None]) -> None:
        self._lines: asyncio.Queue[bytes | ToolError] = asyncio.Queue()
        self._output = Lines(self._lines.put_nowait, LARGEST_MESSAGE)
        self._errors = Lines(lambda line: log(decode(line)), _LONGEST_LOG_LINE)

    async def start(self, program: str, config: Config, host: Host) -> None:
        argv, outputs = [program, *map(str, config.args)], {1: self._output.feed, 2: self._errors.feed}
        cwd, env = host.resolve(config.cwd or "."), environment(config, host)
        self._service = await host.serve(argv, cwd=cwd, env=env, outputs=outputs)
        self._watching = asyncio.create_task(self._watch())

    async def lines(self) -> AsyncIterator[bytes]:
        """Raises ToolError when there will be no more."""
        while not isinstance(line := await self._lines.get(), ToolError):
            if len(line) > LARGEST_MESSAGE:
                raise ToolError(too_large())
            yield line
        raise line

    async def send(self, line: bytes) -> None:
        with suppress(BrokenPipeError):  # its exit code will say more
            await self._service.write(line + b"\n")

    async def let_finish(self) -> None:
        """The end of its input is the protocol's goodbye, at which a server saves its work or removes its container."""
        self._service.end_input()
        await asyncio.wait([self._watching], timeout=_SECONDS_TO_FINISH)

    def stop(self) -> None:
        self._watching.cancel()
        self._service.end_input()
        self._service.stop()

    async def _watch(self) -> None:
        try:
            ending = ToolError(f"It exited with code {await self._service.wait()}.")
        except ToolError as error:
            ending = error
        self._output.flush()
        self._errors.flush()
        self._lines.put_nowait(ending)


def too_large() -> str:
    return f"It sent a message of over {LARGEST_MESSAGE // 10**6} MB."


def environment(config: Config, host: Host) -> dict[str, str]:
    return {**host.env, "CLAUDE_PROJECT_DIR": str(host.root), **config.variables}


def find_program(config: Config, host: Host) -> str:
    """A link is not followed, or a virtual environment's Python would lose its packages."""
    command = os.path.expanduser(config.command)
    if "/" in command:
        command = os.path.join(host.resolve(config.cwd or "."), command)
    if program := shutil.which(command, path=environment(config, host).get("PATH", os.defpath)):
        return os.path.abspath(program)
    if os.path.isfile(command):
        raise ToolError(f"{config.command} is not executable.")
    advice = " Its arguments belong in args." if " " in command else ""
    raise ToolError(f"There is no program {config.command}.{advice}")
