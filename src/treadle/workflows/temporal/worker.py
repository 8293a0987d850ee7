"""A worker's life: it checks its settings, takes steps from a queue, and hands back what it cannot finish."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from msgspec import Struct
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from treadle.app.agent import Agent, loaded_of
from treadle.app.settings.credentials import redactor_for
from treadle.core.errors import NoModelError, TreadleError, describe
from treadle.core.text import count, one_line
from treadle.host.git import Git, GitError
from treadle.host.programs import trusted_program
from treadle.workflows.temporal.activities import Steps
from treadle.workflows.temporal.checkouts import open_store, own_folder
from treadle.workflows.temporal.conductor import Conductor
from treadle.workflows.temporal.connecting import connect, gist
from treadle.workflows.temporal.depot import REMOTE_VARIABLE, Depot, address_of, require_merging


class WorkerOptions(Struct, frozen=True):
    address: str
    queue: str
    remote: str | None
    at_once: int
    grace: float  # seconds that steps get to finish after a signal


class _LogHandler(logging.Handler):
    """Puts the SDK's warnings in the worker's own log."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        cause = f" {describe(record.exc_info[1])}" if record.exc_info and record.exc_info[1] else ""
        if not (text := record.getMessage().partition(" {'")[0]).startswith("Query not found"):  # its client has left
            self._say(f"Temporal: {one_line(text + cause, 500)}")


async def work(options: WorkerOptions, agent_in: Callable[[Path], Agent], say: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM. `agent_in` makes the worker's agent for a folder."""
    if not (program := trusted_program("git", os.environ, [])):
        raise TreadleError("A worker needs git, which is not installed.")
    remote = _remote(options.remote or os.environ.get(REMOTE_VARIABLE), program)
    with own_folder(remote) as folder:
        depot = Depot(open_store(folder, program), remote)
        require_merging(depot.git)
        depot.check()
        agent = agent_in(folder / "store")
        try:
            await agent.session().close()
        except NoModelError as lack:
            say(f"Only commands and tools can run here. {lack}")
        client = await connect(options.address, depot, f"{socket.gethostname()}:{os.getpid()}")
        steps = Steps(depot, folder, agent_in, redactor_for(loaded_of(agent)), say)
        for name in [name for name in os.environ if name == REMOTE_VARIABLE or name.startswith("TEMPORAL_")]:
            del os.environ[name]  # no step needs them
        logging.getLogger("temporalio").addHandler(_LogHandler(say))
        logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # it would repeat our own lines
        worker = Worker(
            client,
            task_queue=options.queue,
            workflows=[Conductor],
            activities=[steps.step, steps.merge],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_activities=options.at_once,
            max_cached_workflows=100,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            max_heartbeat_throttle_interval=timedelta(seconds=2),  # a step hears of a stop only by a heartbeat
            graceful_shutdown_timeout=timedelta(seconds=options.grace),
            disable_eager_activity_execution=True,
            workflow_failure_exception_types=[Exception],  # or a fault would be tried again for ever, unseen
        )
        mode = loaded_of(agent).settings.permissions.mode
        at_once = count(options.at_once, "step")
        ready = f"{client.identity} takes {at_once} at once from the queue {options.queue}, in {mode} mode at most."
        await _serve(worker, steps, f"{ready} Code comes from {depot}.", say)


async def _serve(worker: Worker, steps: Steps, ready: str, say: Callable[[str], None]) -> None:
    ending: list[asyncio.Task[None]] = []

    def end() -> None:
        if ending:
            steps.hand_back()
        else:
            say("Taking no more steps, and finishing those under way. Signal again to hand them back now.")
            ending.append(asyncio.create_task(worker.shutdown()))

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, end)
    say(ready)
    try:
        await worker.run()
    except RuntimeError as error:
        raise TreadleError(f"Temporal has refused this worker: {gist(error.__cause__ or error)}") from None


def _remote(given: str | None, program: str) -> str:
    """In a clone, its own remote will do: a worker pushes only to where a client has put the run."""
    here = None
    with suppress(GitError):
        here = Git.around(Path.cwd(), program, os.environ)
    names = here.run("remote").split() if here else []
    if not (remote := given or next((name for name in ("treadle", "origin") if name in names), "")):
        raise TreadleError(
            "A worker needs the git remote that carries the code. Give --remote URL, or start in a clone."
        )
    return address_of(remote, here)
