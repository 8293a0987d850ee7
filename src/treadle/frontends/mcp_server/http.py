"""Serves streamable HTTP, behind the guard and the tokens of `treadle serve`."""

import socket
from collections.abc import Callable, Iterator

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from treadle.app.credentials import given_variables
from treadle.frontends.mcp_server.agents import DEPTH_HEADER, Client, depth_of
from treadle.frontends.mcp_server.service import CLIENT, Service
from treadle.frontends.server.answers import refusal
from treadle.frontends.server.callers import Caller, Doorman
from treadle.frontends.server.guard import Guard
from treadle.frontends.server.hiding import hidden_from_a_team
from treadle.frontends.server.listening import HttpServer, address_of, cautions_about
from treadle.frontends.server.rates import Rates
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.tasks.sources import Sources
from treadle.store.home import project_folder

PATH = "/mcp"


class Server(HttpServer):
    def __init__(self, service: Service, host: str, is_up: Callable[[], None]) -> None:
        agents, limits = service.agents, service.agents.settings.limits
        super().__init__(Guard(self._answer, host, agents.settings.hosts))
        self._service, self._is_up = service, is_up
        # Not the token of `treadle serve`, with which a caller could choose its own mode.
        folder = project_folder(agents.root) / "mcp-server"
        self._doorman = Doorman(agents.settings.jwt, given_variables(agents.loaded), folder)
        sources = Sources(agents.root, agents.projects, agents.loaded.settings, agents.settings)
        agents.hidden = hidden_from_a_team(agents.loaded, agents.projects, sources, self._doorman)
        self._rates, self._megabytes = Rates(limits.requests_per_minute), limits.body_megabytes
        self._manager = StreamableHTTPSessionManager(service.server, max_request_body_size=self._megabytes * 10**6)

    def greeting(self, listener: socket.socket) -> Iterator[str]:
        yield f"Treadle serves MCP at {address_of(listener)}{PATH}"
        if token := self._doorman.token_to_show:
            yield f"Authorization: Bearer {token}"
        yield from cautions_about(listener)

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        await self._service.check()
        async with self._manager.run():
            await super().serve(sockets)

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
        except RefusalError as error:
            return await refusal(error)(scope, receive, send)
        self._service.errands.renew(caller)
        # By `user`, the SDK keeps each session of an older client to the one who has opened it.
        user = AuthenticatedUser(AccessToken(token="", client_id=caller.user, scopes=[]))
        known = {"user": user, CLIENT: Client(caller, depth_of(headers.get(DEPTH_HEADER, "")))}
        return await self._manager.handle_request({**scope, **known}, receive, send)

    async def _admitted(self, path: str, headers: Headers) -> Caller:
        if path.removesuffix("/") != PATH:
            raise RefusalError("not_found", f"This server has only {PATH}.")
        caller = await self._doorman.caller(headers.get("authorization", ""))
        self._rates.take(caller.user)
        self._service.agents.check_open_to(caller)
        if int(headers.get("content-length", 0)) > self._megabytes * 10**6:
            raise RefusalError("too_large", f"The message is over {self._megabytes} MB (server.limits.bodyMegabytes).")
        return caller
