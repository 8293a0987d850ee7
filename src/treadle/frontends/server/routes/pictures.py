"""The pictures that were sent to a session, or that its tools have brought."""

import re
from contextlib import suppress
from pathlib import Path

from starlette.responses import Response

from treadle.core import threads
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.routing import Routes
from treadle.frontends.server.served import ServedSession

routes = Routes()

_MEDIA = "application/octet-stream"  # so that no browser takes one for a page


@routes.add("GET /api/sessions/{session}/pictures/{name}", media=_MEDIA)
async def read_picture(session: ServedSession, name: str) -> Response:
    """A picture in an event of the session or of a subagent. The name is the last part of its `blob`."""
    is_a_pictures = re.fullmatch(r"[0-9a-f]{32}\.(png|jpeg|gif|webp)", name)
    if not (is_a_pictures and (data := await threads.call(_read, session.log.with_suffix(""), name))):
        raise RefusalError("not_found", "This session has no such picture.")
    return Response(data, media_type=_MEDIA)


def _read(blobs: Path, name: str) -> bytes:
    for path in (blobs / name, *blobs.glob(f"a*/{name}")):
        with suppress(OSError):
            return path.read_bytes()
    return b""
