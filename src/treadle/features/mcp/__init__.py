"""The MCP client. Start at `extension.py`, which joins a session, and `server.py`, which keeps one server connected.

`client/` speaks the protocol, and is imported when a server starts. Only `oauth.py` needs the SDK.
"""

from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.extension import Extension

NO_SERVERS = "There are no MCP servers. `treadle mcp add` adds one."
SUMMARY = "Show the MCP servers, or manage one"


async def _say_so(arguments: str, context: Context) -> str:
    return NO_SERVERS


class NoServers(Extension):
    commands = (Command("mcp", SUMMARY, _say_so),)

    def names_of(self, tool: str) -> list[str]:
        return [tool]
