"""What a session was asked, and what it did, from its log."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from msgspec import Struct

from treadle.core.effects import RunCommand
from treadle.core.errors import TreadleError
from treadle.core.events import (
    Checked,
    FileChange,
    FilesChanged,
    Forked,
    Result,
    Rewound,
    RunStarted,
    ToolDecided,
    ToolFinished,
    UserSaid,
)
from treadle.core.text import count
from treadle.engine.timeline import Timeline
from treadle.host.checkpoints.files import UNSAVED_FILE
from treadle.store.records import Record
from treadle.store.sessions import Sessions

_RUNS_TESTS = (
    r"(?<![\w.-])(pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|bats|node --test"
    r"|(go|cargo|npm|pnpm|yarn|bun|deno|make|mvn|gradlew?|dotnet|swift|mix)( run)? (test|check)"
    r"|(python3?|node|bash|sh|ruby|perl) \S*test\S*)(?![\w.-])"
)
_TRAILING_PIPE = r"(\s+2>&1)?(\s*\|\s*(tail|head)\b[^|;&]*)?$"  # which would hide the exit code
_ONLY_LOOKS = r"(cat|ls|grep|rg|head|tail|find|git|which|echo|pip3?|sed|uv (pip|add))\b[^;&]*"


class Story(Struct, frozen=True):
    session_id: str
    root: Path
    began: float
    prompts: list[str]
    has_pictures: bool
    answer: str
    went_well: bool
    before: dict[bytes, str]  # the version then of each file that any session has changed since
    made: dict[bytes, str]  # the last version of each file that this session changed
    check: str  # a command that tells whether the work is done


def story_of(name: str, first_prompt: int) -> Story:
    session_id = Sessions(Path.cwd().resolve()).find(name)
    if "/" in session_id:
        raise TreadleError(f"{session_id} is a subagent's session. Name the main one, {session_id.partition('/')[0]}.")
    records = _records(Sessions(Path.cwd()), session_id)
    timeline = Timeline()
    for record in records:
        timeline.apply(record.event)
    starts = [at for at, record in enumerate(records) if isinstance(record.event, RunStarted)]
    runs = [records[start:end] for start, end in pairwise([*starts, len(records)])]
    asked = [point for point in timeline.points()[first_prompt - 1 :] if point.prompt and not point.is_call]
    if not asked:
        raise TreadleError(f"Session {session_id} has {count(len(runs), 'run')}, and no prompt from {first_prompt} on.")
    standing = [point for point in asked if not point.undone]
    undone = {point.number for point in timeline.points() if point.undone}
    told = [_with_forks(runs, point.number, undone) for point in standing or asked]
    said = [[record.event for record in run if isinstance(record.event, UserSaid)] for run in told]
    result = next((record.event for record in told[-1] if isinstance(record.event, Result)), None)
    opening = runs[asked[0].number - 1][0]
    assert isinstance(opening.event, RunStarted)
    root = Path(opening.event.cwd)
    began = datetime.fromisoformat(opening.time).timestamp()
    went_well = bool(standing and result and result.status == "done")
    forks = [record.event for record in records if isinstance(record.event, Forked)]
    copies = [fork.copy for fork in forks if fork.copy]

    def relocated(text: str) -> str:
        """A fork's work is told as if it had been done in the project, which outlasts the copy."""
        return re.sub(rf"({'|'.join(map(re.escape, copies))})(?![\w.-])", lambda _: str(root), text) if copies else text

    way_back = (wanted.change for wanted in timeline.way_back(asked[0].number) if _is_of_file(wanted.change))
    net = [FileChange.of(os.fsencode(relocated(os.fsdecode(one.name))), one.before, one.after) for one in way_back]
    before = {change.name: change.before for change in reversed(_changes_since(root, opening.time))}
    found = {change.name: change.after for change in net}  # a fork in place finds what its original has left
    return Story(
        session_id=session_id,
        root=root,
        began=began,
        prompts=[relocated("\n\n".join(one.text for one in messages)) for messages in said],
        has_pictures=any(one.pictures for messages in said for one in messages),
        answer=relocated(result.text) if result else "",
        went_well=went_well,
        before=found | before if len(copies) < len(forks) else before | found,
        made={change.name: change.before for change in net},
        check=_check([record for run in told for record in run], root, relocated, must_pass=went_well),
    )


