"""The prompts of a session and the changes to files that followed them, as a view of the log."""

from collections.abc import Iterable

from msgspec import Struct

from treadle.core.events import (
    DEPENDENCIES,
    Accepted,
    FileChange,
    FilesChanged,
    Forked,
    JobStarted,
    LoggedEvent,
    RewindPlanned,
    Rewound,
    RunStarted,
    ToolDecided,
    UserSaid,
)

_TAKEN_UP = "Going on after a restart"


class RewindPoint(Struct, frozen=True):
    """A prompt that a session can go back to. `files` are those that the work on it changed."""

    number: int
    prompt: str
    files: tuple[str, ...]
    undone: bool
    is_call: bool = False  # the user made a call or started a job, which `prompt` describes


class Wanted(Struct, frozen=True):
    """A change to make. It is `contested` if somebody else has had a hand in the file."""

    change: FileChange
    contested: bool = False


class _Rewind(Struct, frozen=True):
    event: Rewound
    undone_before: frozenset[int]
    prompts_before: int


class Timeline:
    def __init__(self) -> None:
        self.open_plan: Rewound | None = None  # of a rewind that was cut short
        self._prompts: list[str] = []
        self._fork_title = ""  # in the place of the next run's prompt
        self._calls: set[int] = set()
        self._changed: list[dict[str, None]] = []  # by each run
        self._starts: list[int] = []  # where in _changes each run began
        self._changes: list[tuple[FileChange, bool]] = []  # each with whether it may be the user's
        self._accepted: dict[str, int] = {}  # how far into _changes each file is
        self._undone: frozenset[int] = frozenset()
        self._rewinds: list[_Rewind] = []

    def apply(self, event: LoggedEvent) -> None:
        match event:
            case Forked():
                self._fork_title = event.title
            case RunStarted():
                self._fork_title = _TAKEN_UP if event.taken_up else self._fork_title
                self._prompts.append(self._fork_title)
                self._calls.update([len(self._prompts)] if self._fork_title else [])
                self._fork_title = ""
                self._changed.append({})
                self._starts.append(len(self._changes))
            case UserSaid(text) if self._prompts and not self._prompts[-1]:
                self._prompts[-1] = text
            case JobStarted(title) if self._prompts:
                self._prompts[-1] = title
                self._calls.add(len(self._prompts))
            case ToolDecided(call) if self._prompts and not self._prompts[-1]:
                self._prompts[-1] = f"{call.name} {event.subject}"
                self._calls.add(len(self._prompts))
            case FilesChanged(_, changes, unsure) if self._changed:
                # What cannot be brought back may live on in a new file, as after `gzip large.csv`.
                loses = any(change.loses_something and change.before != DEPENDENCIES for change in changes)
                self._changes += ((change, unsure or (loses and not change.before)) for change in changes)
                self._changed[-1].update((change.path, None) for change in changes if not change.is_of_cache)
                self._undone -= {len(self._prompts)}
            case Accepted(path):
                self._accepted[path] = len(self._changes)
            case RewindPlanned(plan):
                self.open_plan = plan
            case Rewound():
                self.open_plan = None
                self._rewound(event)

    @property
    def has_prompts(self) -> bool:
        return bool(self._prompts)

    def points(self) -> list[RewindPoint]:
        return [
            RewindPoint(number, prompt, tuple(files), number in self._undone, number in self._calls)
            for number, (prompt, files) in enumerate(zip(self._prompts, self._changed, strict=True), 1)
        ]

    def latest_change(self) -> int | None:
        """The number of the last prompt whose changes still stand."""
        return max((point.number for point in self.points() if point.files and not point.undone), default=None)

    def latest_rewind(self) -> tuple[Rewound, bool] | None:
        """The last that has not been taken back, and whether a prompt has come since."""
        if not self._rewinds:
            return None
        return self._rewinds[-1].event, self._rewinds[-1].prompts_before != len(self._prompts)

    def changes_to(self, path: str) -> list[FileChange]:
        """Oldest first, with those of rewinds."""
        return [change for change, _ in self._changes if change.path == path]

    def news_among(self, changes: Iterable[FileChange]) -> list[FileChange]:
        """The changes that the latest run has not logged."""
        known, news = {change.name: change.after for change, _ in self._changes[self._starts[-1] :]}, []
        for change in changes:
            if known.get(change.name) != change.after:
                known[change.name] = change.after
                news.append(change)
        return news

    def way_back(self, number: int) -> list[Wanted]:
        """What would put each file as it was before that prompt."""
        return _undoing(self._changes[self._starts[number - 1] :])

    def way_back_to_accepted(self) -> list[Wanted]:
        """What would put each file as the user last accepted it, or else as it was at first."""
        return _undoing(one for at, one in enumerate(self._changes) if at >= self._accepted.get(one[0].path, 0))

    def _rewound(self, event: Rewound) -> None:
        self._changes += ((change, False) for change in event.changes)
        if not event.is_redo:
            if event.changes or event.is_finished:
                self._rewinds.append(_Rewind(event, self._undone, len(self._prompts)))
            if event.files and event.is_finished and not event.only:
                self._undone |= set(range(event.to, len(self._prompts) + 1))
        elif self._rewinds and event.is_finished:
            self._undone = self._rewinds.pop().undone_before


def _undoing(changes: Iterable[tuple[FileChange, bool]]) -> list[Wanted]:
    net: dict[bytes, Wanted] = {}
    for change, unsure in changes:
        earlier = net.get(change.name)
        first = earlier.change.after if earlier else change.before
        contested = unsure or bool(earlier and (earlier.contested or earlier.change.before != change.before))
        net[change.name] = Wanted(FileChange.of(change.name, change.after, first), contested)
    return [wanted for wanted in net.values() if wanted.change.before != wanted.change.after]
