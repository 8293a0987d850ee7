"""`treadle worker`"""

import argparse
import os
import sys

from treadle.cli.agent_flags import add_agent_flags, agent_from, positive
from treadle.cli.parser import Parser


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="treadle worker",
        description="Take the steps of workflows from Temporal. No step gets more than its mode, rules and caps.",
    )
    add = parser.add_argument
    add("--temporal", default=os.environ.get("TEMPORAL_ADDRESS"), metavar="ADDRESS", help="such as localhost:7233")
    add("--queue", default="treadle", metavar="NAME", help="the task queue (default treadle)")
    add("--remote", metavar="NAME|URL", help="the git remote that carries the code; in a clone, treadle or origin")
    add("--at-once", type=positive(int), default=4, metavar="N", help="steps (default 4)")
    add("--grace", type=positive(float), default=30, metavar="SECONDS", help="to finish after a signal (default 30)")
    add_agent_flags(parser)
    return parser


def main(arguments: list[str]) -> int:
    parser = build_parser()
    args = parser.parse_args(arguments)
    if not args.temporal:
        parser.error("give --temporal ADDRESS, or set TEMPORAL_ADDRESS")

    from treadle.core.extras import require_extra

    require_extra("temporal", "A worker", "temporalio")

    import asyncio

    from treadle.core.text import harmless
    from treadle.workflows.temporal.worker import WorkerOptions, work

    def say(text: str) -> None:
        print(harmless(text), file=sys.stderr, flush=True)

    options = WorkerOptions(args.temporal, args.queue, args.remote, args.at_once, args.grace)
    asyncio.run(work(options, lambda folder: agent_from(args, cwd=folder), say))
    return 0
