"""What /mcp and `treadle mcp` show and do."""

import asyncio
from collections.abc import Iterable, Mapping

from treadle.core.context import Context
from treadle.core.display import Diffs, Display, Summary, Table
from treadle.core.errors import TreadleError
from treadle.core.text import count, one_line
from treadle.features.mcp import NO_SERVERS
from treadle.features.mcp.server import Server
from treadle.features.mcp.tools import redefinition, server_named, whole_diff

UNCHANGED = "Nothing has changed."

_SECONDS_FOR_A_GLANCE = 5
_VERBS = ("reconnect", "login", "logout", "approve")
_STATES = {"pending": "starting", "needs-auth": "needs a login"}


async def manage(servers: Mapping[str, Server], arguments: str, context: Context) -> Display:
    if not arguments:
        await settle(servers.values(), _SECONDS_FOR_A_GLANCE)
        return _redacted(overview(servers.values()), context) if servers else Summary(NO_SERVERS)
    verb, _, name = arguments.partition(" ")
    if verb in _VERBS and not name and verb not in servers:
        raise TreadleError(f"Name the server, like /mcp {verb} {next(iter(servers), 'NAME')}.")
    if verb not in _VERBS or not name:
        verb, name = "", arguments
    server = server_named(name.strip(), servers)
    if context.identity and verb not in ("", "reconnect"):
        raise TreadleError(f"That would hold for other users too. The operator can run `treadle mcp {verb}`.")
    match verb:
        case "reconnect":
            await server.restart()
        case "login":
            await server.log_in(lambda address: context.warn(f"Log in at {address}"))
        case "logout":
            await server.log_out()
        case "approve":
            await server.settle()
            if server.state == "connected":
                return changes if (changes := approve(server)).files else Summary(UNCHANGED)
        case _:
            await settle([server], _SECONDS_FOR_A_GLANCE)
            return _redacted(details(server), context)
    return _redacted(overview([server]), context)


async def settle(servers: Iterable[Server], seconds: float | None = None) -> None:
    """Wait for those that are starting. One that has failed is left as it is, so that its cause can be read."""
    waits = [asyncio.create_task(server.settle()) for server in servers if server.is_starting]
    try:
        if waits:
            await asyncio.wait(waits, timeout=seconds)
    finally:
        for wait in waits:
            wait.cancel()


def approve(server: Server) -> Diffs:
    changes, instructions = [redefinition(server, tool) for tool in server.redefined], server.offer.instructions
    if server.has_new_instructions:
        changes.append(whole_diff("instructions", f"{server.approved_instructions}\n", f"{instructions}\n"))
    server.approve(server.redefined, instructions)
    return Diffs(tuple(changes))


def overview(servers: Iterable[Server]) -> Table:
    return Table(tuple((server.name, _state(server), _cause(server) or _offer(server)) for server in servers))


def details(server: Server) -> Table:
    config, offer, tr = server.config, server.offer, server.services.translate
    rows = [
        (server.name, _state(server)),
        (tr("cause"), _cause(server)),
        (tr("cut to"), ", ".join(tr(count(kept, noun)) for noun, kept in server.overlong.items())),
        (tr("set in"), server.source),
        (config.type, config.target),
        (tr("changed"), ", ".join(tool.name for tool in server.redefined)),
        (tr("changed"), tr("its instructions") if server.has_new_instructions else ""),
        *((tr("tool"), f"{name}  {one_line(tool.description, 80)}") for name, tool in server.tools.items()),
        *((tr("prompt"), f"/{name}  {one_line(prompt.description, 80)}") for name, prompt in server.prompts.items()),
        *((tr("resource"), f"@{server.name}:{one.uri}") for one in offer.resources[:50]),
        *((tr("log"), line) for line in server.log if line not in server.fault),
    ]
    return Table(tuple(row for row in rows if row[1]))


def _state(server: Server) -> str:
    return server.services.translate(_STATES.get(server.state, server.state))


def _cause(server: Server) -> str:
    return "\n".join(map(server.services.translate, server.fault.split("\n")))


def _offer(server: Server) -> str:
    offer = server.offer
    amounts = {"tool": offer.tools, "prompt": offer.prompts, "resource": offer.resources}
    amounts["changed tool"] = tuple(server.redefined)
    parts = [count(len(items), noun) for noun, items in amounts.items() if items]
    if server.overlong:
        parts.append("more left out")
    if server.has_new_instructions:
        parts.append("changed instructions")
    return ", ".join(map(server.services.translate, parts))


def _redacted(table: Table, context: Context) -> Table:
    return Table(tuple(tuple(map(context.redact, row)) for row in table.rows))