def _with_forks(runs: Sequence[list[Record]], number: int, undone: set[int]) -> list[Record]:
    """A fork cuts a run short, and goes on with it in a run of its own."""
    run = runs[number - 1]
    is_forked = any(isinstance(record.event, Forked) for record in run)
    goes_on = is_forked and number < len(runs) and number + 1 not in undone
    return run + _with_forks(runs, number + 1, undone) if goes_on else run


def _records(sessions: Sessions, session_id: str) -> list[Record]:
    return [entry for entry in sessions.read(session_id) if isinstance(entry, Record)]


def _changes_since(root: Path, time: str) -> list[FileChange]:
    """The changes of all sessions in the folder, oldest first."""
    sessions = Sessions(root)
    timed: list[tuple[str, FileChange]] = []
    for session_id in sessions.ids():
        if sessions.path(session_id).stat().st_mtime >= datetime.fromisoformat(time).timestamp() - 1:
            with suppress(TreadleError):
                for record in _records(sessions, session_id):
                    if isinstance(record.event, FilesChanged | Rewound) and record.time >= time:
                        timed += ((record.time, change) for change in record.event.changes if _is_of_file(change))
    return [change for _, change in sorted(timed, key=lambda pair: pair[0])]


def _check(records: Sequence[Record], root: Path, relocated: Callable[[str], str], *, must_pass: bool) -> str:
    """The last command that ran tests, or that failed at first and passed in the end."""
    runs = list(_commands(records, root, relocated))
    last = {command: passed for command, passed, _ in runs}
    failed = {command for command, passed, _ in runs if not passed}
    fitting = [(command, is_test) for command, _, is_test in reversed(runs) if last[command] or not must_pass]
    mended = (command for command, _ in fitting if command in failed and last[command])
    return next((command for command, is_test in fitting if is_test), "") or next(mended, "")


def _commands(
    records: Sequence[Record], root: Path, relocated: Callable[[str], str]
) -> Iterator[tuple[str, bool, bool]]:
    """Each command as it would run from the top of the folder, whether it passed, and whether it is a test."""
    editing = {
        record.event.call_id
        for record in records
        if isinstance(record.event, FilesChanged) and any(map(_rewrites, record.event.changes))
    }
    started: dict[str, RunCommand | None] = {}
    for event in (record.event for record in records):
        if isinstance(event, ToolDecided) and event.allowed and not event.call.input.get("run_in_background"):
            started[event.call.id] = next((one for one in event.effects if isinstance(one, RunCommand)), None)
        elif isinstance(event, Checked) and event.verdict != "not_run":
            yield event.command, event.verdict == "passed", True
        elif isinstance(event, ToolFinished) and (run := started.pop(event.call_id, None)):
            command = re.sub(_TRAILING_PIPE, "", run.command.strip())
            if event.call_id not in editing and "<<" not in command and not re.fullmatch(_ONLY_LOOKS, command):
                is_test = re.search(_RUNS_TESTS, command) is not None
                yield _from_the_top(relocated(command), relocated(run.folder), root), not event.is_error, is_test


def _is_of_file(change: FileChange) -> bool:
    return any(one.startswith(("file", "link", UNSAVED_FILE)) for one in (change.before, change.after))


def _rewrites(change: FileChange) -> bool:
    return change.before.startswith("file") and not Path(change.path).name.startswith(".")


def _from_the_top(command: str, folder: str, root: Path) -> str:
    top = re.escape(str(root))
    if re.match(rf"""cd ["']?{top}""", command) or not folder or not Path(folder).is_relative_to(root):
        folder = str(root)
    inner = Path(folder).relative_to(root)
    command = re.sub(rf"{top}(?![\w.-])", os.path.relpath(root, folder), command)
    command = re.sub(r"""^cd ["']?\.["']? && """, "", command)
    return f"cd {shlex.quote(str(inner))} && {command}" if inner.parts else command
