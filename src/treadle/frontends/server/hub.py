"""All of the server's sessions: whose they are, how many may work, and what a restart means for them."""

import asyncio
import logging
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.app.agent import Agent
from treadle.core import threads
from treadle.core.errors import TreadleError, describe
from treadle.core.events import Event
from treadle.core.extension import Extension
from treadle.engine.session import Session
from treadle.frontends.server.brake import Brake
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.metrics import Metrics
from treadle.frontends.server.projects import Projects
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.registry import Entry, Registry
from treadle.frontends.server.served import MOST_CRASHES, ServedSession
from treadle.frontends.server.settings import Limits
from treadle.store.home import project_folder
from treadle.store.sessions import Sessions

_MOST_IDLE = 32  # idle sessions that stay open
_LONG_LOG = 500_000  # bytes. For a shorter one, a thread would cost more than it saves.
_MOST_FROM_THE_TERMINAL = 200  # of each project


class Hub:
    """Implements `served.SessionHub`."""

    def __init__(
        self,
        projects: Projects,
        agent_for: Callable[[Entry, Extension], Agent],
        registry: Registry,
        limits: Limits,
        metrics: Metrics,
    ) -> None:
        self._projects, self._agent_for, self._registry = projects, agent_for, registry
        self._limits, self._metrics = limits, metrics
        self._seen: set[str] = set()  # ids that need not be looked at again as sessions from the terminal
        self._stored = Sessions(Path())
        self._by_owner = defaultdict[str, dict[str, ServedSession]](dict)
        self._open: dict[str, ServedSession] = {}
        self._brake = Brake()
        for entry in registry.entries():
            self._add(self._served(replace(entry, project=projects.name_now(entry))))

    @property
    def is_stopping(self) -> bool:
        return self._brake.is_on

    @property
    def has_calls_at_work(self) -> bool:
        return any(one.calls_at_work and not one.asked for one in self._open.values())

    @property
    def all_sessions(self) -> list[ServedSession]:
        return [served for own in self._by_owner.values() for served in own.values()]

    def of(self, caller: Caller) -> list[ServedSession]:
        """The caller's sessions, the latest first."""
        if not caller.identity:
            self._add_from_the_terminal()
        own = self._by_owner.get(caller.user, {})
        for served in [one for one in own.values() if one.is_deleted]:
            self._forget(served)
        return sorted(own.values(), key=lambda one: -one.entry.updated)

    def find(self, caller: Caller, session_id: str) -> ServedSession:
        """Another user's session is not found."""
        if not caller.identity and session_id not in self._by_owner[""]:
            self._add_from_the_terminal()
        if not (served := self._by_owner.get(caller.user, {}).get(session_id)) or served.is_deleted:
            raise RefusalError("not_found", "You have no such session.")
        return served

    def get(self, owner: str, session_id: str) -> ServedSession | None:
        return self._by_owner.get(owner, {}).get(session_id)

    def new_entry(self, caller: Caller, project: str = "") -> Entry:
        project = self._projects.choose(caller, project)
        folder = str(self._projects.folders[project])
        return Entry(id=str(uuid.uuid4()), identity=caller.identity, project=project, folder=folder)

    async def create(self, entry: Entry) -> ServedSession:
        self._check_count(entry.owner)
        return await self._keep(entry, await self.open(entry))

    async def discard_if_unused(self, served: ServedSession) -> None:
        if not (served.log.exists() and served.log.stat().st_size):
            await served.close()
            self._forget(served)

    async def fork(self, original: ServedSession, caller: Caller) -> ServedSession:
        self._check_count(original.entry.owner)
        if not original.log.exists():
            raise RefusalError("conflict", "This session has had no prompt, so there is nothing to fork.")
        if Path(original.entry.folder) not in self._projects.folders.values():
            raise RefusalError("conflict", "A task's clone cannot be shared. Start a task from its branch instead.")
        now = time.time()
        entry = replace(original.entry, id=str(uuid.uuid4()), created=now, updated=now, task="", archived=False)
        entry.has_open_run = False
        entry.identity = caller.identity  # the original's may be a trigger's
        self._seen.add(entry.id)
        agent = self._agent_for(entry, self._brake)
        session = await threads.call(agent.session, original.entry.id, fork=True, attended=True, new_id=entry.id)
        try:
            await threads.call(session.set_mode, session.overview.mode)  # a log is written only when something happens
            return await self._keep(entry, session)
        except TreadleError:
            await session.close()
            with suppress(TreadleError, OSError):
                self._stored.delete(entry.id)
            raise

    async def open(self, entry: Entry) -> Session:
        """A long log is read in a thread, or it would hold up every other session."""
        self.check_running()
        if not entry.task and entry.project not in self._projects.of(Caller(entry.identity)):
            raise RefusalError("forbidden", f"The project {entry.project} is no longer open to you.")
        agent = self._agent_for(entry, self._brake)
        if not self._stored.path(entry.id).exists():
            session: Session = agent.session(attended=True, new_id=entry.id)
        elif self._stored.is_open(entry.id):
            raise RefusalError("conflict", "This session is open in another program. Wait for it, or fork it.")
        elif self._stored.path(entry.id).stat().st_size < _LONG_LOG:
            session = agent.session(entry.id, attended=True)
        else:
            session = await threads.call(agent.session, entry.id, attended=True)
        if self.is_stopping:
            await session.close()
            self.check_running()
        if served := self._by_owner[entry.owner].get(entry.id):
            self._open[entry.id] = served
        return session

    def save(self, entry: Entry) -> None:
        self._registry.save(entry)

    def lack_of_room(self, owner: str) -> str:
        """Why no further run may start now, if none may."""
        limits = self._limits
        owners = [one.entry.owner for one in self._open.values() if one.is_working]
        if len(owners) >= limits.runs:
            return f"The server is at its limit of {limits.runs} runs at once (server.limits.runs)."
        if owner and owners.count(owner) >= limits.runs_per_user:
            return f"You are at the limit of {limits.runs_per_user} runs at once (server.limits.runsPerUser)."
        return ""

    def check_room(self, owner: str) -> None:
        if lack := self.lack_of_room(owner):
            raise RefusalError("too_many", lack)

    def check_running(self) -> None:
        if self.is_stopping:
            raise RefusalError("unavailable", "The server is stopping.")

    def notice(self, event: Event) -> None:
        self._metrics.count_event(event)

    async def take_up(self) -> None:
        """Go on with all that the last server left unfinished."""
        for served in (one for one in self.all_sessions if one.entry.has_open_run):
            entry = served.entry
            try:
                entry.crashes += 1
                if entry.crashes > MOST_CRASHES:
                    entry.crashes = 0
                    served.interrupt()
                    raise TreadleError(f"It has got nowhere over {MOST_CRASHES} restarts of the server.")
                await served.take_up()
            except (TreadleError, OSError) as error:
                served.failure = describe(error)
                logging.getLogger("treadle").warning("%s is not taken up. %s", entry.id, served.failure)

    async def close_idle(self) -> None:
        self._open = {key: one for key, one in self._open.items() if one.session}
        idle = sorted((one for one in self._open.values() if not one.is_in_use), key=lambda one: -one.last_used)
        for place, served in enumerate(idle):
            if place >= _MOST_IDLE or served.is_stale:
                await served.close()

    def start_nothing_more(self) -> None:
        self._brake.is_on = True

    async def suspend(self) -> None:
        await asyncio.gather(*(one.close(suspend=True) for one in self._open.values()))
        for served in self.all_sessions:
            served.audience.dismiss()

    def _check_count(self, owner: str) -> None:
        own, most = self._by_owner[owner].values(), self._limits.sessions_per_user
        if len(own) >= most and sum(not one.entry.archived for one in own) >= most:
            raise RefusalError("too_many", f"You have {most:,} sessions (server.limits.sessionsPerUser). Archive some.")

    async def _keep(self, entry: Entry, session: Session) -> ServedSession:
        """Add a new session to the hub, unless its entry cannot be stored."""
        served = self._served(entry)
        served.adopt(session)
        try:
            self.check_running()
            served.save()
        except TreadleError:
            await served.close()
            raise
        self._open[entry.id] = self._add(served)
        return served

    def _served(self, entry: Entry) -> ServedSession:
        return ServedSession(entry, self._stored.path(entry.id), self)

    def _add(self, served: ServedSession) -> ServedSession:
        self._by_owner[served.entry.owner][served.entry.id] = served
        self._seen.add(served.entry.id)
        return served

    def _forget(self, served: ServedSession) -> None:
        self._by_owner[served.entry.owner].pop(served.entry.id, None)
        self._registry.remove(served.entry.id)

    def _add_from_the_terminal(self) -> None:
        """Sessions from the terminal are the operator's. Each gets into the registry only when it is used here."""
        for project, folder in self._projects.folders.items():
            stored = Sessions(folder)
            for session_id in self._unseen_in(folder)[:_MOST_FROM_THE_TERMINAL]:
                if not (self._registry.has(session_id) or stored.owner(session_id)):
                    listed = stored.describe(session_id)
                    entry = Entry(id=session_id, project=project, folder=str(folder), title=listed.title, cost_usd=None)
                    self._add(self._served(replace(entry, created=listed.updated, updated=listed.updated)))

    def _unseen_in(self, folder: Path) -> list[str]:
        """Ids of sessions, the latest first. Unlike `Sessions.ids`, this makes no `stat` for those already known."""
        markers, times = project_folder(folder) / "sessions", dict[str, float]()
        for session_id in set(os.listdir(markers) if markers.is_dir() else ()) - self._seen:
            with suppress(OSError):
                if (found := self._stored.path(session_id).stat()).st_size:
                    times[session_id] = found.st_mtime
        self._seen.update(times)
        return sorted(times, key=lambda session_id: -times[session_id])
