"""Starts and stops the service with its HTTP server."""

import asyncio
import socket
from collections.abc import Callable, Iterator

from treadle.frontends.server.dispatch import router
from treadle.frontends.server.guard import Guard
from treadle.frontends.server.listening import HttpServer, address_of, cautions_about
from treadle.frontends.server.routes import ROUTES
from treadle.frontends.server.service import Service


def greeting(service: Service, listener: socket.socket) -> Iterator[str]:
    """The first line ends with the address."""
    token = service.authenticator.token_to_show
    yield f"Treadle is at {address_of(listener)}/" + (f"#token={token}" if token else "")
    yield from cautions_about(listener)
    yield from service.loaded.warnings


class Server(HttpServer):
    def __init__(self, service: Service, host: str, is_up: Callable[[], None]) -> None:
        super().__init__(Guard(router(service, ROUTES), host, service.settings.hosts))
        self._service = service
        self._is_up = is_up
        self._hurry = asyncio.Event()

    def stop(self) -> None:
        """A second signal stops the server without waiting for the calls at work."""
        if self.should_exit:
            self._hurry.set()
        super().stop()
        self._service.hub.start_nothing_more()  # at once, since a service manager signals the children too

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._service.start()
        await super().startup(sockets)
        self._is_up()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._service.stop(self._hurry)
        await super().shutdown(sockets)
