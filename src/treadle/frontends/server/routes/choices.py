"""What a message can be written with: the mode and the model, the slash commands, and the names after an @."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct

from treadle.core import threads
from treadle.core.effects import Mode
from treadle.core.text import well_formed
from treadle.engine.inside import Inside
from treadle.engine.session import Session
from treadle.frontends.mentions import best_matches
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.routing import Routes
from treadle.frontends.server.service import Service

routes = Routes()

_MOST_MENTIONS = 30
_MOST_JUDGED = 2_000  # names, against the rules


class Where(Struct, frozen=True):
    session: Annotated[str, Meta(description="One of yours. Without it, the answer is for a new session")] = ""
    project: Annotated[str, Meta(description="For a new session; by default, your first")] = ""
    mention: Annotated[str, Meta(max_length=500, description="What is typed after an @")] | None = None


class CommandView(Struct, frozen=True):
    name: str
    summary: str
    usage: str


class Choices(Struct, frozen=True):
    """`mentions` are the 30 that best fit the `mention`, if there is one, of those that no rule hides."""

    mode: Mode
    model: str
    commands: list[CommandView]
    mentions: list[str]


@routes.add("GET /api/choices")
async def read_choices(service: Service, caller: Caller, query: Where) -> Choices:
    """A session's mode and model, its slash commands, and the files that an @ can name"""
    async with _opened(service, caller, query) as (session, folder):
        commands = [CommandView(one.name, one.summary, one.usage) for one in session.commands.values()]
        mentions: list[str] = []
        if query.mention is not None:
            mentions = await threads.call(_fitting, query.mention, await Inside(session).mentionable(), session, folder)
        return Choices(session.overview.mode, session.overview.model, commands, mentions)


@asynccontextmanager
async def _opened(service: Service, caller: Caller, where: Where) -> AsyncIterator[tuple[Session, str]]:
    if where.session:
        served = service.hub.find(caller, where.session)
        if where.mention is not None:  # today's files are for today's roles, which the next prompt would bring too
            if not served.entry.task:
                service.projects.choose(caller, served.entry.project)
            served.renew(caller.identity)
        async with served.opened() as session:
            yield session, served.entry.folder
    else:
        entry = service.hub.new_entry(caller, where.project)
        async with await service.hub.open(entry) as session:  # nothing happens in it, so it leaves no log
            yield session, entry.folder


def _fitting(typed: str, names: list[str], session: Session, folder: str) -> list[str]:
    ranked = best_matches(typed.casefold(), [(name, name.casefold()) for name in names], _MOST_JUDGED)
    shown = (
        name for name in ranked if well_formed(name) == name and Inside(session).may_read(os.path.join(folder, name))
    )
    return list(islice(shown, _MOST_MENTIONS))
