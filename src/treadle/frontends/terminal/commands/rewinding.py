"""/rewind"""

from functools import partial

from treadle.app.language import tr
from treadle.core.errors import TreadleError
from treadle.core.text import count, one_line, some
from treadle.engine.inside import Inside
from treadle.engine.timeline import RewindPoint
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.text import Rows, paragraph
from treadle.frontends.terminal.screen import Choice, Question

_WAYS = {  # whether each takes back the files, and the conversation
    "The files and the conversation": (True, True),
    "Only the conversation": (False, True),
    "Only the files": (True, False),
}


async def rewind(chat: Chat, arguments: str) -> None:
    points = chat.session.rewind_points()[::-1]
    if not points:
        raise TreadleError("There is no conversation yet.")
    choices = [_choice(points[: place + 1], chat.view.root) for place in range(len(points))]
    choices += [Choice(tr("Take back the last rewind"))] if Inside(chat.session).can_redo else []
    reply = await chat.screen.ask(Question(tr("Go back to before which prompt?"), choices, searchable=True))
    if reply == len(points):
        await _redo(chat)
    elif isinstance(reply, int):
        await _go_back(chat, points[reply])


async def _go_back(chat: Chat, point: RewindPoint) -> None:
    way = await chat.screen.ask(Question(tr("Take back what?"), [Choice(tr(way)) for way in _WAYS]))
    if not isinstance(way, int):
        return
    files, conversation = list(_WAYS.values())[way]
    carry_out = partial(chat.session.rewind, point.number, files=files, conversation=conversation)
    if (overwrite := await _overwrites(chat, (await carry_out(dry_run=True)).conflicts)) is None:
        return
    rewound = await carry_out(overwrite=overwrite.__contains__)
    await chat.feed.drawn()
    if rewound.conversation and not point.is_call:
        chat.screen.offer(point.prompt)


async def _redo(chat: Chat) -> None:
    conflicts = (await chat.session.redo()).conflicts
    if conflicts and (overwrite := await _overwrites(chat, conflicts)) is not None:
        await chat.session.redo(overwrite=overwrite.__contains__)


async def _overwrites(chat: Chat, conflicts: tuple[str, ...]) -> set[str] | None:
    """The files in which the user gives up their own changes. None calls the whole thing off."""
    if not conflicts:
        return set()
    names = some([path.removeprefix(f"{chat.view.root}/") for path in conflicts], 10)
    choices = [Choice(tr("Keep my changes")), Choice(tr("Overwrite them"))]
    reply = await chat.screen.ask(Question(tr(f"These may hold work of yours: {names}."), choices))
    return None if reply is None else set(conflicts if reply == 1 else ())


def _choice(since: list[RewindPoint], root: str) -> Choice:
    point = since[-1]
    files = tr(count(len(point.files), "file")) if point.files else ""
    note = tr("undone") if point.undone else files

    def preview(width: int) -> Rows:
        paths = dict.fromkeys(path for one in since if not one.undone for path in one.files)
        names = some([path.removeprefix(f"{root}/") for path in paths], 12)
        changed = tr(f"Changed since then: {names}." if paths else "No file has changed since then.")
        return [*paragraph(point.prompt[:1_000], width, "bold", "❯ ")[:4], *paragraph(changed, width)]

    return Choice(f"{point.number}. {one_line(point.prompt)}", note, preview, " ".join(point.files[:50]))
