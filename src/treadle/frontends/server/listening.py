"""Listens, serves an ASGI app until a signal comes, and stops cleanly."""

import asyncio
import resource
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from ipaddress import ip_address
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from treadle.core.errors import TreadleError
from treadle.frontends.signals import on_signals

_OPEN_FILES = 16_384  # each session holds a few, and the usual limit is 256 or 1,024
_LAST_WORDS_SECONDS = 1  # for clients to read the end of their streams


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        listener = socket.create_server(address, family=family, backlog=2_048)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise TreadleError(f"Cannot listen on {host}, port {port}: {cause}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each body would wait 40 ms behind its head
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ip_address(host)
    if address.is_unspecified:
        return f"http://127.0.0.1:{port}"
    return f"http://[{host}]:{port}" if address.version == 6 else f"http://{host}:{port}"


def cautions_about(listener: socket.socket) -> Iterator[str]:
    if not ip_address(host := listener.getsockname()[0]).is_loopback:
        yield f"It listens on {host} with no TLS, so tokens cross the network as they are. Put it behind a proxy."


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        quiet: dict[str, Any] = {"log_config": None, "log_level": "error", "access_log": False, "server_header": False}
        super().__init__(uvicorn.Config(app, http="h11", ws="none", lifespan="off", proxy_headers=False, **quiet))

    async def serve_until_a_signal(self, listener: socket.socket) -> None:
        _allow_more_files()
        on_signals(self.stop)
        await self.serve([listener])

    def stop(self) -> None:
        self.should_exit = True

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Uvicorn's own would raise the signal again, and a clean stop is no failure."""
        return nullcontext()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, self._hang_up)
        await super().shutdown(sockets)

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        self.force_exit = True


def _allow_more_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < _OPEN_FILES:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES), hard))
