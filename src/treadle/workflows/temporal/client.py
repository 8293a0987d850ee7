"""Runs a workflow on Temporal, as one job of a session here: it sends the files, follows, and brings the work back."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from treadle.app.agent import Agent, loaded_of, with_options
from treadle.core import threads
from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.messages import Usage
from treadle.core.text import one_line
from treadle.core.tool import Tool
from treadle.engine.session import Session
from treadle.workflows.embedded import EmbeddedRun, Outcome, scrubbed
from treadle.workflows.opening import NoModel, root_of
from treadle.workflows.orders import Report
from treadle.workflows.record import Begun, Record, Settled
from treadle.workflows.temporal.connecting import connect
from treadle.workflows.temporal.depot import REMOTE_VARIABLE
from treadle.workflows.temporal.following import Follower, has_workers
from treadle.workflows.temporal.messages import WORKFLOW, Ending, Start
from treadle.workflows.temporal.posting import Execution, Posting, save_posting
from treadle.workflows.temporal.project import Project
from treadle.workflows.temporal.terms import terms_of
from treadle.workflows.watching import Watcher

_LONGEST_WORKFLOW_TASK = 120  # seconds; Temporal's own limit


async def stop(root: Path, posting: Posting, out: Execution) -> None:
    client = await connect(posting.address, _project(root, posting).depot)
    try:
        await client.get_workflow_handle(out.id).signal("stop")
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:  # it has ended already
            raise _refusal(posting, error) from None


class RemoteRun(EmbeddedRun):
    """Of the orders, it performs only the approvals. An interrupt leaves the workflow running."""

    needs_keys = False

    def __init__(
        self, begun: Begun, record: Record, watcher: Watcher, answers: Mapping[str, Report], posting: Posting
    ) -> None:
        super().__init__(begun, record, watcher, answers)
        self._posting = posting
        self._usage = Usage()

    async def run(
        self, agent: Agent, tools: Sequence[Tool[Any]] = (), opened: Callable[[Session], None] = lambda _: None
    ) -> Outcome:
        outcome = await super().run(agent, tools, opened)
        result = replace(outcome.result, usage=self._usage)
        if outcome.status == "interrupted" and self._posting.out:
            reason = f"The run goes on in Temporal. `treadle workflow stop {self._record.run_id}` stops it."
            result = replace(result, reason=reason)
        return replace(outcome, result=result)

    async def _prepare(self, agent: Agent) -> Agent:
        self._root = root_of(agent)
        self._project = _project(self._root, self._posting)
        self._terms = terms_of(agent, self._project.top)
        self._has_allow_flags = any(
            rule.source == "the arguments" and not rule.restricts for rule in loaded_of(agent).rules
        )
        self._client: Client = await connect(self._posting.address, self._project.depot)
        return without_a_model(await super()._prepare(agent))

    async def _schedule(self, context: Context) -> Report:
        self._terms = replace(self._terms, has_outside_text=context.has_read_foreign_text)
        try:
            self._save_posting(self._posting.out)
            out = await self._running_execution(context) or await self._send(context)
            if not await has_workers(self._client, self._posting.queue):
                context.warn(f"No worker is on the queue {self._posting.queue} yet. `treadle worker` starts one.")
            ending = await Follower(self._handle(out), self._watcher, context.warn, self.perform).follow()
        except RPCError as error:
            raise _refusal(self._posting, error) from None
        except WorkflowFailureError as error:
            self._save_posting(None)
            raise TreadleError(
                f"Temporal has ended the workflow: {one_line(str(error.cause), 500)}. The work of its steps is in the "
                f"git remote, under refs/treadle/runs/{out.id}/, and they will run again."
            ) from None
        self._usage = ending.usage
        return await self._bring_back(out, ending, context)

    async def _running_execution(self, context: Context) -> Execution | None:
        if not (out := self._posting.out):
            return None
        try:
            await self._handle(out).describe()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            context.warn(f"Temporal has no workflow {out.id}, so the steps that were out run again.")
            return None
        earlier = self._record.past.begun
        if out.terms != self._terms or (earlier and earlier.plan != self._begun.plan):
            stop_it = f"`treadle workflow stop {self._record.run_id}`"
            context.warn(f"The run keeps the steps and settings that it was sent with. To change them, use {stop_it}.")
        return out

    async def _send(self, context: Context) -> Execution:
        begun, posting, project = self._begun, self._posting, self._project
        said = {"The workflow": begun.plan, "An input": begun.inputs, "A flag": self._terms}
        for name, data in msgspec.json.decode(msgspec.json.encode(said)).items():
            if scrubbed(data, context.redact) != data:
                raise TreadleError(f"{name} holds a key, which Temporal's history would keep. Give it to the workers.")
        if project.has_submodules():
            context.warn("The files of submodules do not travel to the workers.")
        if self._has_allow_flags:
            context.warn("--allowedTools does not travel. Each worker has allow rules of its own.")
        workflow_id = f"{re.sub('[^A-Za-z0-9_-]', '_', self._record.run_id)}-{os.urandom(4).hex()}".lstrip("_-")
        sent = await threads.call(project.send, workflow_id, context.may_read)
        out = Execution(workflow_id, sent, self._terms)
        self._save_posting(out)  # first, so that no kill can leave a workflow unknown
        settled = self._record.past.settled
        await self._client.start_workflow(
            WORKFLOW,
            Start(begun.plan, begun.inputs, settled, sent, project.folder, self._terms, posting.dead_after),
            id=workflow_id,
            task_queue=posting.queue,
            task_timeout=timedelta(seconds=min(posting.dead_after, _LONGEST_WORKFLOW_TASK)),
        )
        return out

    async def _bring_back(self, out: Execution, ending: Ending, context: Context) -> Report:
        """A step counts as finished here only once its work is here."""
        async with context.outside_sandbox(checkpoint=True):
            remarks, faults = await threads.call(self._project.bring_back, out.id, out.sent, ending.works)
        for place, report in ending.stood.items():
            self._record.append(Settled(place, report))
        self._save_posting(None)
        try:
            await threads.call(self._project.depot.clear, out.id)
        except TreadleError as error:
            remarks.append(f"The run's refs are still in the git remote. {error}")
        for remark in remarks:
            context.warn(remark)
        if faults:
            return Report("failed", ending.report.output, "\n".join(filter(None, [ending.report.error, *faults])))
        return ending.report

    def _handle(self, out: Execution) -> WorkflowHandle[Any, Ending]:
        return self._client.get_workflow_handle(out.id, result_type=Ending)

    def _save_posting(self, out: Execution | None) -> None:
        self._posting = replace(self._posting, out=out)
        save_posting(self._root, self._record.run_id, self._posting)


def _project(root: Path, posting: Posting) -> Project:
    return Project(root, posting.remote or os.environ.get(REMOTE_VARIABLE, ""))


def without_a_model(agent: Agent) -> Agent:
    """The session here sends no request, so it needs no key, and the caps are Temporal's to keep."""
    settings = replace(loaded_of(agent).settings, max_seconds=None, max_budget_usd=None)
    settings = replace(settings, fallback_model="", small_model=None, large_model=None, media_model=None)
    loaded = replace(loaded_of(agent), settings=settings)
    return with_options(agent, model=NoModel("The models are the workers'."), loaded=loaded)


def _refusal(posting: Posting, error: RPCError) -> TreadleError:
    return TreadleError(f"Temporal at {posting.address} says: {one_line(error.message, 300)}")
