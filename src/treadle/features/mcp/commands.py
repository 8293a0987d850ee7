"""/mcp, and a command for each of a server's prompts."""

import re
from collections.abc import Mapping
from functools import partial

from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.display import Display
from treadle.core.errors import TreadleError
from treadle.core.text import suggestion
from treadle.features.mcp import SUMMARY
from treadle.features.mcp.offers import Prompt
from treadle.features.mcp.server import Server


def mcp_command(servers: Mapping[str, Server]) -> Command:
    async def run(arguments: str, context: Context) -> Display:
        from treadle.features.mcp.managing import manage

        return await manage(servers, arguments, context)

    return Command("mcp", SUMMARY, run, "[reconnect|login|logout|approve] [NAME]")


def prompt_command(server: Server, name: str) -> Command:
    prompt = server.prompts.get(name, Prompt(name, "", {}))
    usage = " ".join(one if is_required else f"[{one}]" for one, is_required in prompt.arguments.items())
    return Command(name, prompt.description, partial(_expand, server, name), usage, sends=True)


async def _expand(server: Server, name: str, typed: str, context: Context) -> str:
    from treadle.features.mcp.results import prompt_of

    await server.settle()
    if not (prompt := server.prompts.get(name)):
        unknown = f"There is no command /{name}.{suggestion(name, server.prompts)}"
        raise TreadleError(unknown if server.state == "connected" else server.report())
    arguments = arguments_in(typed, list(prompt.arguments))
    for missing in (one for one, is_required in prompt.arguments.items() if is_required and one not in arguments):
        if (answer := await context.ask(f"/{name}: {missing}")) is None:
            raise TreadleError(f"/{name} needs a value for {missing}.")
        arguments[missing] = answer
    result = await server.request(context, lambda connection, _: connection.get_prompt(prompt.name, arguments))
    return prompt_of(result) if prompt.arguments or not typed else f"{prompt_of(result)}\n\n{typed}"


def arguments_in(typed: str, names: list[str]) -> dict[str, str]:
    """Words go to the arguments in order, or by `name=value`. The last takes all that is left."""
    named, loose = {}, []
    for match in re.finditer(r"""(?:([\w-]+)=)?(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""", typed):
        value = next(group for group in match.groups()[1:] if group is not None)
        if match[1] in names:
            named[match[1]] = value
        else:
            loose.append(match[0] if match[1] else value)
    left = [name for name in names if name not in named]
    if left and len(loose) > len(left):
        loose[len(left) - 1 :] = [" ".join(loose[len(left) - 1 :])]
    return named | dict(zip(left, loose, strict=False))
