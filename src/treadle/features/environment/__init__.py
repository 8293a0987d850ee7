"""Tells the model where and when it is. All of it goes in notes, so that the system prompt never changes."""

import sys
import time
from collections import deque
from contextlib import suppress

from treadle.core.context import Context
from treadle.core.events import LoggedEvent, RunStarted
from treadle.core.extension import Extension
from treadle.core.prompts import sections

_ROOM_FOR_NAMES = 700  # characters
_NOT_OPENED = {"node_modules", "__pycache__", "venv", "vendor", "target", "build", "dist"}


class Environment(Extension):
    def __init__(self, *, is_main: bool = True, lists_files: bool = True) -> None:
        self._lists_files = lists_files
        self._plan_mode = "Plan mode" if is_main else "Plan mode, for a subagent"
        self._new_run = True

    def on_event(self, event: LoggedEvent) -> None:
        self._new_run |= isinstance(event, RunStarted)

    async def before_request(self, context: Context) -> None:
        host, prompts = context.host, sections(__file__)
        place = f"Project folder: {host.root}. System: {sys.platform}. Date: {time.strftime('%Y-%m-%d')}."
        context.note(f"{place}\n{prompts[self._plan_mode]}" if context.mode == "plan" else place, topic="environment")
        if self._new_run and self._lists_files:
            self._new_run = False
            files = _first_files(context)
            context.note(f"Files: {files}" if files else "There are no files yet.", topic="files")


def _first_files(context: Context) -> str:
    """An opening picture: as many levels of the project as fit."""
    names: list[str] = []
    host, waiting = context.host, deque([""])
    while waiting:
        folder, inside = waiting.popleft(), []
        with suppress(OSError):
            inside = [folder + name for name in host.listing(host.root / folder) if not name.startswith(".")]
        inside = [name for name in inside if not name.endswith("__pycache__/")]
        if context.identity:
            inside = [name for name in inside if context.may_read(host.root / name)]
        if len(", ".join(names + inside)) > _ROOM_FOR_NAMES:
            if not folder:
                return ", ".join(inside)[:_ROOM_FOR_NAMES].rpartition(", ")[0] + f", ... ({len(inside)} in all)"
            continue
        if inside and folder:
            names.remove(folder)
        names += inside
        opened = (name for name in inside if name.endswith("/") and name.split("/")[-2] not in _NOT_OPENED)
        waiting += (name for name in opened if host.resolve(name) == host.root / name)  # links lead anywhere
    return ", ".join(sorted(names))
