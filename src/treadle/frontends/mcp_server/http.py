"""Serves streamable HTTP, behind the guard and the tokens of `treadle serve`."""

import asyncio
import socket
from collections.abc import Callable, Iterator

from mcp.server.streamable_http_manager import DEFAULT_MAX_SESSIONS, StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from treadle.app.settings.credentials import given_variables
from treadle.frontends.mcp_server.agents import Client
from treadle.frontends.mcp_server.nesting import DEPTH_HEADER, depth_of
from treadle.frontends.mcp_server.service import CLIENT, Service
from treadle.frontends.server.callers import Authenticator, Caller
from treadle.frontends.server.dispatch import body_of
from treadle.frontends.server.guard import Guard
from treadle.frontends.server.hidden_paths import hidden_from_a_team
from treadle.frontends.server.listening import HttpServer, address_of, cautions_about
from treadle.frontends.server.rate_limiter import RateLimiter
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.responses import refusal
from treadle.frontends.server.tasks.sources import Sources
from treadle.store.home import project_folder

PATH = "/mcp"


class _Manager:
    """Holds the connections of one user's older clients, so that nobody can enter another's, or use up their room."""

    def __init__(self, service: Service, megabytes: int, most_clients: int) -> None:
        self._sdks = StreamableHTTPSessionManager(
            service.server, max_request_body_size=megabytes * 10**6, max_sessions=most_clients
        )
        self._is_up, self._is_over = asyncio.Event(), asyncio.Event()
        self._running = asyncio.create_task(self._run())

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._is_up.wait()
        await self._sdks.handle_request(scope, receive, send)

    async def close(self) -> None:
        self._is_over.set()
        await self._running

    async def _run(self) -> None:
        """The SDK's task group must begin and end in one task."""
        async with self._sdks.run():
            self._is_up.set()
            await self._is_over.wait()


class Server(HttpServer):
    def __init__(self, service: Service, host: str, is_up: Callable[[], None]) -> None:
        agents, limits = service.agents, service.agents.settings.limits
        super().__init__(Guard(self._answer, host, agents.settings.hosts))
        self._service, self._is_up = service, is_up
        # Not the token of `treadle serve`, with which a caller could choose its own mode.
        folder = project_folder(agents.root) / "mcp-server"
        self._doorman = Authenticator(agents.settings.jwt, given_variables(agents.loaded), folder)
        sources = Sources(agents.root, agents.projects, agents.loaded.settings, agents.settings)
        agents.hidden = hidden_from_a_team(agents.loaded, agents.projects, sources, self._doorman)
        self._rate_limiter = RateLimiter(limits.requests_per_minute)
        self._megabytes = limits.body_megabytes
        self._most_clients = limits.streams_per_user if self._doorman.serves_a_team else DEFAULT_MAX_SESSIONS
        self._managers: dict[str, _Manager] = {}  # by user

    def greeting(self, listener: socket.socket) -> Iterator[str]:
        yield f"Treadle serves MCP at {address_of(listener)}{PATH}"
        if token := self._doorman.token_to_show:
            yield f"Authorization: Bearer {token}"
        yield from cautions_about(listener)

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        await self._service.check()
        try:
            await super().serve(sockets)
        finally:
            await asyncio.gather(*(manager.close() for manager in self._managers.values()))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._is_up()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._service.close()
        await super().shutdown(sockets)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            caller = await self._admitted(scope["path"], headers)
            body = await body_of(Request(scope, receive), self._megabytes)
        except RefusalError as error:
            return await refusal(error)(scope, receive, send)
        client = Client(caller, depth_of(headers.get(DEPTH_HEADER, "")), headers.get("mcp-session-id", ""))
        self._service.operations.renew(client)
        if caller.user not in self._managers:
            self._managers[caller.user] = _Manager(self._service, self._megabytes, self._most_clients)
        return await self._managers[caller.user].handle({**scope, CLIENT: client}, _replaying(body, receive), send)

    async def _admitted(self, path: str, headers: Headers) -> Caller:
        if path.removesuffix("/") != PATH:
            raise RefusalError("not_found", f"This server has only {PATH}.")
        caller = await self._doorman.caller(headers.get("authorization", ""))
        self._rate_limiter.take(caller.user)
        self._service.agents.check_open_to(caller)
        return caller


def _replaying(body: bytes, receive: Receive) -> Receive:
    """For the SDK, which would wait for a body without end."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
