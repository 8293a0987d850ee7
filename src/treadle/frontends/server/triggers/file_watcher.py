"""Sets off a trigger when files change. It polls, which works on any mount, and only where a glob can match."""

import asyncio
import math
import os
import re
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from treadle.core import threads
from treadle.core.errors import TreadleError
from treadle.core.events import FilesChanged
from treadle.core.globs import glob_matcher
from treadle.core.text import well_formed
from treadle.frontends.server.tasks.records import Task
from treadle.frontends.server.triggers.trigger import Firing, Trigger
from treadle.host.folders import link_along
from treadle.store.sessions import Sessions

MOST_FILES = 200_000
_MOST_NAMED = 200
_MOST_ECHOES = 3
_MOST_WAITS = 30  # for quiet, which a log may never give
_SKIPPED = {".git", ".hg", "node_modules", ".venv", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
_SHARE = 0.02  # of one processor, at most

Stamps = dict[str, tuple[int, int, int]]


class Globs:
    """One that starts with ! leaves files out."""

    def __init__(self, root: Path, patterns: Sequence[str]) -> None:
        wanted = [one for one in patterns if not one.startswith("!")]
        if not wanted or any(".." in one.split("/") for one in wanted):
            raise TreadleError("`files` needs a glob inside the project, such as docs/**/*.md.")
        self._root, self._starts = root, {_start_of(one) for one in wanted}
        self._wanted = [glob_matcher(one) for one in wanted]
        self._unwanted = [glob_matcher(one[1:]) for one in patterns if one.startswith("!")]

    def scan(self) -> tuple[Stamps, float]:
        """With the processor time that it took. It blocks."""
        began, stamps = time.thread_time(), Stamps()
        # A user could point a link at somebody else's folder, and learn its names from the event.
        waiting = [one for one in self._starts if not link_along(self._root / one[0], [str(self._root)])]
        while waiting:
            folder, depth = waiting.pop()
            with suppress(OSError), os.scandir(self._root / folder) as entries:
                for entry in entries:
                    name = folder + entry.name
                    if not entry.is_dir(follow_symlinks=False):
                        self._stamp(name, entry, stamps)
                    elif depth and entry.name not in _SKIPPED and not self._is_unwanted(f"{name}/"):
                        waiting.append((f"{name}/", depth - 1))
            if len(stamps) > MOST_FILES:
                raise TreadleError(f"`files` matches over {MOST_FILES:,} files. Narrow its globs.")
        return stamps, time.thread_time() - began

    def _stamp(self, name: str, entry: os.DirEntry[str], stamps: Stamps) -> None:
        if any(one.fullmatch(name) for one in self._wanted) and not self._is_unwanted(name):
            with suppress(OSError):
                found = entry.stat(follow_symlinks=False)
                stamps[name] = found.st_mtime_ns, found.st_size, found.st_ino

    def _is_unwanted(self, name: str) -> bool:
        return any(one.fullmatch(name) for one in self._unwanted)


class FileWatcher:
    def __init__(self, trigger: Trigger) -> None:
        if not (root := trigger.source.project):
            raise TreadleError("`files` are watched in a project, and its `repository` is none.")
        self._trigger = trigger
        self._root = root
        self._globs = Globs(root, trigger.settings.files)
        self._quiet = trigger.settings.quiet_seconds
        self._stamps, self._cost = self._globs.scan()
        self._echoes = 0  # runs in a row that came of changes during the one before

    async def turn(self) -> None:
        """Changes that come while its task works make one further run, afterwards."""
        changed = set[str]()
        task = self._trigger.last if self._trigger.is_busy else None
        while task and not task.has_ended:  # noqa: ASYNC110 - in step with the scans
            await asyncio.sleep(min(self._quiet, 1))
        if task:
            changed = await self._look() - await threads.call(self._own_changes, task)
            if changed and self._echoes >= _MOST_ECHOES and not task.order.clone:  # checkpoints can miss its writes
                self._trigger.problem = (
                    "Its files changed during each of its last runs, so it may be setting itself off."
                )
                changed.clear()
        self._echoes = self._echoes + 1 if changed else 0
        while not changed:
            changed = await self._look(min(self._quiet, 1))
        for _ in range(_MOST_WAITS):
            if not (more := await self._look(self._quiet)):
                break
            changed |= more
        names = [well_formed(name) for name in sorted(changed)[:_MOST_NAMED]]
        self._trigger.fire(Firing(uuid.uuid4().hex, {"files": names, "count": len(changed)}))

    async def _look(self, after: float = 0) -> set[str]:
        await asyncio.sleep(after and max(after, self._cost / _SHARE))
        before = self._stamps
        self._stamps, self._cost = await threads.call(self._globs.scan)
        return set() if before == self._stamps else {name for name, _ in before.items() ^ self._stamps.items()}

    def _own_changes(self, task: Task) -> set[str]:
        sessions = Sessions(Path())
        events = sessions.skim(task.id, FilesChanged, size=-1) if sessions.path(task.id).exists() else []
        changes = (change for event in events if isinstance(event, FilesChanged) for change in event.changes)
        return {change.path.removeprefix(os.path.join(self._root, "")) for change in changes}


def _start_of(pattern: str) -> tuple[str, float]:
    """The folder that all its matches lie in, and how many folders deeper they can be."""
    if "/" not in pattern:
        return "", math.inf
    pattern = pattern.removeprefix("./").lstrip("/")
    folder = pattern[: re.split(r"[*?\[{\\]", pattern)[0].rfind("/") + 1]
    return folder, math.inf if "**" in pattern else pattern.removeprefix(folder).count("/")
