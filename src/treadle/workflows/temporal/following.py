"""Follows a workflow in Temporal to its end, and passes on its approvals."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from temporalio.api.enums.v1 import PendingActivityState, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowHandle, WorkflowQueryFailedError
from temporalio.service import RPCError

from treadle.core.errors import TreadleError
from treadle.core.text import one_line
from treadle.workflows.orders import Order, Report
from treadle.workflows.temporal.messages import Answer, Ending, Line, News
from treadle.workflows.watching import Watcher

_POLL_SECONDS = 0.5
_PATIENCE = timedelta(seconds=10)
_PAUSE_SECONDS = 2  # after Temporal has failed to answer


async def has_workers(client: Client, queue: str) -> bool:
    kind = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
    request = DescribeTaskQueueRequest(
        namespace=client.namespace, task_queue=TaskQueue(name=queue), task_queue_type=kind
    )
    return bool((await client.workflow_service.describe_task_queue(request)).pollers)


class _Asking(NamedTuple):
    key: str  # of the approval
    task: "asyncio.Task[None]"


class Follower:
    def __init__(
        self,
        handle: WorkflowHandle[Any, Ending],
        watcher: Watcher,
        warn: Callable[[str], None],
        ask: Callable[[Order], Awaitable[Report]],
    ) -> None:
        self._handle = handle
        self._watcher = watcher
        self._warn = warn
        self._ask = ask
        self._shown = 0
        self._running: dict[str, tuple[int, str]] = {}  # each activity's attempt and worker
        self._asking: _Asking | None = None
        self._is_silent = False

    async def follow(self) -> Ending:
        """The end is waited for apart from the news, as only the news needs a worker."""
        polling = asyncio.create_task(self._poll())
        ended = asyncio.create_task(self._handle.result())
        try:
            await asyncio.wait([polling, ended], return_when=asyncio.FIRST_COMPLETED)
            ending = ended.result() if ended.done() else polling.result()
        finally:
            tasks = [polling, ended, self._asking.task] if self._asking else [polling, ended]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        self._show(ending.lines[self._shown :])
        return ending

    async def _poll(self) -> Ending:
        while True:
            began = time.monotonic()
            try:
                await self._look()
                self._is_silent = False
            except (RPCError, WorkflowQueryFailedError, TreadleError) as error:
                if not self._is_silent:
                    self._warn(f"No worker tells how the run goes. Still waiting. ({one_line(str(error), 300)})")
                self._is_silent = True
                await asyncio.sleep(_PAUSE_SECONDS)
            if self._asking and not self._asking.task.done():
                await asyncio.wait([self._asking.task], timeout=_POLL_SECONDS)
            else:
                # A look at hundreds of steps is work for the server, so a slow one is made less often.
                await asyncio.sleep(min(max(_POLL_SECONDS, 5 * (time.monotonic() - began)), _PAUSE_SECONDS))

    async def _look(self) -> None:
        while True:
            news: News = await self._handle.query("news", self._shown, result_type=News, rpc_timeout=_PATIENCE)
            self._show(news.lines)
            if not news.has_more:
                break
        self._update_question(news.question)
        # After the news, so that no step is shown to start once it has been shown to end.
        for one in (await self._handle.describe(rpc_timeout=_PATIENCE)).raw_description.pending_activities:
            place = one.activity_id.partition(":")[2]
            before = self._running.get(one.activity_id)
            if place and before and before[0] < one.attempt:
                why = "has fallen silent" if one.last_failure.HasField("timeout_failure_info") else "has given it back"
                self._warn(f"{place} starts again, as the worker {before[1]} {why}.")
                del self._running[one.activity_id]
            if place and one.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED:
                if one.activity_id not in self._running:
                    self._watcher.started(place)
                self._running[one.activity_id] = one.attempt, one.last_worker_identity

    def _update_question(self, question: Order | None) -> None:
        if self._asking and self._asking.key != (question and question.key):  # answered, or out of time
            self._asking.task.cancel()
            self._asking = None
        if question and not self._asking:
            self._asking = _Asking(question.key, asyncio.create_task(self._answer(question)))

    async def _answer(self, question: Order) -> None:
        answer = Answer(question.key, await self._ask(question))
        while True:
            with suppress(RPCError):
                return await self._handle.signal("answer", answer)
            await asyncio.sleep(_PAUSE_SECONDS)

    def _show(self, lines: Sequence[Line]) -> None:
        self._shown += len(lines)
        for line in lines:
            if line.kind == "settled":
                self._watcher.settled(line.place, line.report)
            elif line.kind == "retrying":
                self._watcher.retrying(line.place, line.report, line.seconds)
            else:
                self._warn(line.report.error)
