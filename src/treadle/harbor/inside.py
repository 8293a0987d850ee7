"""One run in a task's container: `python -m treadle.harbor.inside LOGS [flags]`.

`treadle -p` would end all that the agent has started, and many tasks ask for a server that the tests then call.
So a child does the work and stays until the container goes, while the command returns when the run is over.
"""

import argparse
import asyncio
import os
import shutil
import sys
from pathlib import Path

import msgspec

from treadle.cli.agent_flags import add_agent_flags, agent_from
from treadle.core.errors import TreadleError
from treadle.core.events import Result
from treadle.engine.session import Session
from treadle.frontends.headless.progress import Reporter
from treadle.frontends.signals import on_signals
from treadle.frontends.trace.page import page_of
from treadle.harbor.commands import PROCESS, STEPS, SUMMARY, TASK, TRACE
from treadle.store.home import treadle_home


def main(arguments: list[str]) -> int:
    """A cap that is reached is no error: the task's tests judge what was done."""
    parser = argparse.ArgumentParser(prog="treadle", allow_abbrev=False)
    parser.add_argument("logs", type=Path)
    add_agent_flags(parser)
    parser.set_defaults(permission_mode="bypassPermissions")  # the container is the sandbox
    args = parser.parse_args(arguments)
    (args.logs / SUMMARY).unlink(missing_ok=True)
    is_over, held_open = os.pipe()
    if os.fork():
        os.close(held_open)
        os.read(is_over, 1)
        return _outcome(args.logs)
    _detach(args.logs)
    try:
        asyncio.run(_work_and_stay(agent_from(args).session(), args.logs, held_open))
    except TreadleError as error:
        print(error, file=sys.stderr)
    return 0


def _outcome(logs: Path) -> int:
    if (logs / SUMMARY).exists() and msgspec.json.decode((logs / SUMMARY).read_bytes(), type=Result).status != "error":
        return 0
    print((logs / STEPS).read_text(encoding="utf-8", errors="replace")[-2000:], file=sys.stderr)
    return 1


def _detach(logs: Path) -> None:
    """Harbor waits for as long as anybody holds the command's output open."""
    os.setsid()
    (logs / PROCESS).write_text(str(os.getpid()))
    with open(os.devnull, "rb") as nothing, open(logs / STEPS, "wb") as steps:
        for number, file in enumerate((nothing, steps, steps)):
            os.dup2(file.fileno(), number)


async def _work_and_stay(session: Session, logs: Path, held_open: int) -> None:
    reporter, stopped = Reporter(sys.stderr, detailed=True), asyncio.Event()

    def stop() -> None:
        session.interrupt()
        stopped.set()

    on_signals(stop)
    async with session:
        async for event in session.stream((logs / TASK).read_text(encoding="utf-8")):
            reporter.show(event)
        assert isinstance(event, Result)
        _keep(event, logs)
        os.close(held_open)
        if event.status != "error":
            await stopped.wait()


def _keep(result: Result, logs: Path) -> None:
    for folder in ("sessions", "anchors"):
        shutil.copytree(treadle_home() / folder, logs / folder, dirs_exist_ok=True)
    (logs / TRACE).write_text(page_of(result.session_id, Path.cwd()), encoding="utf-8")
    (logs / SUMMARY).write_bytes(msgspec.json.encode(result))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
