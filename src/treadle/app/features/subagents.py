"""Offers subagents to a session. What runs them is in `app/teams/`, and loads with the first child."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from treadle.app.features.experts import Experts
from treadle.app.safety import Safety
from treadle.app.setup import Options, Setup
from treadle.core.effects import Invoke
from treadle.core.events import AgentStarted, LoggedEvent, RunStarted
from treadle.core.extension import Extension
from treadle.core.teams import Child, Expert, Task
from treadle.engine.context import SessionContext
from treadle.features.subagents import AgentTool, Roster, Subagents
from treadle.policy.decide import has_rule, hides_tool

if TYPE_CHECKING:
    from treadle.app.teams.team import Team


class LazyTeam(Extension):
    """Implements `engine.children.Team`."""

    def __init__(self, options: Options, setup: Setup, safe: Safety) -> None:
        self.options, self.setup, self.safe = options, setup, safe
        self.files = Experts(setup)
        self.settings = setup.loaded.settings.agents
        self.is_allowed = self.settings.max_depth > 0 and not hides_tool(setup.policy, AgentTool.name)
        self._team: Team | None = None

    def subagents(self, agent_id: str = "", depth: int = 0) -> list[Extension]:
        """The feature, for an agent that the cap on depth lets have children."""
        children = partial(self._children_of, agent_id)
        roster = Roster(children, self._is_denied, self.files.faults)
        return [Subagents(roster)] if depth < self.settings.max_depth else []

    def experts(self) -> Mapping[str, Expert]:
        return self.files.by_name()

    def start(self, task: Task, parent: SessionContext) -> Child:
        from treadle.app.teams.team import Team

        self._team = self._team or Team(self, parent.main)
        return self._team.start(task, parent)

    def stop(self, agent_id: str) -> bool:
        """False if no such subagent is at work."""
        return self._team is not None and self._team.stop(agent_id)

    def on_event(self, event: LoggedEvent) -> None:
        if self._team and isinstance(event, RunStarted):
            self._team.begin_run()

    async def close(self) -> None:
        if self._team:
            await self._team.close()

    def _children_of(self, agent_id: str) -> list[AgentStarted]:
        return [one for one in self.setup.journal.history.agents.values() if one.parent_id == agent_id]

    def _is_denied(self, expert: str) -> bool:
        return has_rule(self.setup.policy_now(), AgentTool.name, "deny", Invoke(expert))
