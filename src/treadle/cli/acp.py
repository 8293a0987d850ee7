"""`treadle acp`"""

import argparse
import gc
import os

from treadle.cli.agent_flags import add_agent_flags, agent_from, agent_options
from treadle.cli.parser import Parser
from treadle.core.extras import require_extra


def build_parser() -> argparse.ArgumentParser:
    description = "Speak the Agent Client Protocol on stdin and stdout. An editor starts this."
    parser = Parser(prog="treadle acp", description=description)
    parser.add_argument("--login", action="store_true", help="ask in this terminal for a missing key, and exit")
    add_agent_flags(parser)
    return parser


def main(arguments: list[str]) -> int:
    parser = build_parser()
    args = parser.parse_args(arguments)
    if args.login != (os.isatty(0) and os.isatty(1)):
        parser.error("--login needs a terminal" if args.login else "an editor starts this, so name it in its settings")
    if args.login:
        return _login(args)
    require_extra("acp", "Working in an editor's agent panel", "acp")
    gc.disable()  # imports make many objects and no garbage
    import asyncio

    from treadle.frontends.acp.stdio import serve

    gc.freeze()
    gc.enable()
    return asyncio.run(serve(agent_options(args)))


def _login(args: argparse.Namespace) -> int:
    """The terminal app, as far as its first prompt."""
    import asyncio

    from treadle.frontends.terminal.chat import Launch
    from treadle.frontends.terminal.head_start import HeadStart
    from treadle.frontends.terminal.running import run_terminal, screen_after

    launch = Launch(lambda model: agent_from(args, model=model or args.model), prompt="/exit", trust=args.trust)
    with HeadStart() as head_start:
        return asyncio.run(run_terminal(launch, screen_after(head_start)))
