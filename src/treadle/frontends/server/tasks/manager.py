"""All of the server's tasks: whose they are, which may work now, and what is kept of them."""

import asyncio
import logging
import time
import uuid
from collections import Counter
from collections.abc import Coroutine
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from treadle.app.agent import Agent
from treadle.app.safety.confinement import check_config
from treadle.app.settings.credentials import redactor_for
from treadle.core import events, threads
from treadle.core.errors import describe
from treadle.core.extras import require_extra
from treadle.core.text import well_formed
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.projects import AgentIn
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.registry import Entry
from treadle.frontends.server.served import ServedSession
from treadle.frontends.server.state_files import only_warning
from treadle.frontends.server.tasks.admission import admitted
from treadle.frontends.server.tasks.agents import agent_for, even_with_no_key
from treadle.frontends.server.tasks.clones import Clone, remove_tree
from treadle.frontends.server.tasks.driver import Driver
from treadle.frontends.server.tasks.pulls import OnGitHub
from treadle.frontends.server.tasks.records import Order, Task, TaskStore
from treadle.frontends.server.tasks.reporting import Reporter, check_receiver
from treadle.frontends.server.tasks.sources import Source, pull_number
from treadle.frontends.server.tasks.views import Stage, StepView, TaskView
from treadle.frontends.server.tasks.workflows import store_plan
from treadle.retrieval import database_file
from treadle.store.home import project_key, treadle_home

if TYPE_CHECKING:
    from treadle.frontends.server.service import Service

_POLL_SECONDS = 0.5
_CANCELLING_SECONDS = 10


