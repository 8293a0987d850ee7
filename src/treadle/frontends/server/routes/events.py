"""A session's events, as server-sent events."""

import asyncio
import math
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from treadle.core import threads
from treadle.core.events import Event
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.following import Follower
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.routing import Routes
from treadle.frontends.server.served import ServedSession, SessionView
from treadle.frontends.server.service import Service
from treadle.store.sessions import Sessions

routes = Routes()

_MEDIA = "text/event-stream"


class Following(Struct, frozen=True):
    after: Annotated[int, Meta(ge=0, description="The id of the last event that you have")] = 0
    follow: Annotated[bool, Meta(description="If false, the stream ends with the events so far")] = True
    agent: Annotated[
        str, Meta(pattern="^(a[0-9]{1,9})?$(?!\\n)", description="A subagent's id, for its own events")
    ] = ""


class Frame(Struct, frozen=True):
    """A live event, such as a TextDelta, has no time and no id. A field that has its default is left out."""

    event: Event
    time: str = ""


@routes.add("GET /api/sessions/{session}/events", media=_MEDIA, item=(Frame, SessionView))
async def follow(
    service: Service, caller: Caller, request: Request, session: ServedSession, query: Following
) -> Response:
    """The session's events, from the first and then as they come

    To miss none over a reconnect, send the last id as `Last-Event-ID` or `after`. The reply that is being written then
    starts again, as one TextDelta. An event named `state` holds the session, as the route for one gives it. It comes
    once the stream has caught up, and at each change. The stream ends when your token expires.
    """
    if (last := request.headers.get("last-event-id", "")) and not re.fullmatch(r"[0-9]{1,18}", last):
        raise RefusalError("bad_request", "Last-Event-ID must be the number of an event.")
    if service.streams[caller.user] >= (most := service.settings.limits.streams_per_user):
        raise RefusalError("too_many", f"You have {most} streams open (server.limits.streamsPerUser).")
    log = await threads.call(_log_of, session.entry.id, query.agent) if query.agent else session.log
    follower = Follower(log, query.agent, int(last) if last else query.after, session.view)

    async def frames() -> AsyncGenerator[bytes, None]:
        service.streams[caller.user] += 1
        session.audience.admit(follower)
        if not query.follow:
            follower.end()
        try:
            async for chunk in follower.frames(until=(caller.identity and caller.identity.expires) or math.inf):
                yield chunk
        finally:
            service.streams[caller.user] -= 1
            session.audience.followers.discard(follower)

    return _EventStream(frames())


def _log_of(session_id: str, agent_id: str) -> Path:
    sessions = Sessions(Path())
    return sessions.path(sessions.agent_logs(session_id).get(agent_id, f"{session_id}/{agent_id}"))


class _EventStream(Response):
    """Unlike Starlette's own, it closes its source at once when the client leaves."""

    def __init__(self, frames: AsyncGenerator[bytes, None]) -> None:
        super().__init__()
        self._frames = frames

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = StreamingResponse(self._frames, headers={"X-Accel-Buffering": "no"}, media_type=_MEDIA)
        async with aclosing(self._frames):
            sending = asyncio.create_task(response.stream_response(send))
            leaving = asyncio.create_task(response.listen_for_disconnect(receive))
            try:
                await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
            finally:
                sending.cancel()
                leaving.cancel()
                await asyncio.gather(sending, leaving, return_exceptions=True)
