"""`treadle mcp serve`"""

import argparse
import sys

from treadle.cli.agent_flags import add_agent_flags, agent_from
from treadle.cli.serve import port

_HOST, _PORT = "127.0.0.1", 8723


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Serve this project to MCP clients: runs, code search, memory, SQL, skills and sessions."
    parser.add_argument("--http", action="store_true", help="streamable HTTP with a token, in place of stdio")
    parser.add_argument("--host", metavar="HOST", help=f"to listen on (default {_HOST})")
    parser.add_argument("--port", type=port, metavar="N", help=f"0 for any that is free (default {_PORT})")
    add_agent_flags(parser)


def serve(args: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    if not args.http and (args.host, args.port) != (None, None):
        parser.error("--host and --port need --http")
    if not args.http and sys.stdin is None:
        parser.error("stdin is closed, so no client can be heard; for HTTP, pass --http")

    from treadle.core.extras import require_extra

    require_extra("mcp", "`treadle mcp serve`", "mcp")

    import asyncio
    from functools import partial
    from pathlib import Path

    from treadle.core.text import harmless
    from treadle.frontends.mcp_server.service import Service
    from treadle.frontends.server.logs import log_to_stderr

    log_to_stderr()
    service = Service(Path.cwd().resolve(), partial(agent_from, args))
    sys.stderr.writelines(f"treadle: {harmless(warning)}\n" for warning in service.agents.loaded.warnings)
    if not args.http:
        from treadle.frontends.mcp_server.stdio import serve_on_stdio

        if sys.stdin.isatty():
            print("treadle: Waiting for an MCP client's messages on stdin. Ctrl+C stops.", file=sys.stderr)
        asyncio.run(serve_on_stdio(service))
        return 0

    from treadle.frontends.mcp_server.http import Server
    from treadle.frontends.server.listening import listen

    host = args.host or _HOST
    server = Server(service, host, lambda: print(*server.greeting(listener), sep="\n", flush=True))
    with listen(host, _PORT if args.port is None else args.port) as listener:
        asyncio.run(server.serve_until_a_signal(listener))
    return 0
