"""Starting, listing and driving sessions."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from treadle.core.commands import Work
from treadle.core.display import Display
from treadle.core.effects import Mode
from treadle.core.events import Always, ApprovalRequested
from treadle.core.text import mentions_in, one_line
from treadle.frontends.headless.commands import command_in
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.routing import Body, Routes
from treadle.frontends.server.served import ServedSession, SessionView
from treadle.frontends.server.service import Service

routes = Routes()

Name = Annotated[str, Meta(max_length=200)]
Pictures = Annotated[list[bytes], Meta(max_length=20, description="Each in base64")]
Number = Annotated[int, Meta(ge=1)]


class Listing(Struct, frozen=True):
    archived: bool = False
    matching: Annotated[str, Meta(description="Only those whose title or project holds this, in any case")] = ""
    limit: Annotated[int, Meta(ge=1, le=1_000)] = 100
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0


class SessionList(Struct, frozen=True):
    sessions: list[SessionView]
    total: int


class NewSession(Body, frozen=True):
    """What is left out comes from the server's settings. With a `prompt`, the work starts at once."""

    prompt: str = ""
    pictures: Pictures = []  # noqa: RUF012
    project: Name = ""
    title: Name = ""
    mode: Mode | None = None
    model: Name = ""


class SessionChange(Body, frozen=True):
    title: Name | None = None
    mode: Mode | None = None
    model: Name | None = None
    archived: bool | None = None


class Words(Body, frozen=True):
    """An @ before a file's name attaches the file."""

    text: str
    pictures: Pictures = []  # noqa: RUF012


class Prompted(Struct, frozen=True):
    """`shown` is what a slash command has to show."""

    session: SessionView
    shown: Display | None


class Approval(Body, frozen=True):
    """`always` keeps the request's rules. `comment` tells the model why it is refused."""

    id: str
    approve: bool
    always: Literal["session", "project", "everywhere"] | None = None
    comment: str = ""


class QuestionAnswer(Body, frozen=True):
    """The text need not be one of the options."""

    id: str
    text: str


class NewFork(Body, frozen=True):
    """With `before`, the copy has the conversation only up to that prompt. The two share the project's files."""

    before: Number | None = None


@routes.add("GET /api/sessions")
async def list_sessions(service: Service, caller: Caller, query: Listing) -> SessionList:
    """Your sessions, the latest first"""
    found = [one for one in service.hub.of(caller) if one.entry.archived == query.archived]
    if wanted := query.matching.casefold():
        found = [one for one in found if wanted in f"{one.entry.title}\n{one.entry.project}".casefold()]
    return SessionList([one.view() for one in found[query.offset :][: query.limit]], len(found))


@routes.add("POST /api/sessions", status=201)
async def create_session(service: Service, caller: Caller, body: NewSession) -> SessionView:
    """Start a session"""
    service.projects.check_choices(caller, body.mode, body.model)
    if body.prompt:
        service.hub.check_room(caller.user)
    entry = service.hub.new_entry(caller, body.project)
    entry.title = one_line(body.title)
    entry.mode = body.mode
    entry.model = body.model
    session = await service.hub.create(entry)
    if body.prompt:
        try:
            await prompt(caller, session, Words(body.prompt, body.pictures))
        except Exception:
            await service.hub.discard_if_unused(session)
            raise
    return session.view()


@routes.add("GET /api/sessions/{session}")
async def read_session(session: ServedSession) -> SessionView:
    """A session's state, with what it waits for"""
    return session.view()


@routes.add("PATCH /api/sessions/{session}")
async def change_session(service: Service, caller: Caller, session: ServedSession, body: SessionChange) -> SessionView:
    """Rename or archive a session, or change its mode or model"""
    service.projects.check_choices(caller, body.mode, body.model)
    entry = session.entry
    if body.archived:
        session.check_idle()
    if body.model:
        async with session.alone("a change of model") as opened:
            await opened.set_model(body.model)
            entry.model = body.model
    if body.mode:
        async with session.opened() as opened:
            opened.set_mode(body.mode)
            entry.mode = body.mode
    title = entry.title if body.title is None else one_line(body.title)
    session.change(title=title, archived=entry.archived if body.archived is None else body.archived)
    return session.view()


@routes.add("POST /api/sessions/{session}/prompt", status=202)
async def prompt(caller: Caller, session: ServedSession, body: Words) -> Prompted:
    """Start work on a prompt or a slash command

    The answer comes once the prompt is stored. The work goes on with no client.
    """
    session.renew(caller.identity, gives_orders=not session.is_working)
    async with session.opened() as opened:
        outcome: Work | Display | None = body.text
        if command := command_in(body.text, opened):
            outcome = await session.command(*command)
        if not isinstance(outcome, Work):
            return Prompted(session.view(), outcome)
        await session.start(outcome, pictures=body.pictures, mentions=mentions_in(body.text))
    return Prompted(session.view(), None)


@routes.add("POST /api/sessions/{session}/steer", status=202)
async def steer(caller: Caller, session: ServedSession, body: Words) -> SessionView:
    """Add a message to the run that is under way. If none is, the answer is 409."""
    if not (session.session and session.session.can_steer):
        raise RefusalError("conflict", "No run of this session can be steered now. Send a prompt once it is idle.")
    session.renew(caller.identity, gives_orders=True)
    session.session.steer(body.text, pictures=body.pictures, mentions=mentions_in(body.text))
    return session.view()


@routes.add("POST /api/sessions/{session}/interrupt")
async def interrupt(session: ServedSession) -> SessionView:
    """End the run now, keeping the work so far"""
    session.interrupt()
    await session.ended()
    return session.view()


@routes.add("POST /api/sessions/{session}/approve")
async def approve(session: ServedSession, body: Approval) -> SessionView:
    """Approve or refuse the call that waits. If that is not the one with this id, the answer is 409."""
    _check_asked(session, body.id, is_approval=True)
    yes = Always(body.always) if body.always else True
    session.answer(body.id, yes if body.approve else body.comment.strip() or False)
    return session.view()


@routes.add("POST /api/sessions/{session}/answer")
async def answer(session: ServedSession, body: QuestionAnswer) -> SessionView:
    """Answer the question that waits"""
    _check_asked(session, body.id, is_approval=False)
    session.answer(body.id, body.text)
    return session.view()


@routes.add("POST /api/sessions/{session}/fork", status=201)
async def fork(service: Service, caller: Caller, session: ServedSession, body: NewFork) -> SessionView:
    """Copy the conversation into a new session"""
    if body.before:
        async with session.opened() as opened:
            if body.before > (prompts := len(opened.rewind_points())):
                raise RefusalError("bad_request", f"There is no prompt {body.before}. This session has {prompts}.")
    copy = await service.hub.fork(session, caller)
    if body.before:
        async with copy.opened() as opened:
            await opened.rewind(body.before, files=False)
    return copy.view()


def _check_asked(session: ServedSession, request_id: str, *, is_approval: bool) -> None:
    asked = session.asked
    if not asked or asked.id != request_id or isinstance(asked, ApprovalRequested) != is_approval:
        kind = "approval" if is_approval else "question"
        raise RefusalError("conflict", f"This session waits for no such {kind}. It may have been answered already.")
