"""Starts processes through the keeper, and carries their output to its readers."""

import asyncio
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from treadle.core.errors import ToolError
from treadle.core.protocols import Sink
from treadle.core.text import one_line
from treadle.host.stdin_feed import Feed

if TYPE_CHECKING:
    from treadle.host.listeners import OwnPorts

PYTHON = (os.path.realpath(sys.executable), "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}")

# As a script it would be compiled at each start, which also leaves it a megabyte larger.
_RUN_KEEPER = "import sys; sys.path.append(sys.argv[1]); import keeper; keeper.main()"
_CHUNK = 1 << 16
_MOST_CHUNKS_IN_A_PIPE = 17  # a pipe holds at most 1 MiB


class Child:
    """Implements `core.protocols.Process`."""

    def __init__(self, stop: Callable[[], None]) -> None:
        self.stop = stop
        self._loop = asyncio.get_running_loop()
        self._pipes: dict[int, Sink] = {}
        self._ended = asyncio.Event()
        self._outcome: int | str = 0

    @property
    def has_writers(self) -> bool:
        return bool(self._pipes)

    async def wait(self) -> int:
        await self._ended.wait()
        if isinstance(self._outcome, str):
            raise ToolError(self._outcome)
        return self._outcome

    def pipe_to(self, sink: Sink) -> int:
        """The writing end of a new pipe."""
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        self._pipes[reader] = sink
        self._loop.add_reader(reader, self._pump, reader)
        return writer

    def end(self, outcome: int | str) -> None:
        """Take what is in the pipes now. Waiting for their end would wait for children left behind."""
        for reader in list(self._pipes):
            for _ in range(_MOST_CHUNKS_IN_A_PIPE):
                if not self._pump(reader):
                    break
        self._outcome = outcome
        self._ended.set()

    def close(self) -> None:
        for reader in list(self._pipes):
            self._close_pipe(reader)

    def _pump(self, reader: int) -> bool:
        try:
            data = os.read(reader, _CHUNK)
        except BlockingIOError:
            return False
        if data:
            self._pipes[reader](data)
        else:
            self._close_pipe(reader)
        return bool(data)

    def _close_pipe(self, reader: int) -> None:
        self._loop.remove_reader(reader)
        del self._pipes[reader]
        os.close(reader)


class ServingChild(Child):
    """Implements `core.protocols.Service`."""

    def __init__(self, stop: Callable[[], None], feed: Feed) -> None:
        super().__init__(stop)
        self.write, self.end_input = feed.write, feed.end
        self._feed = feed

    def end(self, outcome: int | str) -> None:
        self._feed.close()
        super().end(outcome)


