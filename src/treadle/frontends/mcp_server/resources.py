"""Sessions as resources: those of this project that are the caller's own."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import mcp_types as types

from treadle.core.errors import TreadleError
from treadle.core.text import one_line
from treadle.frontends.transcript import transcript
from treadle.store.records import Record
from treadle.store.sessions import Sessions

PAGE = 50
LONGEST = 2_000_000  # characters of a transcript

_START, _MARKDOWN = "treadle://sessions/", "text/markdown"

TEMPLATE = types.ResourceTemplate(
    name="session",
    title="A session of Treadle",
    uri_template=_START + "{session_id}",
    description="The conversation, with each call and the start of its result",
    mime_type=_MARKDOWN,
)


def uri_of(session_id: str) -> str:
    return _START + session_id


class Resources:
    """It reads the disk, so use it from a thread."""

    def __init__(self, root: Path, user: str) -> None:
        self._everybodys, self._own = Sessions(root), Sessions(root, user)

    def page(self, cursor: str | None) -> types.ListResourcesResult:
        """The latest first. A cursor is a place in time, so a session that starts meanwhile shifts nothing."""
        places = self._places()
        if cursor is not None:
            if not (last := re.fullmatch(r"([0-9]{1,20})-([\w-]+)", cursor)):
                raise TreadleError("That cursor is not from this server. Leave it out to start again.")
            places = [place for place in places if place < (int(last[1]), last[2])]
        own = list(islice((place for place in places if self._own.is_own(place[1])), PAGE + 1))
        following = "{}-{}".format(*own[PAGE - 1]) if own[PAGE:] else None
        return types.ListResourcesResult(resources=[self._listed(one) for _, one in own[:PAGE]], next_cursor=following)

    def read(self, uri: str) -> types.ReadResourceResult:
        if not (uri.startswith(_START) and self._own.is_own(session_id := uri.removeprefix(_START))):
            raise TreadleError(f"There is no resource {one_line(uri)}. A session of yours is {TEMPLATE.uri_template}.")
        events = (entry.event for entry in self._own.read(session_id) if isinstance(entry, Record))
        text = "\n\n".join(transcript(events, whole=False))
        if len(text) > LONGEST:
            text = f"[The start is left out. `treadle sessions show {session_id}` has it.]\n\n{text[-LONGEST:]}"
        return types.ReadResourceResult(contents=[types.TextResourceContents(uri=uri, mime_type=_MARKDOWN, text=text)])

    def _places(self) -> list[tuple[int, str]]:
        places = []
        for session_id in self._everybodys.ids():
            with suppress(FileNotFoundError):
                places.append((self._own.path(session_id).stat().st_mtime_ns, session_id))
        return sorted(places, reverse=True)

    def _listed(self, session_id: str) -> types.Resource:
        listed = self._own.describe(session_id)
        updated = datetime.fromtimestamp(listed.updated, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
        return types.Resource(
            name=session_id,
            title=listed.title or None,
            uri=uri_of(session_id),
            mime_type=_MARKDOWN,
            annotations=types.Annotations(last_modified=updated),
        )
