"""A stored session and its subagents as one stream of events, in the order in which they happened."""

from collections import deque
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from treadle.core.errors import TreadleError
from treadle.core.events import AgentEnded, AgentStarted, LoggedEvent, RequestSent, Result, RunStarted
from treadle.store.records import Record
from treadle.store.sessions import Sessions


class Moment(NamedTuple):
    time: float
    event: LoggedEvent
    log: str  # the id of the session that holds it
    step: int  # the number of requests in that log so far
    agent: str = ""  # empty for the session that is looked at


class Stored:
    """Only reads, so the session may be at work. `faults` tell of what could not be read."""

    def __init__(self, name: str, root: Path) -> None:
        self.root, self.sessions = root, Sessions(root)
        self.id = self.sessions.find(name)
        self.faults: list[str] = []
        self.logs: dict[str, list[Moment]] = {}
        self.own = self._read(self.id, "")

    @cached_property
    def moments(self) -> list[Moment]:
        return list(self._merged())

    @property
    def folder(self) -> Path:
        """Where its latest run was, if that is still there."""
        runs = (one.event for one in reversed(self.own) if isinstance(one.event, RunStarted))
        return next((Path(run.cwd) for run in runs if Path(run.cwd).is_dir()), self.root)

    def of_agent(self, agent_id: str) -> "Stored":
        starts = (one.event for one in reversed(self.own) if isinstance(one.event, AgentStarted))
        if not (started := next((one for one in starts if one.agent_id == agent_id), None)):
            raise TreadleError(f"Session {self.id} has no subagent {agent_id}.")
        return Stored(started.session_id, self.root)

    def _merged(self) -> Iterator[Moment]:
        """A subagent's run goes between its start and its end, which the main log has for every depth."""
        waiting: dict[str, deque[Moment]] = {}
        at_work: dict[str, deque[Moment]] = {}
        for moment in self.own:
            yield from _until(at_work, moment.time)
            match moment.event:
                case RunStarted():  # after a kill
                    at_work.clear()
                case AgentEnded(agent_id):
                    at_work.pop(agent_id, None)
            yield moment
            if isinstance(started := moment.event, AgentStarted):
                if started.session_id not in waiting:
                    waiting[started.session_id] = deque(self._of_child(started))
                rest = at_work[started.agent_id] = waiting[started.session_id]
                while rest and rest[0].time < moment.time:  # what a fork has inherited
                    rest.popleft()
        yield from _until(at_work, float("inf"))

    def _of_child(self, started: AgentStarted) -> list[Moment]:
        if self.sessions.path(started.session_id).exists():
            return self._read(started.session_id, started.agent_id)
        ends = (one.event for one in self.own if isinstance(one.event, AgentEnded))
        if any(end.agent_id == started.agent_id and end.usage.total_tokens for end in ends):
            self.faults.append(f"The log of {started.name} is gone.")
        return []

    def _read(self, session_id: str, agent: str) -> list[Moment]:
        moments, step, time = list[Moment](), 0, 0.0
        for entry in self.sessions.read(session_id):
            if isinstance(entry, Record):
                step += isinstance(entry.event, RequestSent)
                time = _seconds(entry.time) or time
                moments.append(Moment(time, entry.event, session_id, step, agent))
            else:
                self.faults.append(f"In the log of {session_id}, {entry}.")
        self.logs[session_id] = moments
        return moments


def _until(at_work: dict[str, deque[Moment]], time: float) -> list[Moment]:
    """Within one millisecond, the agent that started last goes first, since its parent waits for it."""
    due = []
    for agent_id, rest in reversed(list(at_work.items())):
        while rest and rest[0].time <= time:
            due.append(rest.popleft())
            if isinstance(due[-1].event, Result):
                del at_work[agent_id]
                break
    return sorted(due, key=lambda moment: moment.time)


def _seconds(time: str) -> float | None:
    try:
        return datetime.fromisoformat(time).timestamp()
    except ValueError:
        return None
