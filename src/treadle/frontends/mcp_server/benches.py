"""Sessions with no model, kept open between a client's calls: the index stays warm, and a dry run still counts."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import Struct

from treadle.app.offering import without_a_model
from treadle.app.settings import Loaded
from treadle.engine.session import Session
from treadle.frontends.mcp_server.agents import Agents, Client

IDLE_MINUTES = 30

_MOST_EVENTS = 5_000  # which a session holds in memory


class Bench(Struct):
    session: Session
    loaded: Loaded
    expiry: asyncio.TimerHandle | None = None


class Benches:
    """One for each user. A call that finds it in use gets another, so that none waits behind an approval."""

    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self._own: dict[str, Bench] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def lent_to(self, client: Client) -> AsyncIterator[Bench]:
        agent, user = without_a_model(self._agents.of(client)), client.user
        if (idle := self._own.get(user)) and idle.expiry:
            if idle.loaded != agent.loaded or len(idle.session.past) > _MOST_EVENTS:
                self._retire(user)
            elif client.caller.identity:
                idle.session.renew(client.caller.identity)
        if (bench := self._own.get(user)) and bench.expiry:
            bench.expiry.cancel()
            bench.expiry = None
        else:
            self._own.setdefault(user, bench := Bench(agent.session(), agent.loaded))
        try:
            yield bench
        finally:
            if self._own.get(user) is bench:
                bench.expiry = asyncio.get_running_loop().call_later(IDLE_MINUTES * 60, self._retire, user)
            else:
                self._close_soon(bench)

    async def close(self) -> None:
        for user in list(self._own):
            self._retire(user)
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _retire(self, user: str) -> None:
        self._close_soon(self._own.pop(user))

    def _close_soon(self, bench: Bench) -> None:
        if bench.expiry:
            bench.expiry.cancel()
        self._closing.add(task := asyncio.create_task(bench.session.close()))
        task.add_done_callback(self._closing.discard)
