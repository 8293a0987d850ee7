"""The agent that serves each caller: the command line's, held to the caller's roles."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.app.agent import Agent
from treadle.app.mcp_sources import Entry as ServerEntry
from treadle.app.roles import may_use
from treadle.app.settings import Loaded
from treadle.core.text import well_formed
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.projects import AgentIn, Projects
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.register import Entry
from treadle.frontends.server.settings import server_settings

DEPTH_VARIABLE, DEPTH_HEADER = "TREADLE_MCP_DEPTH", "Treadle-Mcp-Depth"


class Client(NamedTuple):
    """`depth` counts the served runs that the request comes from within."""

    caller: Caller
    depth: int

    @property
    def user(self) -> str:
        return self.caller.user


def depth_of(header: str = "") -> int:
    marks = (header.strip(), os.environ.get(DEPTH_VARIABLE, "").strip())
    return max(int(mark[:4]) if mark.isdecimal() else 0 for mark in marks)


class Agents:
    def __init__(self, root: Path, agent_in: AgentIn) -> None:
        self.root, self._agent_in = root, agent_in
        self.loaded = agent_in(cwd=root).loaded
        self.settings = server_settings(self.loaded.settings.server)
        self.projects = Projects(root, agent_in, self.loaded.settings, self.settings)
        self.hidden: Sequence[Path] = ()  # from a team's users
        names = (name for name, folder in self.projects.folders.items() if folder == root)
        self._project = next(names, well_formed(root.name) or "root")

    def check_open_to(self, caller: Caller) -> None:
        if caller.identity and not may_use(self.loaded.settings, caller.identity, self._project, self.root):
            raise RefusalError("forbidden", f"No role of {caller.user} has {self._project} among its projects.")

    def of(self, client: Client) -> Agent:
        """The settings are read afresh, so that a new rule holds for the next call.

        Its sessions are relayed and not attended: they have no way out of plan mode, which a caller could take.
        """
        entry = Entry(id="", identity=client.caller.identity, project=self._project, folder=str(self.root))
        agent = self.projects.confined(self._agent_in(cwd=self.root), entry, self.hidden)
        return agent._with(loaded=_marked(agent.loaded, str(client.depth + 1)), relayed=True)


def _marked(loaded: Loaded, depth: str) -> Loaded:
    """Whatever the session starts or calls can tell that it is inside a served run. It may be Treadle again."""

    def with_header(entry: ServerEntry) -> ServerEntry:
        is_remote = isinstance(entry.values, dict) and "url" in entry.values
        if is_remote and isinstance(headers := entry.values.get("headers") or {}, dict):
            return entry._replace(values=entry.values | {"headers": headers | {DEPTH_HEADER: depth}})
        return entry

    settings = replace(loaded.settings, env={**loaded.settings.env, DEPTH_VARIABLE: depth})
    return replace(loaded, settings=settings, servers={name: with_header(one) for name, one in loaded.servers.items()})
