"""A log as runs, and each run as calls, with the step that every event belongs to."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import msgspec

from treadle.core import events
from treadle.core.display import Printed, diffs_in
from treadle.core.effects import Effect, ReadPath, RunCommand, WritePath
from treadle.core.events import LoggedEvent
from treadle.core.messages import is_users
from treadle.frontends.why import commands
from treadle.store.records import Damage, Record

E = TypeVar("E", bound=LoggedEvent)


class Placed(NamedTuple, Generic[E]):
    at: int  # the event's index in the log
    event: E


class Log:
    """An event's place is its index in `events`."""

    def __init__(self, session_id: str, entries: Iterable[Record | Damage], blobs: Path) -> None:
        self.session_id = session_id
        self.blobs = blobs
        self.events: list[LoggedEvent] = []
        self.times: list[str] = []
        self.damage: list[tuple[int, Damage]] = []
        for entry in entries:
            if isinstance(entry, Record):
                self.events.append(entry.event)
                self.times.append(entry.time)
            else:
                self.damage.append((len(self.events), entry))
        self.steps = list(accumulate(int(isinstance(event, events.RequestSent)) for event in self.events))
        starts = [at for at, event in enumerate(self.events) if isinstance(event, events.RunStarted)]
        spans = pairwise([*starts, len(self.events)])
        self.runs = [Run(self, number, start, end) for number, (start, end) in enumerate(spans, 1)]

    def each(self, kind: type[E], start: int, end: int) -> Iterator[Placed[E]]:
        return (Placed(at, event) for at in range(start, end) if isinstance(event := self.events[at], kind))


class Call:
    """A tool call with its result. `at` is the place of the result in the log."""

    def __init__(self, at: int, decided: events.ToolDecided, result: events.ToolFinished, *, changed: bool) -> None:
        self.at = at
        self.decided = decided
        self.result = result
        self.id = result.call_id
        self.tool = decided.call.name
        self.input = decided.call.input
        self.text = result.text
        self.fault = result.fault
        self.command = next((one.command for one in decided.effects if isinstance(one, RunCommand)), "")
        self.path = next((one.path for one in decided.effects if isinstance(one, ReadPath | WritePath)), "")
        self.writes = self.has(WritePath)
        self.changed = changed or (not result.is_error and (self.writes or bool(diffs_in(result.display))))
        self.purpose = commands.purpose_of(self.command) if self.command else None
        self.is_check = self.purpose in ("test", "check")
        self.failed = result.is_error or (self.purpose == "test" and commands.reports_failures(result.text))

    def has(self, kind: type[Effect]) -> bool:
        return any(isinstance(effect, kind) for effect in self.decided.effects)

    @property
    def is_denied(self) -> bool:
        return not self.decided.allowed and self.decided.decided_by != "validation" and not self.fault

    @property
    def ending(self) -> str:
        """How a failed command ended, such as "Exit code 1"."""
        return self.result.display.failure if isinstance(self.result.display, Printed) else ""

    @cached_property
    def arguments(self) -> str:
        return msgspec.json.encode({**self.input, "description": None}, order="sorted").decode()


class Run:
    def __init__(self, log: Log, number: int, start: int, end: int) -> None:
        self.log = log
        self.number = number
        self.start = start
        self.end = end
        started = log.events[start]
        assert isinstance(started, events.RunStarted)
        self.started = started

    def each(self, kind: type[E]) -> Iterator[Placed[E]]:
        return self.log.each(kind, self.start, self.end)

    def so_far(self, kind: type[E]) -> Iterator[Placed[E]]:
        """Like `each`, but with the events of the earlier runs too."""
        return self.log.each(kind, 0, self.end)

    @cached_property
    def result(self) -> events.Result | None:
        return next((event for _, event in self.each(events.Result)), None)

    @cached_property
    def closing(self) -> int:
        """The place of its result, or with none, of its last event."""
        return next((at for at, _ in self.each(events.Result)), self.end - 1)

    @property
    def status(self) -> str:
        return self.result.status if self.result else ""

    @property
    def answer(self) -> str:
        return self.result.text if self.result and self.result.status == "done" else ""

    @cached_property
    def prompt(self) -> str:
        return "\n".join(event.text for _, event in self.each(events.UserSaid))

    @cached_property
    def opening(self) -> int:
        """The place of its prompt."""
        return next((at for at, _ in self.each(events.UserSaid)), self.start)

    @cached_property
    def is_job(self) -> bool:
        return any(self.each(events.JobStarted))

    @property
    def is_task(self) -> bool:
        """False for a run that is only a shell command which the user has typed."""
        return bool(self.prompt) or self.is_job or not any(self.each(events.ToolDecided))

    @cached_property
    def all_calls(self) -> list[Call]:
        decided = {event.call.id: event for _, event in self.each(events.ToolDecided)}
        changing = {event.call_id for _, event in self.each(events.FilesChanged) if _changed_files(event)}
        return [
            Call(at, decided[event.call_id], event, changed=event.call_id in changing)
            for at, event in self.each(events.ToolFinished)
            if event.call_id in decided
        ]

    @cached_property
    def calls(self) -> list[Call]:
        """The calls of the model, or of a job, without those that the run's end cut short."""
        stopped = ("Not run, because the run is ending", "Not run: the run ended", "Outcome unknown:")
        own = (call for call in self.all_calls if self.is_job or not is_users(call.id))
        return [call for call in own if not (call.failed and call.text.startswith(stopped))]

    @cached_property
    def changed_paths(self) -> set[str]:
        paths = {path for _, event in self.each(events.FilesChanged) for path in _changed_files(event)}
        return paths | {call.path for call in self.calls if call.changed and call.path}

    @cached_property
    def changes(self) -> list[int]:
        """The places at which files were changed, by subagents too. What a check leaves behind does not count."""
        checks = {call.id for call in self.all_calls if call.is_check or call.purpose == "look"}
        logged = (at for at, one in self.each(events.FilesChanged) if one.call_id not in checks and _changed_files(one))
        return sorted({*logged, *(call.at for call in self.calls if call.changed and call.id not in checks)})

    @cached_property
    def briefing(self) -> Placed[events.Briefed] | None:
        return max(self.so_far(events.Briefed), default=None, key=lambda found: found.at)

    def relative(self, path: str) -> str:
        return path.removeprefix(f"{self.started.cwd}/").removeprefix("./")


def _changed_files(event: events.FilesChanged) -> list[str]:
    return [change.path for change in event.changes if not change.is_of_cache and not change.is_of_folder]
