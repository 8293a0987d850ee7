"""`treadle serve`"""

import argparse
import sys

from treadle.cli.agent_flags import add_agent_flags, agent_from
from treadle.cli.parser import Parser


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="treadle serve",
        description="Serve sessions as an HTTP API and a web app. The setting `server` holds users and limits.",
    )
    parser.add_argument("--host", default="127.0.0.1", metavar="HOST", help="to listen on (default 127.0.0.1)")
    parser.add_argument("--port", type=port, default=8722, metavar="N", help="0 for any that is free (default 8722)")
    add_agent_flags(parser)
    return parser


def main(arguments: list[str]) -> int:
    args = build_parser().parse_args(arguments)

    import asyncio
    from functools import partial
    from pathlib import Path

    from treadle.core.text import harmless
    from treadle.frontends.server.listening import listen
    from treadle.frontends.server.logs import log_to_stderr
    from treadle.frontends.server.running import Server, greeting
    from treadle.frontends.server.service import Service

    def greet() -> None:
        address, *remarks = map(harmless, greeting(service, listener))
        print(address, flush=True)
        sys.stderr.writelines(f"treadle: {remark}\n" for remark in remarks)

    log_to_stderr()
    service = Service(Path.cwd().resolve(), partial(agent_from, args))
    with listen(args.host, args.port) as listener:
        asyncio.run(Server(service, args.host, greet).serve_until_a_signal(listener))
    return 0


def port(text: str) -> int:
    if not 0 <= (number := int(text)) <= 65_535:
        raise ValueError(text)
    return number
