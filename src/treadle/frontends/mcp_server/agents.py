"""The agent that serves each caller: the command line's, held to the caller's roles."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from treadle.app.agent import Agent, loaded_of, with_options
from treadle.app.safety.roles import may_use
from treadle.frontends.mcp_server.nesting import at_depth
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.projects import AgentIn, Projects
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.registry import Entry
from treadle.frontends.server.settings import server_settings


class Client(NamedTuple):
    caller: Caller
    depth: int  # of the served runs that the request comes from within
    connection: str = ""  # the Mcp-Session-Id of an older client over HTTP

    @property
    def user(self) -> str:
        return self.caller.user


class Agents:
    def __init__(self, root: Path, agent_in: AgentIn) -> None:
        self.root, self._agent_in = root, agent_in
        self.loaded = loaded_of(agent_in(cwd=root))
        self.settings = server_settings(self.loaded)
        self.projects = Projects(root, agent_in, self.loaded.settings, self.settings)
        self.hidden: Sequence[Path] = ()  # from a team's users
        names = (name for name, folder in self.projects.folders.items() if folder == root)
        self._project = next(names, "")  # not the folder's own name, which the settings may give to another

    def check_open_to(self, caller: Caller) -> None:
        if caller.identity and not may_use(self.loaded.settings, caller.identity, self._project, self.root):
            project = self._project or self.root
            raise RefusalError("forbidden", f"No role of {caller.user} has {project} among its projects.")

    def of(self, client: Client) -> Agent:
        """The settings are read afresh, so that a new rule holds for the next call.

        Its sessions are relayed and not attended: they have no way out of plan mode, which a caller could take.
        """
        entry = Entry(id="", identity=client.caller.identity, project=self._project, folder=str(self.root))
        agent = self.projects.confined(self._agent_in(cwd=self.root), entry, self.hidden)
        loaded = at_depth(loaded_of(agent), client.depth + 1, self.settings.hosts)
        return with_options(agent, loaded=loaded, relayed=True)
