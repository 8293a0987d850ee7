"""What the control protocol needs of a session that only an extension can see or do."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from treadle.app.features.subagents import LazyTeam
from treadle.app.settings.stored_rules import change_rules, settings_file
from treadle.app.setup import Companion, Setup
from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.events import Always, RuleAdded
from treadle.core.extension import Extension
from treadle.core.messages import Json, ToolCall
from treadle.core.protocols import Host
from treadle.core.teams import Expert
from treadle.policy.rules import ACTIONS, Action

if TYPE_CHECKING:
    from treadle.features.mcp.extension import Mcp
    from treadle.features.mcp.server import Server

_SOURCE = "the program's answers"


class Backstage(Companion):
    """It serves a program's latest session, and hands the program's rules on to the next."""

    def __init__(self) -> None:
        self._rules: dict[Action, list[str]] = {action: [] for action in ACTIONS}

    def join(self, setup: Setup, context: Context, builtins: Sequence[Extension]) -> None:
        self._setup, self._context = setup, context
        self._team = next(one for one in builtins if isinstance(one, LazyTeam))
        self._mcp = _mcp_among(builtins) if setup.loaded.servers else None
        self._hosts: dict[str, Host] = {}  # by the agent, since one in a worktree has paths of its own
        self._enforce(self._rules)

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        self._hosts[context.session_id.partition("/")[2]] = context.host
        return call

    @property
    def experts(self) -> Mapping[str, Expert]:
        return self._context.experts

    @property
    def servers(self) -> "Mapping[str, Server]":
        return self._mcp.servers if self._mcp else {}

    @property
    def standing_prompts(self) -> list[int]:
        """The numbers of those that no rewind has taken back."""
        return self._setup.journal.history.runs

    def status_of(self, server: "Server") -> Json:
        status: Json = {"name": server.name, "status": server.state}
        if server.state == "connected":
            tools = [{"name": one.name, "description": one.description} for one in server.offer.tools]
            return status | {"tools": tools} | ({"serverInfo": server.about} if server.about else {})
        return status if server.is_starting else status | {"error": self._context.redact(server.report())}

    def name_of(self, call: ToolCall) -> str:
        """Without the hash that a request may need, so that a program can compare it."""
        return self._mcp.names_of(call.name)[0] if self._mcp else call.name

    def as_claudes(self, call: ToolCall, agent_id: str) -> list[tuple[str, Json]]:
        """Names and inputs as hooks are shown them: with real paths, and a patch as one Edit or Write for each file."""
        from treadle.app.features.hooks import equivalents
        from treadle.features.hooks.payloads import about_call

        host = self._hosts.get(agent_id, self._context.host)
        return [(self.name_of(one), about_call(one, host)["tool_input"]) for one in equivalents(call) or [call]]

    def add_rules(self, action: Action, rules: Sequence[str], scope: Always) -> None:
        try:
            if scope is not Always.SESSION:
                change_rules(settings_file(self._setup.root, scope), action, add=rules)
        except (TreadleError, OSError) as error:
            self.warn(f"The rule holds only for this session, as it could not be stored: {error}")
            scope = Always.SESSION
        for rule in rules if action == "allow" else ():
            self._setup.journal.record(RuleAdded(rule, scope))
        self._rules[action] += rules
        self._enforce({action: rules})

    def stop_subagent(self, agent_id: str) -> None:
        if not self._team.stop(agent_id):
            raise TreadleError(f"No subagent {agent_id} is at work.")

    async def has_sandbox(self) -> bool:
        return await self._context.prepare_sandbox() == "on"

    def warn(self, text: str) -> None:
        self._context.warn(text)

    def _enforce(self, rules: Mapping[Action, Sequence[str]]) -> None:
        allow, ask, deny = rules.get("allow", ()), rules.get("ask", ()), rules.get("deny", ())
        self._context.add_rules(_SOURCE, allow=allow, ask=ask, deny=deny, lasting=True)


def _mcp_among(builtins: Sequence[Extension]) -> "Mcp | None":
    from treadle.features.mcp.extension import Mcp

    return next((one for one in builtins if isinstance(one, Mcp)), None)
