"""`treadle replay`"""

import argparse
import sys
from functools import partial
from itertools import takewhile

from treadle.cli.agent_flags import add_agent_flags, agent_from, positive
from treadle.cli.parser import Parser
from treadle.cli.stderr import warn
from treadle.cli.trace import step, stored_for
from treadle.store.sessions import LATEST

_TO_PLAY = ("id", "output_format", "verbose", "speed", "at", "settings")


def build_parser() -> argparse.ArgumentParser:
    description = "Play a session back with no model and no effects. With --at and --model, fork it at that step."
    parser = Parser(prog="treadle replay", description=description)
    add = parser.add_argument
    add("id", nargs="?", default=LATEST, metavar="ID", help="a session, or ID/a1 for a subagent (default: the latest)")
    add("--output-format", choices=("text", "json", "stream-json"), default="text")
    add("--verbose", action="store_true", help="show the steps with any format, and a fork's in a pipe")
    add("--speed", type=positive(float), metavar="N", help="keep its pace: 1 is real time, and 10 is ten times as fast")
    add("--at", type=step, metavar="STEP", help="stop before this step's request; with --model, go on from there")
    add("--until", metavar="COMMAND", help="a fork keeps working until this passes")
    add = parser.add_argument_group("a fork's files").add_mutually_exclusive_group().add_argument
    add("--dir", metavar="DIR", help="where to copy them, as they were at that step (default: a temporary folder)")
    add("--in-place", action="store_true", help="make no copy: work on the project's own files, as they are now")
    add_agent_flags(parser)
    return parser


def main(arguments: list[str]) -> int:
    parser = build_parser()
    args = parser.parse_args(arguments)
    if args.model and not args.at:
        parser.error("--model forks the session, and needs --at STEP; `treadle trace` numbers the steps")
    given = [name for name, value in vars(args).items() if value != parser.get_default(name) and name not in _TO_PLAY]
    if given and not args.model:
        parser.error(f"--{given[0].replace('_', '-')} is for a fork, which needs --at STEP and --model MODEL")
    return _fork(args) if args.model else _play(args)


def _fork(args: argparse.Namespace) -> int:
    import asyncio

    from treadle.app.tracing.forking import fork_at
    from treadle.frontends.trace.forks import run_fork

    stored = stored_for(args)
    warn(*stored.faults)
    agent_in = partial(agent_from, args, until=args.until)
    fork = fork_at(stored, args.at[1], agent_in, in_place=args.in_place, folder=args.dir)
    exact = args.system_prompt is None and args.append_system_prompt is None
    return asyncio.run(run_fork(fork, args.output_format, exact=exact, verbose=args.verbose))


def _play(args: argparse.Namespace) -> int:
    from treadle.app.tracing.sent import check_step
    from treadle.frontends.trace.replaying import play

    stored = stored_for(args)
    moments = stored.moments
    warn(*stored.faults)
    if args.at:
        check_step(stored, args.at[1])
        moments = list(takewhile(lambda moment: moment.agent or moment.step < args.at[1], moments))
    steps = args.output_format == "text" or args.verbose or sys.stderr.isatty()
    play(moments, stored.id, args.output_format, speed=args.speed, steps=steps)
    return 0
