"""The server's state, and the caller's."""

from collections import Counter
from typing import Literal, get_args

from msgspec import Struct
from starlette.responses import Response

from treadle.core.effects import Mode
from treadle.core.version import __version__
from treadle.frontends.server import metrics
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.routing import Routes
from treadle.frontends.server.served import State
from treadle.frontends.server.service import Service

routes = Routes()


class Health(Struct, frozen=True):
    status: Literal["ok"]


class Me(Struct, frozen=True):
    """`user` is empty for the server's own token, which can also choose models beyond `models`."""

    user: str
    roles: list[str]
    expires: float | None
    projects: list[str]
    modes: list[Mode]
    models: list[str]
    version: str


@routes.add("GET /health", access="open")
async def health() -> Health:
    """Whether the server takes work. It answers 503 while it stops."""
    return Health("ok")


@routes.add("GET /metrics", access="operator", media="text/plain")
async def read_metrics(service: Service) -> Response:
    """Counts for Prometheus. It takes the server's own token, and no user's."""
    sessions = service.hub.all_sessions
    states = Counter[str](dict.fromkeys(get_args(State), 0))
    states.update(one.state for one in sessions)
    opened = sum(one.session is not None for one in sessions)
    streams = service.streams.total()
    return Response(service.metrics.text(states, opened=opened, streams=streams), media_type=metrics.MEDIA)


@routes.add("GET /api/me")
async def read_me(service: Service, caller: Caller) -> Me:
    """Who you are, and what you can choose from"""
    identity, projects = caller.identity, service.projects
    roles, expires = (list(identity.roles), identity.expires) if identity else ([], None)
    choices = list(projects.of(caller)), list(projects.modes_of(caller)), list(service.settings.models)
    return Me(caller.user, roles, expires, *choices, __version__)


@routes.add("POST /api/me/renew")
async def renew(service: Service, caller: Caller) -> None:
    """Give this token's claims and expiry to all of your sessions that are at work, and your queued tasks

    Any request that changes a session does the same for that one.
    """
    service.renew(caller)
