"""Takes back files, the conversation or both, and takes back such a rewind."""

from collections.abc import Callable, Sequence
from posixpath import dirname

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.core.events import FileChange, FilesChanged, Noted, RewindPlanned, Rewound
from treadle.core.protocols import Checkpoints
from treadle.core.text import some
from treadle.engine.journal import Journal
from treadle.engine.timeline import Wanted

Overwrite = bool | Callable[[str], bool] | None
"""What to do about a file that somebody else has changed. None leaves the question open."""


class Rewinder:
    """Its methods block, so that nothing can come between looking at a file and changing it."""

    def __init__(
        self, journal: Journal, checkpoints: Checkpoints, objection: Callable[[str], str] | None = None
    ) -> None:
        """`objection` says why a user's roles keep them from changing a file."""
        self._journal, self._checkpoints, self._objection = journal, checkpoints, objection
        self.timeline = journal.timeline

    def recover(self) -> None:
        """Log what a run or a rewind that was killed seems to have done."""
        if plan := self.timeline.open_plan:
            names = {one.name for one in plan.changes}
            now = self._checkpoints.save(names, even_if_large=names)
            made = [replace(one, after=now[one.name]) for one in plan.changes if now[one.name] != one.before]
            self._journal.record(replace(plan, changes=tuple(made), conversation=False, failed=("it was cut short",)))
        if self.timeline.has_prompts:
            if changes := self.timeline.news_among(self._checkpoints.strays()):
                self._journal.record(FilesChanged("", tuple(changes), unsure=True))  # they may be the user's doing
            self._checkpoints.settle()

    def rewind(
        self, to: int | None, *, files: bool, conversation: bool, overwrite: Overwrite, dry_run: bool
    ) -> Rewound:
        self.recover()
        if to is None:
            to = max(self._journal.history.runs, default=None) if conversation else self.timeline.latest_change()
        if to is None:
            raise TreadleError("There is nothing to undo in this session.")
        last = len(self.timeline.points())
        if not 1 <= to <= last:
            raise TreadleError(f"There is no prompt {to}. This session has {last}.")
        wanted = self.timeline.way_back(to) if files else []
        return self._carry_out(Rewound(to, files, conversation), wanted, overwrite, dry_run)

    def revert(self, path: str, *, overwrite: Overwrite) -> Rewound:
        self.recover()
        wanted = [one for one in self.timeline.way_back_to_accepted() if one.change.path == path]
        if not wanted:
            raise TreadleError(f"This session has no change to {path} that waits to be accepted.")
        event = Rewound(len(self.timeline.points()), files=True, conversation=False, only=path)
        return self._carry_out(event, wanted, overwrite, dry_run=False)

    def redo(self, *, overwrite: Overwrite, dry_run: bool) -> Rewound:
        self.recover()
        if not (latest := self.timeline.latest_rewind()):
            raise TreadleError("There is no undo to take back in this session.")
        rewound, has_gone_on = latest
        wanted = [Wanted(FileChange.of(change.name, change.after, change.before)) for change in rewound.changes]
        event = Rewound(rewound.to, rewound.files, rewound.conversation and not has_gone_on, is_redo=True)
        return self._carry_out(event, wanted, overwrite, dry_run)

    def _carry_out(self, event: Rewound, wanted: Sequence[Wanted], overwrite: Overwrite, dry_run: bool) -> Rewound:
        banned = self._banned_among(wanted)
        event = self._plan(event, [one for one in wanted if one.change.path not in banned], overwrite)
        event = replace(event, kept=(*event.kept, *banned))
        if event.changes and not dry_run:
            self._journal.record(RewindPlanned(event))
            made, failed = self._checkpoints.make(event.changes)
            event = replace(event, changes=tuple(made), failed=tuple(failed))
        event = replace(event, conversation=event.conversation and event.is_finished)
        if not dry_run:
            self._journal.record(event)
            if note := _note(event):
                self._journal.record(Noted(note))
        return event

    def _banned_among(self, wanted: Sequence[Wanted]) -> dict[str, str]:
        """Each path, with why. Raises TreadleError if that leaves nothing to do."""
        paths = dict.fromkeys(one.change.path for one in wanted)
        banned = {path: why for path in paths if self._objection and (why := self._objection(path))}
        if banned and len(banned) == len(paths):
            path, why = next(iter(banned.items()))
            raise TreadleError(f"{path} cannot be put back. {why}", fault="forbidden")
        return banned

    def _plan(self, event: Rewound, wanted: Sequence[Wanted], overwrite: Overwrite) -> Rewound:
        changes, conflicts, kept, lost = [], [], [], []
        refilled = {dirname(item.change.name) for item in wanted}  # as a wrecked .git is
        replaced = {item.change.name for item in wanted if item.change.after.startswith("file")}
        versions = self._checkpoints.save((item.change.name for item in wanted), even_if_large=replaced)
        for item in wanted:
            change, now = item.change, versions[item.change.name]
            actual = FileChange.of(change.name, now, change.after)
            if now == change.after or (actual.loses_something and change.name in refilled and not change.after):
                continue
            if not self._checkpoints.can_make(actual):
                lost.append(change.path)
            elif (now == change.before and not item.contested) or actual.is_of_folder or overwrite is True:
                changes.append(actual)
            elif overwrite is None:
                conflicts.append(change.path)
            elif overwrite and overwrite(change.path):
                changes.append(actual)
            else:
                kept.append(change.path)
        return replace(event, changes=tuple(changes), conflicts=tuple(conflicts), kept=tuple(kept), lost=tuple(lost))


def _note(event: Rewound) -> str:
    """What the model must know so that its picture of the files is true."""
    if event.conversation and not event.files and not event.is_redo:
        return "The user went back to this point in the conversation. Files may hold later changes."
    if event.conversation or not event.paths:
        return ""
    did = "brought back your changes to" if event.is_redo else "undid your changes to"
    return f"The user {did} {some(event.paths, 20)}. Read a file again before you rely on it."
