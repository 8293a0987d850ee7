"""All of the server's triggers, each with what sets it off."""

import asyncio
import logging
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from treadle.core.errors import TreadleError, describe
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.triggers.file_watcher import FileWatcher
from treadle.frontends.server.triggers.github import GitHubHook
from treadle.frontends.server.triggers.trigger import Trigger
from treadle.frontends.server.triggers.views import Receipt, TriggerView
from treadle.frontends.server.triggers.webhooks import Webhook

if TYPE_CHECKING:
    from treadle.frontends.server.service import Service
    from treadle.frontends.server.triggers.clock import Clock

_PAUSE_SECONDS = 5  # after a fault


class TriggerManager:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._triggers: dict[str, Trigger] = {}
        self._clocks: dict[str, Clock] = {}
        self._file_watchers: dict[str, FileWatcher] = {}
        self._hooks: dict[str, Webhook | GitHubHook] = {}
        self._turning: list[asyncio.Task[None]] = []
        for name, settings in service.settings.triggers.items():
            try:
                self._add(Trigger(name, settings, service))
            except TreadleError as error:
                raise TreadleError(f"The trigger {name} (server.triggers) is wrong. {error}") from None

    def start(self) -> None:
        for trigger in self._triggers.values():
            trigger.look_ahead()
        watchers: dict[str, Clock | FileWatcher] = {**self._clocks, **self._file_watchers}
        self._turning = [asyncio.create_task(self._turn(self._triggers[name], one)) for name, one in watchers.items()]

    def stop(self) -> None:
        for turning in self._turning:
            turning.cancel()

    def views(self, caller: Caller) -> list[TriggerView]:
        return [self._view(one) for one in self._triggers.values() if one.caller.user == caller.user]

    def receive(self, name: str, headers: Mapping[str, str], body: bytes) -> Receipt:
        if not (hook := self._hooks.get(name)):
            raise RefusalError("not_found", "There is no such webhook.")
        firing = hook.read(headers, body)
        return Receipt("ignored", reason=firing) if isinstance(firing, str) else self._triggers[name].fire(firing)

    def _add(self, trigger: Trigger) -> None:
        name = trigger.name
        settings = trigger.settings
        env = self._service.env
        self._triggers[name] = trigger
        if settings.webhook:
            self._hooks[name] = Webhook(settings.webhook, env)
        elif settings.github:
            self._hooks[name] = GitHubHook(settings.github, trigger.source.github, env)
        elif settings.files:
            self._file_watchers[name] = FileWatcher(trigger)
        else:
            from treadle.frontends.server.triggers import clock

            self._clocks[name] = clock.Clock(trigger, self._service.folder / "schedules" / f"{name}.json")

    async def _turn(self, trigger: Trigger, watcher: "Clock | FileWatcher") -> None:
        while True:
            try:
                await watcher.turn()
            except Exception as error:
                trigger.problem = describe(error)
                logging.getLogger("treadle").warning(
                    "The trigger %s started nothing. %s", trigger.name, trigger.problem
                )
                await asyncio.sleep(_PAUSE_SECONDS)

    def _view(self, trigger: Trigger) -> TriggerView:
        clock = self._clocks.get(trigger.name)
        last = trigger.last
        order = trigger.order
        described = clock or self._hooks.get(trigger.name)
        return TriggerView(
            name=trigger.name,
            kind=trigger.kind,
            when=described.when if described else ", ".join(trigger.settings.files),
            prompt=order.prompt,
            workflow=order.workflow,
            repository=order.repository,
            next_run=clock.due if clock and clock.due < math.inf else None,
            last_run=self._service.tasks.view(last) if last else None,
            problem=trigger.problem,
        )
