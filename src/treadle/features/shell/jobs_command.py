"""The /jobs command, with which the user looks at background commands and stops them."""

import time

from treadle.core.context import Context
from treadle.core.text import one_line
from treadle.features.shell.jobs import Job, Jobs

_LEAVE = "Leave it running"
_STOP = "Stop it"


async def manage(jobs: Jobs, context: Context) -> str | None:
    if not jobs.background:
        return "No command is running in the background."
    labels = {await _label(name, job): name for name, job in jobs.background.items()}
    name = labels.get(await context.ask("Background commands", list(labels), own=True) or "")
    if name is None:
        return None
    job = jobs.background[name]
    output = context.redact(job.last_lines) or "(no output)"
    if not job.process.has_writers:
        return output
    quoted = "".join(f"    {line}\n" for line in output.split("\n")[-20:])
    if await context.ask(f"#{name} {one_line(job.command)}", [_LEAVE, _STOP], about=quoted, own=True) != _STOP:
        return None
    await job.stop()
    context.note(f"The user stopped background task {name}.")
    return f"Part of job {name} is still running." if job.process.has_writers else f"Stopped job {name}."


async def _label(name: str, job: Job) -> str:
    await job.wait(0.01)
    if job.process.has_writers:
        return f"#{name}, running for {time.monotonic() - job.began:.0f} s: {one_line(job.command, 60)}"
    return f"#{name}, ended with code {job.code}: {one_line(job.command, 60)}"