class Processes:
    """Treadle's side of the socket to one keeper."""

    def __init__(self, launcher: Sequence[str] = (), on_idle: Callable[[], None] = lambda: None) -> None:
        """The `launcher` is a command that runs the keeper in a sandbox."""
        self._on_idle = on_idle
        self.broken = False
        self._has_orphans = False
        self._channel, theirs = socket.socketpair()
        self._complaints = nameless_file()
        with theirs:
            self._keeper = subprocess.Popen(
                [*launcher, *PYTHON, "-c", _RUN_KEEPER, os.path.dirname(os.path.realpath(__file__))],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._complaints,
                env={name: value for name, value in os.environ.items() if name.startswith(("LANG", "LC_", "LD_"))},
                start_new_session=True,
            )
        self.pid = self._keeper.pid
        self._asked: dict[int, asyncio.Future[int]] = {}
        self._ids = itertools.count()
        self._running: dict[int, Child] = {}
        self._lingering: list[Child] = []
        self._pending = b""
        self._gone = asyncio.Event()
        asyncio.get_running_loop().add_reader(self._channel, self._receive)

    @property
    def is_busy(self) -> bool:
        has_commands = any(not isinstance(child, ServingChild) for child in self._running.values())
        return not self.broken and (self._has_orphans or has_commands)

    @property
    def has_services(self) -> bool:
        return not self.broken and any(isinstance(child, ServingChild) for child in self._running.values())

    @cached_property
    def keeper_pid(self) -> int:
        """Of a keeper that is the child of its launcher, as this machine sees it."""
        from treadle.host.keeper import process_table

        return next((pid for pid, parent, _ in process_table() if parent == self.pid), 0)

    @cached_property
    def own_ports(self) -> "OwnPorts":
        from treadle.host.listeners import OwnPorts

        return OwnPorts(self.pid)

    async def ask(self, request: Mapping[str, object], *descriptors: int) -> int:
        """Have the keeper make a descriptor, and hand it over."""
        number = next(self._ids)
        self._asked[number] = asyncio.get_running_loop().create_future()
        if self.broken:
            raise ToolError("the keeper has ended")
        self._send({"id": number, "fds": descriptors, **request}, descriptors)
        return await self._asked[number]

    def kill(self) -> None:
        """For a keeper that does not answer."""
        with suppress(OSError):
            if not self.broken:
                os.killpg(self.pid, signal.SIGKILL)

    async def spawn(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], outputs: Mapping[int, Sink], stdin: bytes
    ) -> Child:
        job = next(self._ids)
        child = self._running[job] = Child(partial(self._send, {"stop": job}))
        with nameless_file() as source:  # unlike a pipe, it never blocks the writer
            source.write(stdin)
            source.seek(0)
            self._launch(job, argv, cwd, env, source.fileno(), outputs)
        return child

    def serve(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], outputs: Mapping[int, Sink]
    ) -> ServingChild:
        job = next(self._ids)
        reader, writer = os.pipe()
        child = self._running[job] = ServingChild(partial(self._send, {"stop": job}), Feed(writer))
        try:
            self._launch(job, argv, cwd, env, reader, outputs)
        finally:
            os.close(reader)
        return child

    async def close(self) -> None:
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        await self._gone.wait()

    def _launch(
        self, job: int, argv: Sequence[str], cwd: Path, env: Mapping[str, str], stdin: int, outputs: Mapping[int, Sink]
    ) -> None:
        child, descriptors = self._running[job], [stdin]
        with ExitStack() as ours:
            for sink in outputs.values():
                descriptors.append(child.pipe_to(sink))
                ours.callback(os.close, descriptors[-1])
            request = {"id": job, "argv": list(argv), "cwd": str(cwd), "env": dict(env), "fds": [0, *outputs]}
            self._send(request | {"service": isinstance(child, ServingChild)}, descriptors)

    def _send(self, request: Mapping[str, object], descriptors: Sequence[int] = ()) -> None:
        line = json.dumps(request).encode() + b"\n"
        with suppress(OSError):  # if the keeper is gone, _receive tells the children
            sent = socket.send_fds(self._channel, [line], descriptors) if descriptors else 0
            if line[sent:]:
                self._channel.sendall(line[sent:])

    def _receive(self) -> None:
        data, descriptors = b"", list[int]()
        with suppress(ConnectionError):
            data, descriptors, _, _ = socket.recv_fds(self._channel, _CHUNK, 1)
        *lines, self._pending = (self._pending + data).split(b"\n")
        for report in map(json.loads, lines):
            self._has_orphans = report.get("busy", self._has_orphans)
            if child := self._running.pop(report.get("id"), None):
                child.end(report["exit"] if "exit" in report else f"The command could not start: {report['error']}")
                self._lingering = [other for other in (*self._lingering, child) if other.has_writers]
            elif (answer := self._asked.pop(report.get("id"), None)) and not answer.done():
                if "error" in report:
                    answer.set_exception(ToolError(report["error"]))
                else:
                    os.set_inheritable(descriptors[0], False)
                    answer.set_result(descriptors.pop())
        if not data:
            self._keeper_ended()
        elif not self.is_busy:
            self._on_idle()

    def _keeper_ended(self) -> None:
        self.broken = True
        asyncio.get_running_loop().remove_reader(self._channel)
        self._channel.close()
        code = self._keeper.wait()
        with self._complaints:
            self._complaints.seek(0)
            complaint = one_line(self._complaints.read(2_000).decode(errors="replace"), 300)
        for answer in (answer for answer in self._asked.values() if not answer.done()):
            answer.set_exception(ToolError(complaint or f"it ended with exit code {code}"))
        for child in self._running.values():
            child.end("The process that keeps the commands was killed, so the outcome is unknown. Try again.")
        for child in (*self._running.values(), *self._lingering):
            child.close()
        self._gone.set()


def nameless_file() -> BinaryIO:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("stdin"), "w+b")
    return tempfile.TemporaryFile()