class TaskManager:
    def __init__(self, service: "Service") -> None:
        self.service, self.store = service, TaskStore(service.folder / "tasks")
        self.redact = redactor_for(replace(service.loaded, withheld=service.settings.secret_variables)).redact
        self._limits, self._reporter = service.settings.limits, Reporter(self)
        self._tasks = {task.id: task for task in sorted(self.store.tasks(), key=lambda task: task.created)}
        self._queue = {key: task for key, task in self._tasks.items() if task.stage == "queued"}
        self._driving: dict[str, tuple[Driver, asyncio.Task[None]]] = {}
        self._watched: set[str] = set()
        self._reported: set[tuple[str, str]] = set()
        self._work: set[asyncio.Task[None]] = set()
        self._next_look: asyncio.TimerHandle | None = None

    @property
    def has_git_at_work(self) -> bool:
        return any(self._tasks[key].stage in ("preparing", "delivering") for key in self._driving)

    def check_settings(self) -> None:
        settings, env = self.service.settings, self.service.env
        for receiver in filter(None, (settings.results, *(one.results for one in settings.triggers.values()))):
            check_receiver(receiver, env)
        for name in filter(None, (one.github for one in settings.repositories.values())):
            OnGitHub(name, env)
        if settings.temporal:
            require_extra("temporal", "The setting server.temporal", "temporalio")

    def take_up(self) -> None:
        """Go on with the last server's tasks. Call this after the hub has taken up its sessions."""
        for task in self._tasks.values():
            self._report(task)
            if served := self.session_of(task):
                self.watch(task, served)
            if task.has_ended and served and served.is_working:  # the server died just as a further prompt came
                self._revive(task)
            elif not task.has_ended and task.stage != "queued":
                self._drive(task)
            elif task.has_ended and not task.has_clone and any(self.store.folder_of(task).glob("git*")):
                self._spawn(threads.call(_remove, self.clone_of(task)))
        self._start_some()

    def stop(self) -> None:
        for work in self._work:
            work.cancel()

    def of(self, caller: Caller) -> list[Task]:
        """The caller's tasks, the latest first."""
        return [task for task in reversed(self._tasks.values()) if task.caller.user == caller.user]

    def get(self, task_id: str) -> Task | None:
        return self._tasks.get(task_id)

    def find(self, caller: Caller, task_id: str) -> Task:
        """Another user's task is not found."""
        if not (task := self._tasks.get(task_id)) or task.caller.user != caller.user:
            raise RefusalError("not_found", "You have no such task.")
        return task

    def add(self, caller: Caller, order: Order, task_id: str = "") -> Task:
        """The task is stored before this returns. Nothing is awaited, so two with one id cannot both get in."""
        most = self._limits.queued_tasks_per_user
        if sum(task.caller.user == caller.user for task in self._queue.values()) >= most:
            raise RefusalError("too_many", f"You have {most:,} tasks waiting (server.limits.queuedTasksPerUser).")
        task, plan = admitted(self, Task(id=task_id or str(uuid.uuid4()), identity=caller.identity, order=order))
        if plan:
            store_plan(plan, self.store.folder_of(task))
        self.store.save(task)
        self._tasks[task.id] = self._queue[task.id] = task
        self._start_some()
        return task

    def renew(self, caller: Caller) -> None:
        """Give the caller's newest identity to their tasks that have no session yet. The next stage stores it."""
        for task in self.of(caller):
            if not (task.has_ended or task.order.trigger or self.session_of(task)):
                task.identity = caller.identity

    async def cancel(self, task: Task) -> None:
        if task.has_ended or task.stage == "delivering":
            raise RefusalError("conflict", "This task's work has ended already.")
        task.is_cancelled = True
        self.save_or_warn(task)  # a full disk may be the very reason
        if self._queue.pop(task.id, None):
            self._end(task, "cancelled")
        if served := self.session_of(task):
            served.interrupt()
        if driving := self._driving.get(task.id):
            driver, work = driving
            driver.stop_cloning()
            await asyncio.wait([work], timeout=_CANCELLING_SECONDS)

    def view(self, task: Task) -> TaskView:
        served = self.session_of(task)
        order = task.order
        states = {one.state for one in task.notices}
        cost_usd = served.entry.cost_usd if served else 0
        return TaskView(
            id=task.id,
            title=order.title,
            state=served.state if served and served.state != "idle" else task.stage,
            prompt=order.prompt,
            workflow=order.workflow,
            repository=order.repository,
            base=order.base or task.base_branch,
            clone=order.clone,
            on_workers=task.on_workers,
            trigger=order.trigger,
            session=task.id if served and not served.is_deleted else None,
            branch=task.branch if task.pushed else "",
            commit=task.commit,
            pull_request=task.pull_request,
            changed_files=task.changed_files,
            answer=task.answer,
            reason=task.reason,
            checks=task.checks,
            steps=_steps_of(task, served),
            cost_usd=None if task.on_workers else cost_usd,
            results=next((one for one in ("pending", "failed", "sent") if one in states), None),
            created=task.created,
            updated=task.updated,
        )

    def session_of(self, task: Task) -> ServedSession | None:
        return self.service.hub.get(task.caller.user, task.id)

    def source_of(self, task: Task) -> Source:
        """By the user's latest roles."""
        served = self.session_of(task)
        return self.service.sources.choose(
            Caller(served.entry.identity) if served else task.caller, task.order.repository
        )

    def folder_of(self, task: Task) -> Path:
        if served := self.session_of(task):  # the settings may have changed since
            return Path(served.entry.folder)
        return self.service.sources.folder_for(task.id) if task.order.clone else self.source_of(task).place

    def clone_of(self, task: Task) -> Clone:
        assert task.order.clone
        return Clone(self.folder_of(task), self.store.folder_of(task), task.branch, self.service.env)

    def own_agent(self, task: Task, agent_in: AgentIn) -> Agent:
        folder = self.folder_of(task)
        if task.order.clone and not (task.has_clone and folder.is_dir()):
            raise RefusalError("conflict", "This task's clone has been removed. Start a task from its branch instead.")
        source = self.source_of(task)
        if task.order.clone and (task.identity or pull_number(task.order.base)):
            check_config(folder, source.project)
        return agent_for(task, source, folder, agent_in, self.service.loaded.settings)

    def agent_for(self, entry: Entry, agent_in: AgentIn) -> Agent:
        if not (task := self._tasks.get(entry.task)):
            raise RefusalError("conflict", "This session's task has no record that can be read, so it cannot go on.")
        agent = self.own_agent(task, agent_in)
        if task.on_workers:
            from treadle.frontends.server.tasks.workers import following

            return following(agent)
        return even_with_no_key(agent) if task.order.workflow else agent

    def watch(self, task: Task, served: ServedSession) -> None:
        """Further work in its session is the task's too."""
        if task.id not in self._watched and not task.on_workers:
            self._watched.add(task.id)
            served.watchers.append(partial(self._notice, task))

    def move(self, task: Task, stage: Stage) -> None:
        task.stage, task.updated = stage, time.time()
        self.store.save(task)

    def remark(self, task: Task, *remarks: str) -> None:
        task.reason = well_formed(self.redact(" ".join([task.reason, *remarks]).strip()))

    def save_or_warn(self, task: Task) -> None:
        with only_warning(f"The task {task.id}"):
            self.store.save(task)

    def _notice(self, task: Task, event: events.LoggedEvent) -> None:
        if isinstance(event, events.RunStarted) or (isinstance(event, events.Rewound) and event.changes):
            if driving := self._driving.get(task.id):
                driving[0].has_news = True
            elif not self.service.hub.is_stopping:
                self._revive(task)

    def _revive(self, task: Task) -> None:
        task.stage = "working"
        task.is_cancelled = False
        task.reason = ""
        self.save_or_warn(task)
        self._drive(task)

    def _start_some(self) -> None:
        """Start each user's queued tasks, oldest first. No event tells when a session makes room, so this polls."""
        if self._next_look:
            self._next_look.cancel()
        at_work = Counter(self._tasks[key].caller.user for key in self._driving)
        full = set[str]()
        for task in [] if self.service.hub.is_stopping else list(self._queue.values()):
            user = task.caller.user
            is_at_the_limit = at_work[user] >= self._limits.tasks_per_user or at_work.total() >= self._limits.runs
            if user in full or is_at_the_limit or self.service.hub.lack_of_room(user):
                full.add(user)
                continue
            del self._queue[task.id]
            task.stage = "preparing"
            at_work[user] += 1
            self._drive(task)
        if full:
            self._next_look = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._start_some)

    def _drive(self, task: Task) -> None:
        driver = Driver(self, task)
        self._driving[task.id] = driver, self._spawn(self._run_to_end(task, driver))

    async def _run_to_end(self, task: Task, driver: Driver) -> None:
        try:
            ending = await driver.drive()
        except Exception as error:
            if self.service.hub.is_stopping:  # which may be the cause. The next server goes on from its stage.
                del self._driving[task.id]
                return
            ending = "failed"
            self.remark(task, describe(error))
            if served := self.session_of(task):
                served.interrupt()
        del self._driving[task.id]
        self._end(task, ending)
        self._start_some()
        self._spawn(self._tidy(task.caller))

    def _end(self, task: Task, ending: Stage) -> None:
        task.stage, task.updated = ending, time.time()
        task.steps = {
            key: replace(one, status="pending") if one.status == "running" else one for key, one in task.steps.items()
        }
        task.notices += self._reporter.notices_of(task)
        self.save_or_warn(task)
        self._report(task)

    def _report(self, task: Task) -> None:
        for notice in task.notices:
            if notice.state == "pending" and (key := (notice.kind, notice.id)) not in self._reported:
                self._reported.add(key)
                self._spawn(self._reporter.see_through(task, notice))

    async def _tidy(self, caller: Caller) -> None:
        """Archive the sessions and remove the clones of tasks that are no longer among the user's latest."""
        ended = sorted((task for task in self.of(caller) if task.has_ended), key=lambda task: -task.updated)
        most = self._limits.clones_per_user
        for task in [task for task in ended if task.order.trigger][most:]:  # or a schedule would fill the list
            if (served := self.session_of(task)) and not served.entry.archived and not served.is_in_use:
                served.entry.archived = True
                served.save()
        for task in [task for task in ended if task.has_clone and task.is_all_saved][most:]:
            if served := self.session_of(task):
                await served.close()
            if task.has_ended and task.has_clone and not (served and served.session):
                task.has_clone = False
                self.store.save(task)  # first, or after a kill, half a clone could pass for the agent's work
                await threads.call(_remove, self.clone_of(task))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._work.add(started := asyncio.create_task(work))
        started.add_done_callback(self._forget)
        return started

    def _forget(self, work: asyncio.Task[None]) -> None:
        self._work.discard(work)
        if not work.cancelled() and (error := work.exception()):
            logging.getLogger("treadle").warning("Some work on a task failed: %s", self.redact(describe(error)))


def _remove(clone: Clone) -> None:
    """Remove a clone, with its caches and its code index."""
    clone.remove()
    for cache in (treadle_home() / "caches").glob(f"{project_key(clone.folder)}*"):
        remove_tree(cache)
    index = database_file(clone.folder)
    for path in index.parent.glob(f"{index.name}*"):
        path.unlink(missing_ok=True)


def _steps_of(task: Task, served: ServedSession | None) -> list[StepView]:
    if not (task.steps and served and served.asked):
        return list(task.steps.values())
    from treadle.frontends.server.tasks.workflows import steps_while

    return steps_while(served.asked, task.steps.values())
