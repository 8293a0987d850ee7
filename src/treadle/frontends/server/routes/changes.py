"""What a session has done to the files, and taking it back."""

import os
from typing import Annotated

from msgspec import Meta, Struct

from treadle.core import threads
from treadle.core.display import Diff
from treadle.core.events import Rewound
from treadle.engine.timeline import RewindPoint
from treadle.frontends.server.change_reasons import Reason, reasons_by_file
from treadle.frontends.server.routing import Body, Routes
from treadle.frontends.server.served import ServedSession

routes = Routes()

_MOST_COMPARED = 200


class ChangedFile(Struct, frozen=True):
    """The diff is since the file was last accepted, or if it is `accepted` as it stands, since the start.

    There is none for a binary or a very large file, or after the first 200. `what` is such as "new" or "deleted".
    """

    path: str
    what: str
    diff: Diff | None
    accepted: bool
    reasons: list[Reason]


class Picking(Struct, frozen=True):
    matching: Annotated[str, Meta(description="Only the files whose path holds this")] = ""


class Acceptance(Body, frozen=True):
    path: str


class Reversion(Body, frozen=True):
    """A file that somebody else has changed since is listed in `conflicts`, and left unless you `overwrite` it."""

    path: str
    overwrite: bool | None = None


class Rewinding(Body, frozen=True):
    """Back to just before prompt number `to`, by default the latest."""

    to: Annotated[int, Meta(ge=1)] | None = None
    files: bool = True
    conversation: bool = True
    overwrite: bool | None = None
    dry_run: bool = False


class Redoing(Body, frozen=True):
    overwrite: bool | None = None


@routes.add("GET /api/sessions/{session}/changes")
async def list_changes(session: ServedSession, query: Picking) -> list[ChangedFile]:
    """Each changed file, with its diff and the reasons for it"""
    async with session.opened() as opened:
        waiting = await opened.changes(most_compared=_MOST_COMPARED, matching=query.matching)
        whole = await opened.changes(1, most_compared=_MOST_COMPARED, matching=query.matching)
    reasons = await threads.call(reasons_by_file, session.entry.id)
    paths, top = {one.path for one in waiting}, os.path.join(session.entry.folder, "")
    changes = [*waiting, *(one for one in whole if one.path not in paths)]
    return [
        ChangedFile(one.path.removeprefix(top), one.what, one.diff, one.path not in paths, reasons.get(one.path, []))
        for one in sorted(changes, key=lambda one: one.path)
    ]


@routes.add("POST /api/sessions/{session}/changes/accept")
async def accept(session: ServedSession, body: Acceptance) -> None:
    """Keep a file's changes so far. A later revert goes back only to here."""
    async with session.opened() as opened:
        opened.accept(os.path.join(session.entry.folder, body.path))


@routes.add("POST /api/sessions/{session}/changes/revert")
async def revert(session: ServedSession, body: Reversion) -> Rewound:
    """Put one file back as it was last accepted, or else as it was at first"""
    async with session.alone("a revert") as opened:
        return await opened.revert(os.path.join(session.entry.folder, body.path), overwrite=body.overwrite)


@routes.add("GET /api/sessions/{session}/prompts")
async def list_prompts(session: ServedSession) -> list[RewindPoint]:
    """The prompts that the session can go back to, or be forked at"""
    async with session.opened() as opened:
        return opened.rewind_points()


@routes.add("POST /api/sessions/{session}/rewind")
async def rewind(session: ServedSession, body: Rewinding) -> Rewound:
    """Take back the files, the conversation or both. If a run is under way, the answer is 409."""
    async with session.alone("a rewind") as opened:
        return await opened.rewind(
            body.to, files=body.files, conversation=body.conversation, overwrite=body.overwrite, dry_run=body.dry_run
        )


@routes.add("POST /api/sessions/{session}/redo")
async def redo(session: ServedSession, body: Redoing) -> Rewound:
    """Take back the latest rewind or revert"""
    async with session.alone("a redo") as opened:
        return await opened.redo(overwrite=body.overwrite)
