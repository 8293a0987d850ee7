"""Skills as prompts."""

from collections.abc import Mapping
from functools import partial

import mcp_types as types

from treadle.app.mcp.offered_tools import without_a_model
from treadle.core.commands import Job, PromptCommand
from treadle.core.errors import TreadleError
from treadle.core.text import one_line, suggestion
from treadle.engine.inside import Inside
from treadle.engine.session import Session
from treadle.frontends.mcp_server.agents import Agents, Client
from treadle.frontends.mcp_server.operations import Operation

_ALL = "arguments"  # the one argument of a skill that names none
_QUOTES = (('"', '"'), ("'", "'"), ("“", "”"))


class Prompts:
    """Each request has a session of its own, so that one skill's `cd` is not the next one's."""

    def __init__(self, agents: Agents) -> None:
        self._agents = agents

    async def listed_for(self, client: Client) -> list[types.Prompt]:
        async with self._session(client) as session:
            return [_listed(command) for command in _prompts_of(session)]

    async def get(self, name: str, arguments: Mapping[str, str], operation: Operation) -> types.GetPromptResult:
        async with self._session(operation.client) as session:
            if not isinstance(command := Inside(session).command_named(name), PromptCommand):
                name = one_line(name)
                known = [one.name for one in _prompts_of(session)]
                raise TreadleError(f"There is no prompt {name}.{suggestion(name, known)}")
            job = Job(f"/{command.name} for an MCP client", partial(command.text_for, _typed(arguments, command)))
            result = await operation.follow(session, session.stream(job))
        if result.status != "done":
            raise TreadleError(" ".join([result.reason, *map(str, operation.denials.listed)]))
        text = "\n\n".join([result.text, *(f"[{denial}]" for denial in operation.denials.listed)])
        message = types.PromptMessage(role="user", content=types.TextContent(text=text))
        return types.GetPromptResult(description=command.summary, messages=[message])

    def _session(self, client: Client) -> Session:
        return without_a_model(self._agents.of(client)).session()


def _prompts_of(session: Session) -> list[PromptCommand]:
    return [command for command in session.commands.values() if isinstance(command, PromptCommand)]


def _listed(command: PromptCommand) -> types.Prompt:
    named = [types.PromptArgument(name=name, required=False) for name in command.parameters]
    whole = types.PromptArgument(name=_ALL, description=command.usage or "What to use it on", required=False)
    return types.Prompt(name=command.name, description=command.summary, arguments=named or [whole])


def _typed(arguments: Mapping[str, str], command: PromptCommand) -> str:
    """As a person would type them after the command's name."""
    known = command.parameters or (_ALL,)
    if unknown := next((one_line(name) for name in arguments if name not in known), None):
        raise TreadleError(f"The prompt {command.name} has no argument {unknown}. It takes: {', '.join(known)}.")
    if not command.parameters:
        return arguments.get(_ALL, "").strip()
    values = [arguments.get(name, "") for name in known]
    while values and not values[-1]:
        values.pop()
    return " ".join(map(_as_one_word, values))


def _as_one_word(value: str) -> str:
    if value.split() == [value] and not value.startswith(tuple(opening for opening, _ in _QUOTES)):
        return value
    for opening, closing in _QUOTES:
        if closing not in value:
            return f"{opening}{value}{closing}"
    raise TreadleError(f"The argument {one_line(value, 40)} has every kind of quotation mark, so it cannot be passed.")
