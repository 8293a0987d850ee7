"""What a front end can ask a session about itself."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from treadle.core.display import Diff
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError
from treadle.core.events import FileChange
from treadle.core.messages import Usage
from treadle.core.protocols import Checkpoints
from treadle.engine.timeline import Wanted
from treadle.policy.decide import SandboxState

_LARGEST_COMPARED = 2_000_000


class Overview(Struct, frozen=True):
    model: str
    mode: Mode
    sandbox: SandboxState
    context_tokens: int  # by the provider's latest count, with an estimate of what has come since
    window: int
    has_processes: bool
    usage: Usage  # of the whole session, with what was rewound
    effort: str = ""  # empty for the provider's default


class NetChange(Struct, frozen=True):
    """All that happened to one file. `diff` is None unless both versions are saved text."""

    path: str
    what: str  # if it is more than a change of content
    diff: Diff | None
    dependents: tuple[str, ...] = ()


def net_changes(way_back: Sequence[Wanted], checkpoints: Checkpoints, most_compared: int) -> Iterator[NetChange]:
    changes = [one.change for one in way_back if not one.change.is_of_folder and not one.change.is_of_cache]
    for position, undoing in enumerate(changes):
        diff = _diff(undoing, checkpoints) if position < most_compared else None
        yield NetChange(undoing.path, _what(undoing.after, undoing.before), diff)


def _what(first: str, last: str) -> str:
    if not last:
        return "deleted"
    if last.startswith("link"):
        return "link"
    if not first:
        return "new"
    (kind, old_mode), (_, new_mode) = first.split(":")[:2], last.split(":")[:2]
    return f"{old_mode} → {new_mode}" if kind == "file" and last.startswith("file") and old_mode != new_mode else ""


def _diff(undoing: FileChange, checkpoints: Checkpoints) -> Diff | None:
    from treadle.core.diffs import diff_of

    old, new = text_of_version(undoing.after, checkpoints), text_of_version(undoing.before, checkpoints)
    if old is None or new is None:
        return None
    return diff_of(undoing.path, old, new, _LARGEST_COMPARED, whole_lines=True)


def text_of_version(version: str, checkpoints: Checkpoints) -> str | None:
    """Empty for no file, and None unless it is saved text."""
    from treadle.core.encoding import detect

    if not version.startswith(("file", "link")):
        return None if version else ""
    with suppress(OSError, TreadleError, UnicodeError):
        content = checkpoints.content(version)
        if len(content) <= _LARGEST_COMPARED and (encoding := detect(content)):
            return encoding.decode(content)
    return None
