"""Runs commands in the foreground and the background, and words their results."""

import asyncio
import math
import re
import time
from contextlib import suppress

from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.display import Printed, Summary
from treadle.core.errors import ToolError
from treadle.core.messages import is_users
from treadle.core.protocols import Process, Sink
from treadle.core.text import one_line, some
from treadle.core.tool import ToolOutput
from treadle.features.shell.bash import BashSession
from treadle.features.shell.capture import LARGEST_SPILL, Capture, locale_encoding

MOST_OUTPUT = 30_000  # bytes of one command; two thirds for stdout, one for stderr
MOST_RUNNING = 32

_LARGEST_REPORT = 4_000_000
_DRAIN_SECONDS = 0.1
_GLANCE_SECONDS = 0.1
_RECENT_BYTES = 4_000
_LINES_KEPT = 4
_DISCARDING = r"\bgit\b.*\b(reset|checkout|restore|clean|switch|rm)\b"


class Job:
    """One command and its output. `Jobs` starts its process."""

    process: Process

    def __init__(self, command: str, context: Context) -> None:
        room = min(MOST_OUTPUT, context.output_limit - 1_000)
        encoding = locale_encoding(context.host.env)
        self.command = command
        self.stdout = Capture(room * 2 // 3, encoding, context)
        self.stderr = Capture(room // 3, encoding, context)
        self.report = bytearray()
        self.began = time.monotonic()
        self.code: int | None = None
        self._lines = 0
        self._recent = b""  # of both streams, as a terminal would mix them

    @property
    def last_lines(self) -> str:
        """The latest output. Unlike `result`, it leaves the output there for the model to read."""
        is_cut = len(self._recent) == _RECENT_BYTES and b"\n" in self._recent[:-1]
        return self.stdout.readable(self._recent.partition(b"\n")[2] if is_cut else self._recent)

    def sink(self, capture: Capture) -> Sink:
        def add(chunk: bytes) -> None:
            capture.add(chunk)
            self._lines += chunk.count(b"\n")
            self._recent = (self._recent + chunk[-_RECENT_BYTES:])[-_RECENT_BYTES:]

        return add

    def add_to_report(self, chunk: bytes) -> None:
        if len(self.report) < _LARGEST_REPORT:
            self.report += chunk

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                self.code = await self.process.wait()

    async def watch(self, seconds: float, context: Context) -> None:
        """Wait, showing the last lines as they change. An interrupt stops the command."""
        shown = b""
        deadline = time.monotonic() + seconds
        try:
            while self.code is None and (left := deadline - time.monotonic()) > 0:
                if self._recent != shown:
                    shown = self._recent
                    context.show_progress(self.last_lines)
                await self.wait(min(left, _GLANCE_SECONDS))
        except asyncio.CancelledError:
            with suppress(ToolError):
                await self.stop()  # waited for, or what it writes as it ends would come after the last checkpoint
            raise

    async def drain(self, seconds: float) -> None:
        """Give children that outlive the shell a moment to finish."""
        for _ in range(round(seconds / 0.01)):
            if not self.process.has_writers:
                break
            await asyncio.sleep(0.01)

    async def stop(self) -> None:
        self.process.stop()
        await self.wait(3)
        await self.drain(1)

    def printed(self, failure: str) -> Printed:
        lines = list(filter(str.strip, self.last_lines.split("\n")))
        return Printed("\n".join(line[:300] for line in lines[-_LINES_KEPT:]), max(self._lines, len(lines)), failure)

    def result(self, *remarks: str, failed: bool = False) -> ToolOutput:
        out, err = (capture.take(final=not self.process.has_writers) for capture in (self.stdout, self.stderr))
        parts = [out, err and f"[stderr]\n{err}", *(f"[{remark}]" for remark in remarks if remark)]
        return ToolOutput("\n".join(filter(None, parts)) or "[Succeeded, with no output]", is_error=failed)


class Jobs:
    def __init__(self) -> None:
        self._bash: BashSession | None = None
        self.background: dict[str, Job] = {}

    @property
    def changed_variables(self) -> tuple[str, ...]:
        return self._bash.changed_variables if self._bash else ()

    def folder(self, context: Context) -> str:
        """The folder that the next command starts in. Empty if that is the project's."""
        if not self._bash or self._bash.folder == context.host.root or self._bash.has_lost_folder:
            return ""
        return str(self._bash.folder)

    async def work_at_stake(self, command: str, context: Context) -> Summary | None:
        """The uncommitted files, for a git command that could discard them."""
        if not (context.grant.sandboxed and re.search(_DISCARDING, command)):
            return None
        bash = self._session(context)
        listing = bytearray()
        status = "git --no-optional-locks -c core.quotepath=false status --short | head -1000"
        process = await bash.start(status, listing.extend, _ignore, _ignore, sandboxed=True)
        try:
            await asyncio.wait_for(process.wait(), 10)
        except TimeoutError:
            process.stop()
        names = [line[3:] for line in listing.decode(errors="replace").splitlines()]
        return Summary(f"Not committed: {some(names, 10)}.") if names else None

    async def run(self, command: str, seconds: float, context: Context) -> ToolOutput:
        bash = self._session(context)
        job, moved = await self._start(command, context)
        folder = bash.folder
        await job.watch(seconds, context)
        failure = _failure(job.code, seconds)
        if job.code is None:
            await job.stop()
            advice = "Raise timeout, or set run_in_background."
            return replace(job.result(moved, f"{failure} {advice}", failed=True), display=job.printed(failure))
        carried = bash.carry_over(bytes(job.report), sandboxed=context.grant.sandboxed)
        await job.drain(_DRAIN_SECONDS)
        output = job.result(
            moved,
            failure,
            "" if carried else "Any change of folder or variables was not kept",
            f"The shell is now in {bash.folder}" if bash.folder != folder else "",
            f"It left something running, {self._keep(job)}" if job.process.has_writers else "",
            failed=job.code != 0,
        )
        return replace(output, display=job.printed(failure))

    async def run_apart(self, command: str, seconds: float, context: Context, *, merged: bool) -> ToolOutput:
        """Run a command for a program, such as a workflow, in a shell of its own. 0 `seconds` is no time limit.

        The file at `state["stdout"]` holds just what it printed. `state["exit_code"]` is None if its time ran out.
        """
        if not is_users(context.grant.call_id):
            raise ToolError("Leave out apart, which is not for you.")
        job = Job(command, context)
        printed = bytearray()
        show = job.sink(job.stdout)

        def keep(chunk: bytes) -> None:
            show(chunk)
            if len(printed) < LARGEST_SPILL:
                printed.extend(chunk)

        sinks = (keep, job.sink(job.stderr), _ignore)
        line = f"exec 2>&1; {command}" if merged else command
        job.process = await BashSession(context.host).start(line, *sinks, sandboxed=context.grant.sandboxed)
        await job.watch(seconds or math.inf, context)
        code = job.code
        if code is None:
            await job.stop()
        await job.drain(_DRAIN_SECONDS)
        path, blob = context.new_blob()
        with blob:
            blob.write(context.redact(printed.decode("latin-1")).encode("latin-1"))
        failure = _failure(code, seconds)
        output = job.result(failure, failed=bool(failure))
        return replace(output, display=job.printed(failure), state={"stdout": str(path), "exit_code": code})

    async def run_in_background(self, command: str, context: Context) -> ToolOutput:
        if sum(job.process.has_writers for job in self.background.values()) >= MOST_RUNNING:
            raise ToolError(
                f"{MOST_RUNNING} background commands are running, which is the limit. Stop one with TaskStop."
            )
        job, moved = await self._start(command, context)
        report = f"Started in the background, {self._keep(job)} {moved}".rstrip()
        return ToolOutput(report, display=Summary(f"in the background as job {len(self.background)}"))

    async def output(self, task_id: str, seconds: float) -> ToolOutput:
        job = self._find(task_id)
        await job.wait(max(seconds, 0.01))
        if job.code is None:
            return job.result(f"Still running, after {time.monotonic() - job.began:.0f} s")
        left = ", but something that it started is still running" if job.process.has_writers else ""
        return job.result(f"Ended with exit code {job.code}{left}", failed=job.code != 0)

    async def stop(self, task_id: str) -> ToolOutput:
        job = self._find(task_id)
        await job.stop()
        if job.process.has_writers:
            return job.result(f"Part of task {task_id} is still running. Find it with ps.", failed=True)
        return job.result(f"Stopped task {task_id}")

    def close(self) -> None:
        for job in self.background.values():
            job.process.stop()  # a subagent's would outlive it, in the sandbox that it shares
            job.stdout.close()
            job.stderr.close()

    def _session(self, context: Context) -> BashSession:
        self._bash = self._bash or BashSession(context.host)
        return self._bash

    async def _start(self, command: str, context: Context) -> tuple[Job, str]:
        """The job, and a remark if the shell's folder has been deleted."""
        bash = self._session(context)
        lost = bash.leave_lost_folder()
        job = Job(command, context)
        sinks = (job.sink(job.stdout), job.sink(job.stderr), job.add_to_report)
        job.process = await bash.start(command, *sinks, sandboxed=context.grant.sandboxed)
        return job, f"{lost} no longer exists, so this ran in {bash.folder}" if lost else ""

    def _keep(self, job: Job) -> str:
        """Make it a background job, and return the words that tell the model how to reach it."""
        task_id = str(len(self.background) + 1)
        self.background[task_id] = job
        return f'with task_id "{task_id}". Read it with TaskOutput(task_id), and end it with TaskStop(task_id).'

    def _find(self, task_id: str) -> Job:
        if task_id not in self.background:
            known = "; ".join(f"{name}: {one_line(job.command, 40)}" for name, job in self.background.items())
            raise ToolError(f"There is no task {task_id}. Tasks do not survive a resume. Known: {known or 'none'}.")
        return self.background[task_id]


def _failure(code: int | None, seconds: float) -> str:
    if code is None:
        return f"Timed out after {seconds:g} s, and was stopped."
    return f"Exit code {code}" if code else ""


def _ignore(chunk: bytes) -> None:
    pass
