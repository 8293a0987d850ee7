"""The descendants of one session: who they are, and whose turn it is."""

import asyncio
from collections import defaultdict

from msgspec.structs import replace

from treadle.app.features.subagents import LazyTeam
from treadle.app.teams.child import Subagent
from treadle.app.teams.models import Models
from treadle.app.teams.wiring import Allowance, Order, Workplace
from treadle.core.effects import Invoke
from treadle.core.errors import TreadleError
from treadle.core.events import AgentStarted
from treadle.core.protocols import Shape
from treadle.core.teams import Child, Task, expert_named
from treadle.core.text import one_line
from treadle.engine.context import SessionContext
from treadle.engine.taking_up import child_to_take_up
from treadle.features.subagents import AgentTool
from treadle.policy.decide import has_rule
from treadle.store.sessions import Sessions


class Team:
    def __init__(self, base: LazyTeam, main: SessionContext) -> None:
        self._base, self._main = base, main
        self._models = Models(base.setup)
        self._at_work: dict[str, Subagent] = {}
        self._tasks: dict[str, Task] = {}  # the first of each child, whose terms hold for a follow-up
        # Each depth has places of its own, or parents that wait could keep all of them from their children.
        # Nor may a model's children keep them from a hook's, which they may be waiting for.
        most = base.settings.max_at_once
        self._places = defaultdict[tuple[int, bool], asyncio.Semaphore](lambda: asyncio.Semaphore(most))
        self.begin_run()

    def begin_run(self) -> None:
        self._prompts_allowance = Allowance(self._base.settings.max_total)

    def start(self, task: Task, parent: SessionContext) -> Child:
        if not task.prompt.strip():
            raise TreadleError("The prompt is empty.")
        earlier = self._earlier(task.follows, parent) if task.follows else None
        task = self._follow_up(task, earlier) if earlier else task
        expert = expert_named(task.expert, self._base.experts())
        above = self._at_work.get(parent.agent_id)
        any_provider = bool(expert.model) and self._base.files.may_choose_provider(expert)
        model = self._models.choose(task, expert, parent, any_provider=any_provider)
        shape = _shape_of(task)
        allowance = above.order.allowance if above else self._allowance()
        if task.by_model:
            if has_rule(parent.policy, AgentTool.name, "deny", Invoke(expert.name)):
                raise TreadleError(f"A rule denies the agent {expert.name}.")
            allowance.take()
        cut_short = self._cut_short(parent)
        earlier = cut_short or earlier
        agent_id = earlier.agent_id if earlier else f"a{len(self._main.history.agents) + 1}"
        read_only = task.read_only or expert.read_only or parent.policy.reads_only
        started = AgentStarted(
            agent_id,
            one_line(task.label or expert.name, 80),
            expert.name,
            parent.agent_id,
            parent.grant.call_id,
            f"{self._main.session_id}/{agent_id}",
            model.name,
            read_only,
            (task.isolated or expert.isolated) and not read_only,
        )
        order = Order(
            task=task,
            expert=expert,
            started=self._main.record(started),
            parent=parent,
            model=model,
            shape=shape,
            depth=above.order.depth + 1 if above else 1,
            allowance=allowance,
            takes_up=cut_short is not None,
        )
        place = replace(above.place, inherit=tuple) if above else Workplace(self._base.setup, self._base.safe)
        turns = self._places[order.depth, task.by_model]
        child = self._at_work[agent_id] = Subagent(order, place, self._base, turns, earlier)
        self._tasks.setdefault(agent_id, replace(task, prompt=""))
        child.when_ended(lambda: self._at_work.pop(agent_id))
        return child

    def stop(self, agent_id: str) -> bool:
        if child := self._at_work.get(agent_id):
            child.stop()
        return child is not None

    async def close(self) -> None:
        await self._models.close()

    def _allowance(self) -> Allowance:
        """Each step of a job is as a prompt of its own."""
        return Allowance(self._base.settings.max_total) if self._main.has_job else self._prompts_allowance

    def _cut_short(self, parent: SessionContext) -> AgentStarted | None:
        """The child that the current call had at work before a restart."""
        call_id = parent.grant.call_id
        child = child_to_take_up(parent, call_id) if any(call.id == call_id for call in parent.repeated) else None
        has_log = child and Sessions(self._base.setup.root).path(child.session_id).exists()
        return child if child and has_log and child.agent_id not in self._at_work else None

    def _earlier(self, agent_id: str, parent: SessionContext) -> AgentStarted:
        earlier = self._main.history.agents.get(agent_id)
        if not earlier or earlier.parent_id != parent.agent_id:
            raise TreadleError(f"This agent has started no child {agent_id}.")
        if agent_id in self._at_work:
            raise TreadleError(f"{earlier.name} is still at work. Wait for its answer.")
        return earlier

    def _follow_up(self, task: Task, earlier: AgentStarted) -> Task:
        logged = Task("", earlier.label, earlier.expert, read_only=earlier.read_only, isolated=earlier.isolated)
        first = self._tasks.get(earlier.agent_id, logged)
        label, turns = task.label or first.label, task.max_turns or first.max_turns
        first = replace(first, label=label, max_turns=turns, by_model=task.by_model)
        return replace(first, prompt=task.prompt, output=task.output, follows=task.follows)


def _shape_of(task: Task) -> Shape | None:
    if task.output is None:
        return None
    from treadle.app.shapes import shape_of

    return shape_of(task.output)
