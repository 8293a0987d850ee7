"""One session of the server's. It is open only while it is in use, and its work needs no client."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from treadle.core import events
from treadle.core.commands import Work
from treadle.core.display import Display
from treadle.core.effects import Mode
from treadle.core.errors import describe
from treadle.core.identity import Identity
from treadle.core.shielding import shielded
from treadle.core.spending import Charge
from treadle.core.text import one_line
from treadle.engine.context import Answer, Prompt
from treadle.engine.inside import Inside
from treadle.engine.running import Stream
from treadle.engine.session import Session
from treadle.frontends.server.audience import Audience
from treadle.frontends.server.brake import CallsAtWork
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.registry import Entry
from treadle.frontends.server.state_files import StateError, only_warning

State = Literal["idle", "working", "waiting", "expired"]
Headway = events.ToolFinished | events.AgentEnded | events.IdentityExpired | Prompt
MOST_CRASHES = 3  # restarts of the server in which a run makes no headway. After more, the run may be their cause.

_SHOWS_A_START = events.UserSaid | events.JobStarted | events.ToolDecided | events.IdentityExpired | Prompt
_LONGEST_TITLE = 100
_POLL_SECONDS = 0.1
_IDLE_SECONDS, _ATTENDED_SECONDS = 30, 600


class SessionView(Struct, frozen=True):
    """A session that is `waiting` has an approval or a question `asked`. One that is `expired` needs a newer token."""

    id: str
    title: str
    project: str
    folder: str
    state: State
    asked: events.ApprovalRequested | events.QuestionAsked | None
    status: events.Status | None
    mode: Mode | None
    model: str
    cost_usd: float | None
    task: str
    archived: bool
    created: float
    updated: float


class SessionHub(Protocol):
    """What a session needs of the hub."""

    async def open(self, entry: Entry) -> Session: ...

    def save(self, entry: Entry) -> None: ...

    def check_room(self, owner: str) -> None: ...

    def notice(self, event: events.Event) -> None: ...


class ServedSession:
    def __init__(self, entry: Entry, log: Path, hub: SessionHub) -> None:
        self.entry, self.log, self._hub = entry, log, hub
        self.audience, self.calls_at_work = Audience(), CallsAtWork()
        self.session: Session | None = None
        self.watchers: list[Callable[[events.LoggedEvent], None]] = []
        self.last_used = 0.0
        self.failure = ""  # why its last run has no end in the log
        self._users = 0
        self._busy_with = ""
        self._opening_or_closing = asyncio.Lock()
        self._run: asyncio.Task[events.Result] | None = None
        self._command: asyncio.Task[Work | Display | None] | None = None  # one that waits, such as /compact
        self._has_begun = asyncio.Event()
        self._asked: Prompt | None = None
        self._is_expired = self._has_worked = self._is_end_logged = False
        self._has_had_a_log = bool(entry.status) or log.exists()
        self._model = ""
        self._published: SessionView | None = None

    @property
    def is_working(self) -> bool:
        return self._run is not None

    @property
    def is_in_use(self) -> bool:
        return self.is_working or self._users > 0

    @property
    def is_stale(self) -> bool:
        """An open session keeps its shell and servers warm, but also keeps `treadle undo` and `--resume` out."""
        if not self.session or self.session.overview.has_processes:
            return False
        is_attended = self._has_worked and self.audience.followers
        return time.monotonic() - self.last_used > (_ATTENDED_SECONDS if is_attended else _IDLE_SECONDS)

    @property
    def is_deleted(self) -> bool:
        has_had_a_log = self._has_had_a_log or bool(self.entry.status)
        return has_had_a_log and not self.session and not os.access(self.log, os.F_OK)  # the quickest way to ask

    @property
    def asked(self) -> Prompt | None:
        return self._asked if self._asked and self.session and self.session.awaits(self._asked.id) else None

    @property
    def state(self) -> State:
        if self.asked:
            return "waiting"
        if self._is_expired:
            return "expired"
        return "working" if self._run or self._command else "idle"

    def view(self) -> SessionView:
        entry = self.entry
        return SessionView(
            entry.id,
            entry.title,
            entry.project,
            entry.folder,
            self.state,
            self.asked,
            entry.status,
            entry.mode,
            entry.model or self._model,
            entry.cost_usd,
            entry.task,
            entry.archived,
            entry.created,
            entry.updated,
        )

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Session]:
        async with self._opening_or_closing:
            session = self.session or self.adopt(await self._hub.open(self.entry))
            self._users += 1
        try:
            yield session
        finally:
            self._users -= 1
            self.last_used = time.monotonic()
            self._publish_state()

    @asynccontextmanager
    async def alone(self, busy_with: str) -> AsyncIterator[Session]:
        """Open the session for something that cannot overlap a run, or another use of `alone`."""
        async with self.opened() as session:
            self.check_idle()
            self._busy_with = busy_with
            try:
                yield session
            finally:
                self._busy_with = ""

    def adopt(self, session: Session) -> Session:
        self.session = session
        self.last_used = time.monotonic()
        overview = session.overview
        self._model = overview.model
        self.entry.mode = overview.mode
        self.entry.cost_usd = overview.usage.cost_usd
        session.watch(self._notice)
        if (identity := self.entry.identity) and identity != session.identity:  # renewed while its log was read
            session.renew(identity)
        return session

    async def start(self, work: Work, *, pictures: Sequence[bytes] = (), mentions: Sequence[str] = ()) -> None:
        """Returns once the prompt is in the log, so that no crash can lose it."""
        async with self.opened() as session:
            self.check_idle()
            self._hub.check_room(self.entry.owner)
            self.entry.has_open_run = isinstance(work, str)
            self.save()
            self._begin(session.stream(work, pictures=pictures, mentions=mentions))
            await self._has_begun.wait()
            if self.failure:
                raise StateError(self.failure)

    async def command(self, name: str, arguments: str) -> Work | Display | None:
        async with self.opened() as session:
            if not getattr(Inside(session).command_named(name), "waits", False):
                return await session.command(name, arguments)
            async with self.alone(f"/{name}"):
                self._hub.check_room(self.entry.owner)
                command = self._command = asyncio.create_task(session.command(name, arguments))
                self._publish_state()
                await asyncio.wait([command])
                self._command = None
        if command.cancelled():
            raise RefusalError("conflict", f"/{name} was interrupted.")
        return command.result()

    async def take_up(self) -> None:
        async with self.opened() as session:
            run_ends = (one for one in reversed(session.past) if isinstance(one, events.RunStarted | events.Result))
            last = next(run_ends, None)
            if isinstance(last, events.RunStarted) or (last and last.suspended):
                self._save_or_warn()
                self._begin(session.take_up())
            else:  # the server died between the log and the registry
                self.entry.has_open_run = False
                self.entry.status = last.status if last else None
                self._save_or_warn()

    def interrupt(self) -> None:
        """A run that could not be taken up is ended too, or a later server would go on with it."""
        if self._command:
            self._command.cancel()
        if self.session:
            self.session.interrupt()
        if self.entry.has_open_run and not self.is_working:
            self.entry.has_open_run, self.entry.status = False, "interrupted"
            self._save_or_warn()

    async def ended(self) -> events.Result | None:
        """The result of the run that is under way, if one is."""
        if self._command:
            await asyncio.wait([self._command])
        return await shielded(self._run) if self._run else None

    def check_idle(self) -> None:
        if self.is_working:
            raise RefusalError("conflict", "This session is still working. Steer it, or interrupt it.")
        if self._busy_with:
            raise RefusalError("conflict", f"This session is busy with {self._busy_with}.")

    def answer(self, request_id: str, answer: Answer) -> None:
        assert self.session
        self.session.answer(request_id, answer)
        self._publish_state()

    def renew(self, identity: Identity | None, *, gives_orders: bool = False) -> None:
        """A trigger's session keeps the trigger's roles, until its user `gives_orders` of their own."""
        is_a_triggers = self.entry.identity and self.entry.identity.expires is None
        if identity and identity != self.entry.identity and (gives_orders or not is_a_triggers):
            if self.session:
                self.session.renew(identity)
            self.entry.identity = identity
            self.save()

    def change(self, *, title: str, archived: bool) -> None:
        """Nothing changes if the new entry cannot be stored."""
        self._hub.save(replace(self.entry, title=title, archived=archived))
        self.entry.title, self.entry.archived = title, archived
        self._publish_state()

    def save(self) -> None:
        self._hub.save(self.entry)
        self._publish_state()

    async def close(self, *, suspend: bool = False) -> None:
        """A session that is in use stays open, unless it is to be suspended."""
        async with self._opening_or_closing:
            if (session := self.session) and (suspend or not self.is_in_use):
                if self._command:
                    self._command.cancel()
                try:
                    await (session.suspend() if suspend else session.close())
                    await self.ended()
                except Exception as error:
                    logging.getLogger("treadle").warning("Closing %s failed: %s", session.id, describe(error))
                self.session, self._has_worked = None, False

    @asynccontextmanager
    async def closed(self) -> AsyncIterator[None]:
        """Wait until the session is out of use, and keep it closed, with no process, for the length of the block."""
        while True:
            await self.close()
            async with self._opening_or_closing:
                if not self.session:
                    yield
                    return
            await asyncio.sleep(_POLL_SECONDS)

    def _begin(self, stream: Stream) -> None:
        self._has_begun, self._has_worked = asyncio.Event(), True
        self.failure, self._is_end_logged = "", False
        self._run = asyncio.create_task(self._run_to_end(stream))
        self._publish_state()

    async def _run_to_end(self, stream: Stream) -> events.Result:
        [result] = [event async for event in stream if isinstance(event, events.Result)]
        entry = self.entry
        entry.status = result.status
        entry.has_open_run = entry.has_open_run and result.suspended
        entry.crashes = 0
        self._run = None
        self._is_expired = False
        self.last_used = time.monotonic()
        self.failure = "" if self._is_end_logged else result.reason
        self._has_begun.set()
        self._save_or_warn()
        return result

    def _notice(self, event: events.Event) -> None:
        self.audience.show(event)
        self.calls_at_work.notice(event)
        self._hub.notice(event)
        inner = event.event if isinstance(event, events.Relayed) else event
        if self.entry.crashes and isinstance(inner, Headway):
            self.entry.crashes = 0
            self._save_or_warn()
        if not isinstance(event, events.LiveEvent):
            self._update_state(event)
            for watcher in self.watchers:
                watcher(event)
            self._publish_state()

    def _update_state(self, event: events.LoggedEvent) -> None:
        entry = self.entry
        if (charge := Charge.of(event)) and entry.cost_usd is not None:
            entry.cost_usd = None if charge.usage.cost_usd is None else entry.cost_usd + charge.usage.cost_usd
        match event:
            case events.UserSaid(title) | events.JobStarted(title) if not entry.title:
                entry.title = one_line(title, _LONGEST_TITLE)
                self._save_or_warn()
            case events.Titled(title):
                entry.title = title
            case events.ModeChanged(mode):
                entry.mode = mode
                self._save_or_warn()
            case events.ApprovalRequested() | events.QuestionAsked():
                self._asked = event
            case events.IdentityExpired() | events.Identified():
                self._is_expired = isinstance(event, events.IdentityExpired)
            case events.RunStarted(model):
                self._model = model
            case events.Result():
                self._is_end_logged = True
        if isinstance(event, _SHOWS_A_START):
            self._has_begun.set()
        if isinstance(event, events.UserSaid | events.JobStarted | events.Result | Prompt):
            entry.updated = time.time()

    def _save_or_warn(self) -> None:
        with only_warning(f"The session {self.entry.id}"):
            self._hub.save(self.entry)
        self._publish_state()

    def _publish_state(self) -> None:
        if (view := self.view()) != self._published:
            self._published = view
            self.audience.state_changed()
