"""This machine, as a Host."""

import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from treadle.core.errors import ToolError
from treadle.core.protocols import FileWrite, Process, Service, Sink
from treadle.host.folders import errors_naming, real_folder
from treadle.host.sandbox import LazySandbox

if TYPE_CHECKING:
    from treadle.host.listeners import Way
    from treadle.host.processes import Processes
    from treadle.host.sandbox.running import RunningSandbox


class Machine:
    """Implements `core.protocols.Host`."""

    def __init__(self, root: Path, env: Mapping[str, str], sandbox: LazySandbox | None = None) -> None:
        self.root = root
        self.env = env
        self._sandbox = sandbox
        self._processes: Processes | None = None

    @property
    def sandbox_env(self) -> Mapping[str, str]:
        return self._running_sandbox().env

    @property
    def is_busy(self) -> bool:
        return any(part and part.is_busy for part in (self._processes, self._sandbox and self._sandbox.running))

    def resolve(self, path: str | Path) -> Path:
        if "\0" in str(path):
            raise ToolError("A path cannot hold a NUL character.")
        real = os.path.realpath(self.root / os.path.expanduser(path))
        # What a command wrote to its private /tmp is found under the name that it used.
        private = self._sandbox.real_name(real) if self._sandbox else real
        return Path(os.path.realpath(private) if private != real and os.path.exists(private) else real)

    def stat(self, path: Path) -> os.stat_result | None:
        try:
            return path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def listing(self, folder: Path) -> list[str]:
        with errors_naming(folder), real_folder(os.fsencode(folder)) as held:
            descriptor = os.open(".", os.O_RDONLY, dir_fd=held)
        try:
            return sorted(f"{name}/" if os.path.isdir(folder / name) else name for name in os.listdir(descriptor))
        finally:
            os.close(descriptor)

    def open(self, path: Path) -> BinaryIO:
        with errors_naming(path), real_folder(os.fsencode(path.parent)) as folder:  # a named pipe must not wait
            descriptor = os.open(path.name or ".", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)
        mode = os.fstat(descriptor).st_mode
        if not stat.S_ISREG(mode):
            os.close(descriptor)
            kind = "a folder" if stat.S_ISDIR(mode) else "a device, pipe or socket"
            raise ToolError(f"{path} is {kind}. Give the path of a regular file.")
        return open(descriptor, "rb")

    def write(self, path: Path, content: bytes, *, expected: bytes | None) -> None:
        from treadle.host.writing import replace_file

        replace_file(path, content, expected)

    def write_all(self, writes: Sequence[FileWrite]) -> None:
        from treadle.host.batches import write_all

        write_all(writes)

    def which(self, program: str) -> str | None:
        from treadle.host.programs import trusted_program

        return trusted_program(program, self.env, self._sandbox.plan.folders if self._sandbox else ())

    def ripgrep(self) -> list[str]:
        from treadle.host.programs import ripgrep_command

        return ripgrep_command(self.which("rg"))

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        outputs: Mapping[int, Sink],
        stdin: bytes = b"",
        sandboxed: bool = False,
    ) -> Process:
        return await self._keeper(sandboxed=sandboxed).spawn(argv, cwd, env, outputs, stdin)

    async def serve(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        outputs: Mapping[int, Sink],
        sandboxed: bool = False,
    ) -> Service:
        return self._keeper(sandboxed=sandboxed).serve(argv, cwd, env, outputs)

    def way_to(self, port: int, *, sandboxed: bool) -> "Way | None":
        """Connects to the server on a port of loopback. None unless this session started that server."""
        if sandboxed:
            return self._sandbox.running.way_to(port) if self._sandbox and self._sandbox.running else None
        return self._processes.own_ports.way_to(port) if self._processes and not self._processes.broken else None

    async def close(self) -> None:
        if self._processes:
            await self._processes.close()
        if self._sandbox and self._sandbox.running:
            await self._sandbox.running.close()

    def _keeper(self, *, sandboxed: bool) -> "Processes":
        from treadle.host.processes import Processes

        if sandboxed:
            return self._running_sandbox().admit()
        if self._processes is None or self._processes.broken:
            self._processes = Processes()
        return self._processes

    def _running_sandbox(self) -> "RunningSandbox":
        if not (self._sandbox and self._sandbox.running):
            raise ToolError("The sandbox is not running, so the command did not run.")
        return self._sandbox.running
