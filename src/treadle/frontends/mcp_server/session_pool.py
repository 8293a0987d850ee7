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


class PooledSession(NamedTuple):
    session: Session
    loaded: Loaded

    def suits(self, loaded: Loaded, identity: Identity | None) -> bool:
        """Other roles get another, since a session never takes back a mode that it has had to leave."""
        own = self.session.identity
        has_same_roles = not (own and identity) or set(own.roles) == set(identity.roles)
        return has_same_roles and self.loaded == loaded and len(self.session.past) <= _MOST_EVENTS


class SessionPool:
    """One is kept for each user. A call that finds it in use gets another, so that none waits behind an approval."""

    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self._idle: dict[str, tuple[PooledSession, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def lent_to(self, client: Client) -> AsyncIterator[PooledSession]:
        agent = without_a_model(self._agents.of(client))
        pooled = self._take(client.user)
        if pooled and not pooled.suits(loaded_of(agent), client.caller.identity):
            self._close_soon(pooled)
            pooled = None
        pooled = pooled or PooledSession(agent.session(), loaded_of(agent))
        try:
            if client.caller.identity:
                pooled.session.renew(client.caller.identity)
            yield pooled
        finally:
            self._keep(client.user, pooled)

    async def free(self, session_id: str) -> None:
        """For a run, whose caller has taken the id from another tool's result."""
        user = next((user for user, (pooled, _) in self._idle.items() if pooled.session.id == session_id), None)
        if user is not None and (pooled := self._take(user)):
            await pooled.session.close()

    async def close(self) -> None:
        for user in list(self._idle):
            self._retire(user)
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _take(self, user: str) -> PooledSession | None:
        if user not in self._idle:
            return None
        pooled, expiry = self._idle.pop(user)
        expiry.cancel()
        return pooled

    def _keep(self, user: str, pooled: PooledSession) -> None:
        """Of two, the one that has seen more."""
        if other := self._take(user):
            lesser, pooled = sorted((pooled, other), key=lambda one: len(one.session.past))
            self._close_soon(lesser)
        self._idle[user] = pooled, asyncio.get_running_loop().call_later(IDLE_MINUTES * 60, self._retire, user)

    def _retire(self, user: str) -> None:
        if pooled := self._take(user):
            self._close_soon(pooled)

    def _close_soon(self, pooled: PooledSession) -> None:
        self._closing.add(task := asyncio.create_task(pooled.session.close()))
        task.add_done_callback(self._closing.discard)
