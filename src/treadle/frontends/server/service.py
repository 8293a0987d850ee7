"""The server's parts, wired together."""

import asyncio
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.app.agent import Agent, loaded_of
from treadle.app.settings.credentials import given_variables
from treadle.core.errors import TreadleError
from treadle.core.extension import Extension
from treadle.frontends.server.callers import Authenticator, Caller
from treadle.frontends.server.hidden_paths import hidden_from_a_team
from treadle.frontends.server.hub import Hub
from treadle.frontends.server.metrics import Metrics
from treadle.frontends.server.projects import AgentIn, Projects
from treadle.frontends.server.rate_limiter import RateLimiter
from treadle.frontends.server.registry import Entry, Registry
from treadle.frontends.server.settings import server_settings
from treadle.frontends.server.tasks.sources import Sources
from treadle.host.locks import try_lock
from treadle.store.home import make_private_folder, project_folder

if TYPE_CHECKING:
    from treadle.frontends.server.tasks.manager import TaskManager
    from treadle.frontends.server.triggers.manager import TriggerManager

_TIDYING_SECONDS = 5
_POLL_SECONDS = 0.05


class Service:
    """Its state belongs to the folder that it is started in, so that each folder can have a server."""

    def __init__(self, root: Path, agent_in: AgentIn) -> None:
        self.loaded = loaded_of(agent_in(cwd=root))
        self.settings = server_settings(self.loaded)
        self.env = given_variables(self.loaded)
        self.folder = make_private_folder(project_folder(root) / "server")
        self.projects = Projects(root, agent_in, self.loaded.settings, self.settings)
        self.sources = Sources(root, self.projects, self.loaded.settings, self.settings)
        self.rate_limiter = RateLimiter(self.settings.limits.requests_per_minute)
        self.metrics = Metrics()
        self.streams = Counter[str]()  # by user
        self._task_manager: TaskManager | None = None
        with ExitStack() as unless_started:
            if not try_lock(unless_started.enter_context(open(self.folder / "lock", "ab"))):
                raise TreadleError(f"Another `treadle serve` is running in {root}.")
            self.authenticator = Authenticator(self.settings.jwt, self.env, self.folder)
            self._hidden = hidden_from_a_team(self.loaded, self.projects, self.sources, self.authenticator)
            registry = Registry(self.folder / "sessions")
            self.hub = Hub(self.projects, self.agent_for, registry, self.settings.limits, self.metrics)
            if self.settings.secret_variables or self.settings.temporal:
                self.tasks.check_settings()  # a fault should stop the server now, and not a task at night
            self.triggers = self._trigger_manager()
            self._lock = unless_started.pop_all()

    @property
    def tasks(self) -> "TaskManager":
        """Made when it is first needed, since it imports all of the workflows."""
        if not self._task_manager:
            from treadle.frontends.server.tasks import manager

            self._task_manager = manager.TaskManager(self)
        return self._task_manager

    def agent_for(self, entry: Entry, *extensions: Extension) -> Agent:
        """The settings are read afresh, so that a new rule holds for the next session."""
        agent_in = self.projects.with_choices(entry, *extensions)
        agent = self.tasks.agent_for(entry, agent_in) if entry.task else agent_in(cwd=entry.folder)
        return self.projects.confined(agent, entry, self._hidden)

    def renew(self, caller: Caller) -> None:
        for served in self.hub.of(caller):
            if served.is_working:
                served.renew(caller.identity)
        if self._task_manager:
            self._task_manager.renew(caller)

    async def start(self) -> None:
        await self.hub.take_up()
        if (self.folder / "tasks").exists():
            self.tasks.take_up()
        if self.triggers:
            self.triggers.start()
        self._tidying = asyncio.create_task(self._tidy())

    async def stop(self, hurry: asyncio.Event) -> None:
        """Calls and git commands that are at work get some time to end. All else waits for the next server."""
        self.hub.start_nothing_more()
        if self.triggers:
            self.triggers.stop()
        deadline = time.monotonic() + self.settings.limits.shutdown_seconds
        while self._is_in_mid_step and time.monotonic() < deadline and not hurry.is_set():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        await self.hub.suspend()
        if self._task_manager:
            self._task_manager.stop()  # last, as a workflow needs its record for as long as it runs
        self._tidying.cancel()
        self._lock.close()

    @property
    def _is_in_mid_step(self) -> bool:
        return self.hub.has_calls_at_work or bool(self._task_manager and self._task_manager.has_git_at_work)

    def _trigger_manager(self) -> "TriggerManager | None":
        if not self.settings.triggers:
            return None
        from treadle.frontends.server.triggers import manager

        return manager.TriggerManager(self)

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDYING_SECONDS)
            await self.hub.close_idle()
