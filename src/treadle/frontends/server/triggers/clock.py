"""Sets off a trigger on its schedule."""

import asyncio
import time
from pathlib import Path
from typing import Literal

from msgspec import Struct

from treadle.frontends.server.state_files import is_newer, load, only_warning, store
from treadle.frontends.server.triggers.schedules import Schedule
from treadle.frontends.server.triggers.trigger import Firing, Trigger

_LONGEST_SLEEP = 30  # a timer stands still while the machine sleeps


class _Stored(Struct):
    v: Literal[1]
    schedule: str
    handled: float


class Clock:
    """All the runs that were missed while the server was down make one, as soon as it is up."""

    def __init__(self, trigger: Trigger, file: Path) -> None:
        self._trigger = trigger
        self._file = file
        settings = trigger.settings
        self.when = f"{settings.schedule} ({settings.time_zone})"
        self._schedule = Schedule(settings.schedule, settings.time_zone, now := time.time())
        stored = load(file, _Stored)
        self._handled_until(min(stored.handled, now) if stored and stored.schedule == self.when else now)

    async def turn(self) -> None:
        while (wait := self.due - time.time()) > 0:  # noqa: ASYNC110 - it waits for the time
            await asyncio.sleep(min(wait, _LONGEST_SLEEP))
        try:
            if self._trigger.is_busy:
                self._trigger.problem = "A run was left out, as the one before it had not ended."
            else:
                self._trigger.fire(Firing(str(int(self.due))))  # after a kill just here, it is a repeat
        finally:
            self._handled_until(time.time())

    def _handled_until(self, moment: float) -> None:
        self.due = self._schedule.next_after(moment)
        if not is_newer(self._file):
            with only_warning(f"The trigger {self._trigger.name}"):
                store(self._file, _Stored(1, self.when, moment))
