"""Tracks which version of each file the model has seen, so that it never overwrites what it has not."""

import hashlib
from pathlib import Path

from treadle.core.context import Context
from treadle.core.events import Compacted, ToolFinished
from treadle.core.messages import Json, Turn
from treadle.core.window import REMOVED

_MOST_KEPT = 32
_LARGEST_KEPT = 250_000


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class SeenFiles:
    """Digests live in the log, and so survive a resume. Recent contents are kept too, to show what changed."""

    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}

    def state(self, path: Path, digest: str, content: bytes | None) -> Json:
        """The tool output's `state` that marks this version of the file as seen."""
        if content is not None and len(content) <= _LARGEST_KEPT:
            self._contents[digest] = content
            if len(self._contents) > _MOST_KEPT:
                del self._contents[next(iter(self._contents))]
        return {_key(path): digest}

    def digest(self, path: Path, context: Context) -> str | None:
        """That of the version which the model last saw. None if it has seen none."""
        return context.state.get(_key(path))

    def is_in_view(self, path: Path, context: Context) -> bool:
        """False once a compaction has taken out the step in which the model last saw the file."""
        key = _key(path)
        is_compacted = False
        ahead = _calls_in_view(context)  # those that the search backwards has not passed yet
        for event in reversed(context.past):
            if isinstance(event, ToolFinished):
                if key in (event.state or {}):
                    return not is_compacted or event.call_id in ahead
                ahead.discard(event.call_id)
            elif isinstance(event, Compacted):
                is_compacted = True
            if is_compacted and not ahead:  # so a long session is not searched to its start
                break
        return False

    def content(self, digest: str) -> bytes | None:
        return self._contents.get(digest)


def _calls_in_view(context: Context) -> set[str]:
    results = (result for turn in context.conversation() if isinstance(turn, Turn) for result in turn.results)
    return {result.call_id for result in results if not result.text.startswith(REMOVED)}


def _key(path: Path) -> str:
    return "seen:" + str(path).encode(errors="backslashreplace").decode()
