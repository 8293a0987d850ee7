"""Bash, and the tools for its background jobs. `jobs.py` runs the commands, and loads with the first one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypeVar

from msgspec import Meta, Struct, field

from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.display import Display, Summary
from treadle.core.effects import Effect, RunCommand
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall
from treadle.core.prompts import sections
from treadle.core.text import one_line
from treadle.core.tool import UNLISTED, Tool, ToolOutput, about

if TYPE_CHECKING:
    from treadle.features.shell.jobs import Jobs

_PROMPTS = sections(__file__)
_USUAL_MS = 120_000
_LONGEST_MS = 3_600_000

Input = TypeVar("Input", bound=Struct)


class Shell(Extension):
    def __init__(self) -> None:
        self._jobs: Jobs | None = None
        self.tools = [Bash(self), TaskOutput(self), TaskStop(self)]
        self.commands = [
            Command("jobs", "See or stop background commands", self._manage_jobs),
            Command("!", "Run a command yourself; the model sees the output", _typed_command, "COMMAND", sends=True),
        ]

    async def before_request(self, context: Context) -> None:
        """List the running jobs in a standing note, so that no compaction makes the model forget one."""
        jobs = self._jobs.background if self._jobs else {}
        running = [f"{name}: {one_line(job.command)}" for name, job in jobs.items() if job.process.has_writers]
        context.note("\n".join(["Background tasks, by task_id:", *running]) if running else "", topic="jobs")

    def folder(self, context: Context) -> str:
        """Where the next command would start."""
        folder = self._jobs.folder(context) if self._jobs else ""
        return folder or str(context.host.root)

    async def _manage_jobs(self, arguments: str, context: Context) -> str | None:
        from treadle.features.shell.jobs_command import manage

        return await manage(self.jobs, context)

    @property
    def jobs(self) -> "Jobs":
        if self._jobs is None:
            from treadle.features.shell.jobs import Jobs

            self._jobs = Jobs()
        return self._jobs

    async def close(self) -> None:
        if self._jobs:
            self._jobs.close()


async def _typed_command(command: str, context: Context) -> ToolCall | Summary:
    if not command:
        return Summary("Type a command after the exclamation mark.")
    return ToolCall("", Bash.name, {"command": command, "timeout": _LONGEST_MS})


class _ShellTool(Tool[Input]):
    def __init__(self, shell: Shell) -> None:
        self.shell = shell
        self.description = _PROMPTS[self.name]

    def effects(self, args: Input, context: Context) -> Sequence[Effect]:
        return []  # a job was judged when it started


class BashInput(Struct):
    command: Annotated[str, Meta(min_length=1)]
    timeout: Annotated[float, about("Milliseconds; default 120000", ge=0)] = 0
    run_in_background: bool = False
    leave_sandbox: bool = field(default=False, name="dangerouslyDisableSandbox")
    apart: Annotated[bool, UNLISTED] = False  # for a program, such as a workflow: see Jobs.run_apart
    merged: Annotated[bool, UNLISTED] = False  # with `apart`: stderr goes to stdout
    label: Annotated[str, UNLISTED] = ""  # with `apart`: what is shown in the command's place


class Bash(_ShellTool[BashInput]):
    name = "Bash"
    input_type = BashInput
    purpose_parameter = "description"

    def effects(self, args: BashInput, context: Context) -> Sequence[Effect]:
        if args.apart:
            return [RunCommand(args.command, stays_in_sandbox=True)]
        jobs = self.shell.jobs
        return [RunCommand(args.command, jobs.folder(context), args.leave_sandbox, jobs.changed_variables)]

    def subject(self, args: BashInput) -> str:
        text = args.label if args.apart and args.label else args.command
        return text.strip().replace("\n", " ↵ ")

    async def preview(self, args: BashInput, context: Context) -> Display | None:
        return await self.shell.jobs.work_at_stake(args.command, context)

    async def run(self, args: BashInput, context: Context) -> ToolOutput:
        if args.apart:
            return await self.shell.jobs.run_apart(args.command, args.timeout / 1000, context, merged=args.merged)
        if args.run_in_background:
            return await self.shell.jobs.run_in_background(args.command, context)
        return await self.shell.jobs.run(args.command, min(args.timeout or _USUAL_MS, _LONGEST_MS) / 1000, context)


class TaskInput(Struct):
    task_id: str | int


class TaskOutputInput(TaskInput):
    timeout: Annotated[float, about("Milliseconds to wait for its end", ge=0)] = 10_000
    block: Annotated[bool, UNLISTED] = True


class TaskOutput(_ShellTool[TaskOutputInput]):
    name = "TaskOutput"
    input_type = TaskOutputInput
    deferred = True

    async def run(self, args: TaskOutputInput, context: Context) -> ToolOutput:
        seconds = min(args.timeout, _LONGEST_MS) / 1000 if args.block else 0
        return await self.shell.jobs.output(str(args.task_id), seconds)


class TaskStop(_ShellTool[TaskInput]):
    name = "TaskStop"
    input_type = TaskInput
    deferred = True

    async def run(self, args: TaskInput, context: Context) -> ToolOutput:
        return await self.shell.jobs.stop(str(args.task_id))
