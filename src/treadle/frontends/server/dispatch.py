"""The way of each request to its handler: token, rate, owner, body."""

import asyncio
import codecs
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import msgspec
from starlette import routing
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from treadle.core.errors import TreadleError, describe
from treadle.core.text import one_line
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.responses import as_json, refusal
from treadle.frontends.server.routing import Route
from treadle.frontends.server.service import Service

_BODY_SECONDS = 120


def router(service: Service, routes: Iterable[Route]) -> ASGIApp:
    by_path = defaultdict[str, dict[str, Route]](dict)
    for route in routes:
        by_path[route.path][route.method] = route
    paths = [routing.Route(path, _Endpoint(service, methods)) for path, methods in by_path.items()]
    return routing.Router(paths, redirect_slashes=False, default=_Endpoint(service, {}))


class _Endpoint:
    def __init__(self, service: Service, methods: Mapping[str, Route]) -> None:
        self._service, self._methods = service, methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        is_head = request.method == "HEAD" and getattr(self._methods.get("GET"), "item", True) is None
        route = self._methods.get("GET" if is_head else request.method)
        try:
            response = await (self._answer(route, request) if route else self._turn_away(request))
        except RefusalError as error:
            response = refusal(error)
        except TreadleError as error:
            response = refusal(RefusalError("forbidden" if error.fault == "forbidden" else "bad_request", str(error)))
        except Exception as error:
            logging.getLogger("treadle").error("%s failed: %s", route and route.path, describe(error))
            cause = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else "Its log says why."
            response = refusal(RefusalError("fault", f"The server has failed at this. {cause}"))
        self._service.metrics.count_request(route, response.status_code)
        await response(scope, receive, send)

    async def _turn_away(self, request: Request) -> Response:
        if self._methods:
            allowed = ", ".join(self._methods)
            raise RefusalError("wrong_method", f"This route takes {allowed}.", {"Allow": allowed})
        if request.scope["path"].startswith("/api"):
            await self._service.authenticator.caller(request.headers.get("authorization", ""))
        raise RefusalError("not_found", "There is no such route. /openapi.json lists them.")

    async def _answer(self, route: Route, request: Request) -> Response:
        service, hints = self._service, route.hints
        caller = await self._admit(route, request)
        given: dict[str, Any] = {"service": service, "caller": caller, "request": request, **request.path_params}
        if "session" in given:
            given["session"] = service.hub.find(caller, given["session"])
        if "query" in hints:
            read = partial(msgspec.convert, dict(request.query_params), hints["query"], strict=False)
            given["query"] = _checked("query", read)
        if "body" in hints:
            data = given["body"] = await body_of(request, service.settings.limits.body_megabytes)
            if hints["body"] is not bytes:
                text = data.removeprefix(codecs.BOM_UTF8) or b"{}"
                given["body"] = _checked("body", partial(msgspec.json.decode, text, type=hints["body"]))
        if "session" in given and route.method != "GET":
            given["session"].renew(caller.identity)
        value = await route.handler(**{name: given[name] for name in hints if name != "return"})
        if isinstance(value, Response):
            return value
        return Response(status_code=204) if value is None else as_json(value, route.status)

    async def _admit(self, route: Route, request: Request) -> Caller:
        service = self._service
        authorization = request.headers.get("authorization", "")
        service.hub.check_running()
        if route.access == "open":
            if route.method != "GET":
                service.rate_limiter.take(f"address {request.client and request.client.host}")
            return Caller()
        is_operator = route.access == "operator"
        caller = (
            service.authenticator.operator(authorization)
            if is_operator
            else await service.authenticator.caller(authorization)
        )
        service.rate_limiter.take(f"user {caller.user}")
        return caller


def _checked(part: str, read: partial[Any]) -> Any:
    try:
        return read()
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise RefusalError("bad_request", f"The {part} is wrong: {one_line(str(error), 300)}.") from None


async def body_of(request: Request, megabytes: int) -> bytes:
    too_large = RefusalError("too_large", f"The body is over {megabytes} MB (server.limits.bodyMegabytes).")
    body, most = bytearray(), megabytes * 10**6
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise RefusalError("too_slow", f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
    return bytes(body)
