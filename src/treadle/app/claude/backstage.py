"""What the control protocol needs of a session, and the library's API does not offer."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from treadle.app.delegating import LazyTeam
from treadle.core.errors import TreadleError
from treadle.core.events import Always
from treadle.core.messages import Json, ToolCall
from treadle.core.teams import Expert
from treadle.engine.session import Session
from treadle.policy.rules import Action

if TYPE_CHECKING:
    from treadle.features.mcp.server import Server


class Backstage:
    def __init__(self, session: Session) -> None:
        self._context = session._context

    @property
    def experts(self) -> Mapping[str, Expert]:
        return self._context.experts

    @property
    def servers(self) -> "Mapping[str, Server]":
        if not (suppliers := self._context.parts.suppliers):
            return {}
        from treadle.features.mcp.extension import Mcp

        return next((one.servers for one in suppliers if isinstance(one, Mcp)), {})

    @property
    def standing_prompts(self) -> list[int]:
        """The numbers of those that no rewind has taken back."""
        return self._context.history.runs

    def status_of(self, server: "Server") -> Json:
        status: Json = {"name": server.name, "status": server.state}
        if server.state == "connected":
            tools = [{"name": one.name, "description": one.description} for one in server.offer.tools]
            return status | {"tools": tools} | ({"serverInfo": server.about} if server.about else {})
        return status if server.is_starting else status | {"error": self._context.redact(server.report())}

    def as_claudes(self, call: ToolCall) -> list[Json]:
        """A call as hooks are shown it: with real paths, and a patch as one Edit or Write for each file."""
        from treadle.app.hooking import equivalents
        from treadle.features.hooks.payloads import about_call

        return [about_call(one, self._context.host) for one in equivalents(call) or [call]]

    def add_rules(self, action: Action, rules: Sequence[str], scope: Always) -> None:
        self._context.gate.permission.remember(action, rules, scope)

    def stop_subagent(self, agent_id: str) -> None:
        team = self._context.parts.team
        if not (isinstance(team, LazyTeam) and team.stop(agent_id)):
            raise TreadleError(f"No subagent {agent_id} is at work.")

    async def has_sandbox(self) -> bool:
        return await self._context.prepare_sandbox() == "on"

    def warn(self, text: str) -> None:
        self._context.warn(text)
