"""What a front end can ask a session about itself."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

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
    context_tokens: int  # by the provider's count, at the latest reply
    window: int
    usage: Usage  # of the whole session, with what was rewound


class NetChange(Struct, frozen=True):
    """All that happened to one file. `patch` is None unless both versions are saved text."""

    path: str
    is_new: bool
    is_gone: bool
    patch: str | None


def net_changes(way_back: Sequence[Wanted], checkpoints: Checkpoints, most_compared: int) -> Iterator[NetChange]:
    changes = [one.change for one in way_back if not one.change.is_of_folder and not one.change.is_of_cache]
    for position, undoing in enumerate(changes):
        patch = _patch(undoing, checkpoints) if position < most_compared else None
        yield NetChange(undoing.path, is_new=not undoing.after, is_gone=not undoing.before, patch=patch)


def _patch(undoing: FileChange, checkpoints: Checkpoints) -> str | None:
    from treadle.core.diffs import unified

    old, new = _text(undoing.after, checkpoints), _text(undoing.before, checkpoints)
    return None if old is None or new is None else unified(old, new, limit=2 * _LARGEST_COMPARED)


def _text(version: str, checkpoints: Checkpoints) -> str | None:
    from treadle.core.encoding import detect

    if not version.startswith("file"):
        return None if version else ""
    with suppress(OSError, TreadleError, UnicodeError):
        content = checkpoints.content(version)
        if len(content) <= _LARGEST_COMPARED and (encoding := detect(content)):
            return encoding.decode(content)
    return None
