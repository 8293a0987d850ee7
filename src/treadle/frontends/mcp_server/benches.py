"""Sessions with no model, kept open between a client's calls: the index stays warm, and a dry run still counts."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from treadle.app.agent import loaded_of
from treadle.app.mcp.offered_tools import without_a_model
from treadle.app.settings import Loaded
from treadle.core.identity import Identity
from treadle.engine.session import Session
from treadle.frontends.mcp_server.agents import Agents, Client

IDLE_MINUTES = 30

_MOST_EVENTS = 5_000  # which a session holds in memory


class Bench(NamedTuple):
    session: Session
    loaded: Loaded

    def suits(self, loaded: Loaded, identity: Identity | None) -> bool:
        """Other roles get another, since a session never takes back a mode that it has had to leave."""
        own = self.session.identity
        has_same_roles = not (own and identity) or set(own.roles) == set(identity.roles)
        return has_same_roles and self.loaded == loaded and len(self.session.past) <= _MOST_EVENTS


class Benches:
    """One is kept for each user. A call that finds it in use gets another, so that none waits behind an approval."""

    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self._idle: dict[str, tuple[Bench, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def lent_to(self, client: Client) -> AsyncIterator[Bench]:
        agent = without_a_model(self._agents.of(client))
        bench = self._take(client.user)
        if bench and not bench.suits(loaded_of(agent), client.caller.identity):
            self._close_soon(bench)
            bench = None
        bench = bench or Bench(agent.session(), loaded_of(agent))
        try:
            if client.caller.identity:
                bench.session.renew(client.caller.identity)
            yield bench
        finally:
            self._keep(client.user, bench)

    async def free(self, session_id: str) -> None:
        """For a run, whose caller has taken the id from another tool's result."""
        user = next((user for user, (bench, _) in self._idle.items() if bench.session.id == session_id), None)
        if user is not None and (bench := self._take(user)):
            await bench.session.close()

    async def close(self) -> None:
        for user in list(self._idle):
            self._retire(user)
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _take(self, user: str) -> Bench | None:
        if user not in self._idle:
            return None
        bench, expiry = self._idle.pop(user)
        expiry.cancel()
        return bench

    def _keep(self, user: str, bench: Bench) -> None:
        """Of two, the one that has seen more."""
        if other := self._take(user):
            lesser, bench = sorted((bench, other), key=lambda one: len(one.session.past))
            self._close_soon(lesser)
        self._idle[user] = bench, asyncio.get_running_loop().call_later(IDLE_MINUTES * 60, self._retire, user)

    def _retire(self, user: str) -> None:
        if bench := self._take(user):
            self._close_soon(bench)

    def _close_soon(self, bench: Bench) -> None:
        self._closing.add(task := asyncio.create_task(bench.session.close()))
        task.add_done_callback(self._closing.discard)
