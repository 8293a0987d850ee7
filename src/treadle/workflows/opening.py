"""Opens the session that a plan runs in."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from treadle.app.agent import Agent, loaded_of, options_of, with_options
from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.errors import ModelError, NoModelError
from treadle.core.extension import Extension
from treadle.core.messages import Reply, Request
from treadle.core.protocols import Publish
from treadle.core.tool import Tool
from treadle.engine.session import Session
from treadle.workflows.functions import is_same
from treadle.workflows.plan import Delegate, Plan, Prompt, Route, steps_in
from treadle.workflows.preflight import check_names

_CHECK = "check-workflow"  # as a command, it gets the session's context without starting a run


def root_of(agent: Agent) -> Path:
    return options_of(agent).root


def user_of(agent: Agent) -> str:
    identity = options_of(agent).identity
    return identity.user if identity else ""


async def check(plan: Plan, agent: Agent) -> None:
    async with checked_session(plan, agent, needs_keys=False):
        pass


@asynccontextmanager
async def checked_session(
    plan: Plan, agent: Agent, tools: Sequence[Tool[Any]] = (), *, resume: str | None = None, needs_keys: bool = True
) -> AsyncIterator[Session]:
    """With the plan's own functions among its tools. Raises TreadleError if the plan names what it lacks."""

    async def check_plan(_: str, context: Context) -> None:
        await check_names(plan, context, loaded_of(agent), needs_keys=needs_keys)

    handed = [tool for one in options_of(agent).extensions for tool in one.tools]
    extension = Extension()
    extension.commands = [Command(_CHECK, "", check_plan)]
    extension.tools = [tool for tool in tools if not any(is_same(tool, other) for other in handed)]
    agent = with_options(agent, extensions=[*options_of(agent).extensions, extension])
    needs_model = any(isinstance(step.action, Delegate | Prompt | Route) for step in steps_in(plan.steps))
    async with open_session(agent, resume, needs_model=needs_keys and needs_model) as session:
        await session.command(_CHECK)
        yield session


def open_session(agent: Agent, resume: str | None = None, *, needs_model: bool) -> Session:
    try:
        return agent.session(resume)
    except NoModelError as lack:
        if needs_model:
            raise
        return with_options(agent, model=NoModel(str(lack))).session(resume)


class NoModel:
    """Commands and tools need no key. Implements `core.protocols.Model`."""

    name = ""  # so that a resumed session chooses afresh

    def __init__(self, why: str) -> None:
        self._why = why

    async def reply(self, request: Request, publish: Publish) -> Reply:
        raise ModelError(self._why)

    async def close(self) -> None:
        pass
