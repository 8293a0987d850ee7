"""Tells a webhook and GitHub how a task has ended, and keeps trying for a while."""

import asyncio
import logging
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec

from treadle.core.errors import TreadleError, describe
from treadle.frontends.server.settings import ResultSettings
from treadle.frontends.server.tasks.pulls import OnGitHub, account_of
from treadle.frontends.server.tasks.records import Notice, Task
from treadle.frontends.server.tasks.signing import key_in, signature
from treadle.host.http import Http

if TYPE_CHECKING:
    from treadle.frontends.server.tasks.manager import TaskManager

PAUSES = (5.0, 300, 1_800, 7_200, 18_000, 36_000)  # seconds before each further try
_PATIENCE = 30
_GONE = 410
_ENDINGS = {"done": "The task is done.", "failed": "The task has failed.", "cancelled": "The task was cancelled."}


class _GoneError(TreadleError):
    """Another try would not help."""


class Reporter:
    def __init__(self, manager: "TaskManager") -> None:
        self._manager = manager
        self._settings = manager.service.settings
        self._env = manager.service.env

    def notices_of(self, task: Task) -> list[Notice]:
        key, notices = f"{task.id}-{len(task.notices) + 1}", []
        if self._receiver(task):
            data = msgspec.to_builtins(self._manager.view(task)) | {"user": task.caller.user}
            del data["results"], data["prompt"]
            news = {"type": f"task.{task.stage}", "timestamp": datetime.now(UTC), "data": data}
            notices.append(Notice(id=key, kind="webhook", body=msgspec.json.encode(news).decode()))
        is_answered = any(one.kind == "comment" for one in task.notices)  # further prompts are not the issue's
        if task.order.issue and not is_answered:
            place = task.pull_request or (f"`{task.branch}`" if task.pushed else "")
            opening = _ENDINGS[task.stage] + (f" The changes are in {place}." if place else "")
            notices.append(Notice(id=key, kind="comment", body=f"{opening}\n\n{account_of(task)}".strip()))
        return notices

    async def see_through(self, task: Task, notice: Notice) -> None:
        while notice.state == "pending":
            await asyncio.sleep(notice.due - time.time())
            try:
                await (self._post(task, notice) if notice.kind == "webhook" else self._comment(task, notice))
                notice.state, notice.body = "sent", ""
            except (TreadleError, OSError) as error:
                if isinstance(error, _GoneError) or notice.tries >= len(PAUSES):
                    notice.state = "failed"
                else:
                    notice.due = time.time() + PAUSES[notice.tries]
                notice.tries += 1
                outlook = "It is given up." if notice.state == "failed" else "It will be tried again."
                said = self._manager.redact(describe(error))
                logging.getLogger("treadle").warning("The %s of %s failed: %s %s", notice.kind, task.id, said, outlook)
            self._manager.save_or_warn(task)

    def _receiver(self, task: Task) -> ResultSettings | None:
        trigger = self._settings.triggers.get(task.order.trigger)
        return (trigger and trigger.results) or self._settings.results

    async def _post(self, task: Task, notice: Notice) -> None:
        if not (receiver := self._receiver(task)):
            raise _GoneError("The settings no longer name a receiver.")
        body = notice.body.encode()
        now = str(int(time.time()))
        http = Http(self._env)
        signed = signature(key_in(receiver.secret_variable, self._env), notice.id, now, body)
        headers = {"webhook-id": notice.id, "webhook-timestamp": now, "webhook-signature": signed}
        headers["content-type"] = "application/json"
        try:
            async with (
                asyncio.timeout(2 * _PATIENCE),
                http.request("POST", receiver.url, patience=_PATIENCE, headers=headers, body=body) as response,
            ):
                status = response.status
        finally:
            await http.close()
        if not 200 <= status < 300:  # a redirect too, which would take the news to an address that nobody has set
            raise (_GoneError if status == _GONE else TreadleError)(f"The receiver answered {status}.")

    async def _comment(self, task: Task, notice: Notice) -> None:
        if not (repository := self._manager.source_of(task).github):
            raise _GoneError("The settings no longer name the repository on GitHub.")
        async with OnGitHub(repository, self._env) as github:
            await github.comment(task.order.issue, notice.id, notice.body)


def check_receiver(receiver: ResultSettings, env: Mapping[str, str]) -> None:
    key_in(receiver.secret_variable, env)
    if not receiver.url.startswith(("https://", "http://")):
        raise TreadleError("The `url` of `results` must look like https://host/path.")
