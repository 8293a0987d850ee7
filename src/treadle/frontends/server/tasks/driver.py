"""Takes one task from where it stands to its end. Each stage can be entered again after a kill."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from treadle.app.safety.confinement import check_repository
from treadle.core import events, threads
from treadle.core.errors import TreadleError
from treadle.core.text import well_formed
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.registry import Entry
from treadle.frontends.server.served import MOST_CRASHES, Headway, ServedSession
from treadle.frontends.server.tasks.agents import may_run_commands, usual_check
from treadle.frontends.server.tasks.diffs import store_diffs
from treadle.frontends.server.tasks.pulls import OnGitHub
from treadle.frontends.server.tasks.records import Task
from treadle.frontends.server.tasks.sources import Source, pull_number
from treadle.frontends.server.tasks.views import Stage, StepView
from treadle.frontends.server.tasks.workflows import Progress, stored_plan
from treadle.host.git import GitError
from treadle.host.github import RefusedError
from treadle.host.http import NetworkError
from treadle.host.tether import Tether
from treadle.store.sessions import Sessions
from treadle.workflows.record import Begun, Record

if TYPE_CHECKING:
    from treadle.frontends.server.tasks.manager import TaskManager

PAUSES = (2.0, 20)  # seconds before each further try at a push or a pull request
_POLL_SECONDS = 0.5
_LONGEST_ANSWER = 20_000
_FROM_A_FORK = "No branch is pushed, as it could carry a stranger's code into the repository. The diff is stored."


class Driver:
    def __init__(self, manager: "TaskManager", task: Task) -> None:
        self._manager = manager
        self._service = manager.service
        self._task = task
        self._tether = Tether()
        self._private, self._order = manager.store.folder_of(task), task.order
        self.has_news = False  # whether the session has done more since its files were taken

    async def drive(self) -> Stage:
        """Returns how it has ended."""
        with self._tether:
            return await self._go_through_the_stages()

    def stop_cloning(self) -> None:
        if self._task.stage == "preparing":
            self._tether.cut()

    async def _go_through_the_stages(self) -> Stage:
        task = self._task
        if task.stage == "preparing" and self._order.clone and not task.is_cancelled:
            await self._prepare(self._manager.source_of(task))
        if not (served := self._manager.session_of(task)) and task.is_cancelled:
            return "cancelled"
        served = served or await self._service.hub.create(self._entry())
        self._manager.watch(task, served)
        while True:
            task.is_all_saved = not self._order.clone
            self._manager.move(task, "working")
            await self._work(served)
            async with served.closed():
                self.has_news = False
                ending = self._take_result(served)
                if self._order.clone:
                    self._manager.move(task, "delivering")
                    await self._commit()
            if task.commit and ending != "cancelled":
                await self._publish_patiently(is_draft=ending != "done")
            if not self.has_news:
                return ending

    async def _prepare(self, source: Source) -> None:
        task, clone = self._task, self._manager.clone_of(self._task)
        url, login = await self._way_to(source)
        try:
            start = await threads.call(clone.make, url, self._order.base, login, self._tether)
        except (TreadleError, OSError):
            await threads.call(clone.remove)
            if task.is_cancelled:
                return
            raise
        task.has_clone = True
        task.base_commit = start.commit
        task.base_branch = well_formed(start.branch)
        if may_run_commands(self._service.loaded.settings, task.identity, source):
            task.detected_check = await threads.call(usual_check, clone.folder)
        self._manager.move(task, "working")

    async def _way_to(self, source: Source) -> tuple[str, dict[str, str]]:
        if self._task.identity and source.url == str(source.project):
            await threads.call(check_repository, source.project)
        if not source.github:
            return source.url, {}
        async with OnGitHub(source.github, self._service.env) as github:
            return source.url or github.url, github.login

    def _entry(self) -> Entry:
        task, order = self._task, self._order
        return Entry(
            id=task.id,
            identity=task.identity,
            project=order.repository,
            folder=str(self._manager.folder_of(task)),
            title=order.title,
            mode=order.mode,
            model=order.model,
            until=order.until,
            task=task.id,
        )

    async def _work(self, served: ServedSession) -> None:
        task = self._task
        while not (task.is_cancelled or served.is_working) and self._needs_a_start(served):
            try:
                await (self._run_steps(served) if task.on_workers or self._order.workflow else self._prompt(served))
                break
            except RefusalError as refusal:
                if refusal.code != "too_many":  # the room has been taken while the clone was made
                    raise
            await asyncio.sleep(_POLL_SECONDS)
        if task.is_cancelled:
            served.interrupt()
        await served.ended()
        self._service.hub.check_running()  # or else the run is only suspended
        if task.on_workers and (temporal := self._service.settings.temporal):
            from treadle.frontends.server.tasks.workers import recall

            await recall(task, self._manager.folder_of(task), temporal)

    def _needs_a_start(self, served: ServedSession) -> bool:
        """The hub takes up a prompt, but not a job."""
        past = _skim(served, events.RunStarted, events.Result, events.UserSaid, *get_args(Headway))
        if any(
            isinstance(one, events.UserSaid) or (isinstance(one, events.Result) and not one.suspended) for one in past
        ):
            return False
        if len(past) > MOST_CRASHES and all(isinstance(one, events.RunStarted) for one in past[-MOST_CRASHES - 1 :]):
            served.failure = f"It has got nowhere over {MOST_CRASHES} restarts of the server."
            return False
        return True

    async def _prompt(self, served: ServedSession) -> None:
        await served.start(self._order.prompt)  # as it stands: no slash command, and no @ that attaches a file

    async def _run_steps(self, served: ServedSession) -> None:
        from treadle.workflows.embedded import EmbeddedRun

        task = self._task
        folder = Path(served.entry.folder)
        progress = Progress(self._task.steps)
        with closing(Record.own(folder, task.id)) as record:
            begun = Begun(stored_plan(self._private), self._order.inputs) if self._order.workflow else None
            if task.on_workers:
                from treadle.frontends.server.tasks import workers

                if not (temporal := self._service.settings.temporal):
                    raise TreadleError("The task was meant for the workers, and the setting server.temporal is gone.")
                own = self._manager.own_agent(task, self._service.projects.with_choices(served.entry))
                agent = workers.with_roles(own, task)
                begun = begun or record.past.begun or workers.plan_for_a_prompt(task, agent)
                run: EmbeddedRun = workers.remote_run(task, begun, record, progress, folder, temporal)
            else:
                assert begun
                agent = self._service.agent_for(served.entry)
                run = EmbeddedRun(begun, record, progress)
                # Any user of the project may have written the file, and anybody the code of a pull request.
                run.approves = not (task.identity or pull_number(self._order.base))
            task.steps.update({one.name: StepView(one.name, "pending") for one in begun.plan.steps})
            for place, report in record.past.settled.items():
                progress.settled(place, report)
            async with served.opened() as session:
                await served.start(run.job_in(session, agent, has_outside_text=self._order.has_outside_text))
            if task.is_cancelled:
                session.interrupt()
            await served.ended()

    def _take_result(self, served: ServedSession) -> Stage:
        task = self._task
        last = next(reversed(_skim(served, events.RunStarted, events.Result)), None)
        if not isinstance(last, events.Result) or last.suspended:
            task.reason = "" if task.is_cancelled else well_formed(f"Its run was cut short. {served.failure}".strip())
            return "cancelled" if task.is_cancelled else "failed"
        task.answer = last.text[:_LONGEST_ANSWER]
        task.reason = last.reason
        task.checks = last.checks
        if task.is_cancelled or last.status == "interrupted":
            return "cancelled"
        return "done" if last.status == "done" else "failed"

    async def _commit(self) -> None:
        task, clone = self._task, self._manager.clone_of(self._task)
        message = f"{self._order.title}\n\nTreadle-Task: {task.id}\n"
        commit, remarks = await threads.call(clone.commit, task.base_commit, task.commit, message)
        if commit != task.commit:
            before = await threads.call(clone.tree_of, task.base_commit)
            task.changed_files = await threads.call(store_diffs, clone.git, before, commit, self._private)
        task.commit, task.is_all_saved = commit, True
        self._manager.remark(task, *remarks)
        self._manager.move(task, "delivering")  # before the push, so that a restart pushes the very same commit

    async def _publish_patiently(self, *, is_draft: bool) -> None:
        for pause in (*PAUSES, None):
            try:
                await self._publish(self._manager.source_of(self._task), is_draft=is_draft)
                return
            except TreadleError as error:
                if pause is None or not _may_pass(error):
                    raise TreadleError(f"{error} The diff is stored, and a further prompt tries again.") from None
                await asyncio.sleep(pause)

    async def _publish(self, source: Source, *, is_draft: bool) -> None:
        task, target = self._task, self._task.base_branch
        if number := pull_number(self._order.base):
            if source.github:
                async with OnGitHub(source.github, self._service.env) as github:
                    target = await github.branch_of_pull(number)
            if not (source.github and target):
                self._manager.remark(task, _FROM_A_FORK)
                return
        if task.pushed != task.commit:
            url, login = await self._way_to(source)
            is_a_checkout = url == str(source.project)
            clone = self._manager.clone_of(task)
            await threads.call(clone.push, url, task.commit, login, self._tether, is_a_checkout=is_a_checkout)
            task.pushed = task.commit
            self._manager.move(task, "delivering")
        if source.github and not task.pull_request:
            if not (target and task.base_commit):
                self._manager.remark(task, "No pull request is opened, as the base is no branch with a commit.")
                return
            async with OnGitHub(source.github, self._service.env) as github:
                task.pull_request = await github.open_pull(task, target, is_draft=is_draft)


def _may_pass(error: TreadleError) -> bool:
    if isinstance(error, RefusedError):
        return error.status >= 500
    return isinstance(error, NetworkError) or (isinstance(error, GitError) and "rejected" not in str(error))


def _skim(served: ServedSession, *kinds: type[events.LoggedEvent]) -> list[events.LoggedEvent]:
    return Sessions(Path()).skim(served.entry.id, *kinds, size=-1) if served.log.exists() else []
