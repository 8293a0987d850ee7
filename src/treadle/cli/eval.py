"""`treadle eval`"""

import argparse
import os
import sys

from treadle.cli.agent_flags import add_agent_flags, positive
from treadle.cli.parser import Parser

_EXIT_CODES = "Exit codes: 0 passed, 1 a case failed or regressed, 2 bad usage, 3 an error, or not all was run."
_USAGE = """treadle eval FILE... [options]
       treadle eval add SESSION [--to FILE]
       treadle eval compare A.json B.json"""


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="treadle eval",
        usage=_USAGE,
        description="Run cases, each in a fresh sandboxed folder, and judge what the agent did.",
        epilog=_EXIT_CODES,
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a suite, a folder of them, or builtin for Treadle's own")
    add("--only", action="append", default=[], metavar="GLOB", help="the cases with such a name or tag")
    add("--jobs", type=positive(int), metavar="N", help="attempts at once (default 4; 1 for a local model)")
    add("--repeat", type=positive(int), default=1, metavar="N", help="attempts at each case")
    add("--judge", metavar="MODEL", help="scores the rubrics (default: the agent's model)")
    add("--total-budget-usd", type=positive(float), metavar="N", help="for all attempts and the judge together")
    add("--keep", action="store_true", help="leave each attempt's folder")
    add_contender_flags(parser)
    add("--check-cases", action="store_true", help="use no model: each case must fail, and pass with its solution")

    add = parser.add_argument_group("comparing").add_argument
    add("--vs", metavar="FLAGS", help="run it all a second time with these flags on top, as in --vs '--model haiku'")
    add("--baseline", metavar="FILE", help="fail only for a regression from this")
    add("--save-baseline", metavar="FILE")
    _add_report_flags(parser)
    add_agent_flags(parser)
    return parser


def add_contender_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--agent", metavar="MODULE:FUNCTION", help="makes the Agent to test, with your own tools")
    parser.add_argument("--until", metavar="COMMAND", help="the agent keeps working until this passes")


def subcommands() -> dict[str, argparse.ArgumentParser]:
    """Not subparsers, since a suite's name stands in their place."""
    from treadle.cli import eval_add

    return {"add": eval_add.build_parser(), "compare": _compare_parser()}


def _add_report_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reports").add_argument
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--junit", metavar="FILE", help="write JUnit XML")
    add("--html", metavar="FILE", help="write a page, and the traces in a folder beside it")


def _compare_parser() -> argparse.ArgumentParser:
    description = "Compare two results that `treadle eval --json` has printed, case by case."
    parser = Parser(prog="treadle eval compare", description=description)
    parser.add_argument("files", nargs=2, metavar="FILE")
    _add_report_flags(parser)
    return parser


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["add"]:
        from treadle.cli import eval_add

        return eval_add.main(arguments[1:])
    compares = arguments[:1] == ["compare"]
    parser = _compare_parser() if compares else build_parser()
    if "--vs" in arguments[:-1]:  # argparse would take its value for a flag of our own
        at = arguments.index("--vs")
        arguments = [*arguments[:at], f"--vs={arguments[at + 1]}", *arguments[at + 2 :]]
    args = parser.parse_intermixed_args(arguments[1:] if compares else arguments)
    _check(parser, args)

    from treadle.cli import eval_runs
    from treadle.core.errors import TreadleError, describe
    from treadle.core.text import harmless

    try:
        return eval_runs.compare_stored(args) if compares else eval_runs.run(args)
    except BrokenPipeError:
        raise
    except Exception as error:  # which must not be taken for a case that failed
        if os.environ.get("TREADLE_DEBUG"):
            raise
        print(f"treadle: {harmless(describe(error))}", file=sys.stderr)
        return 2 if isinstance(error, TreadleError) else 3


def _check(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    def given(*flags: str) -> dict[str, str]:
        values = {flag: getattr(args, flag[2:].replace("-", "_"), None) for flag in flags}
        return {flag: value for flag, value in values.items() if value not in (None, False)}

    for flag in (flag for flag, value in given("--baseline", "--until", "--judge").items() if not value.strip()):
        parser.error(f"{flag} needs a value")  # as when a variable of CI's is not set
    taken = {os.path.realpath(name): "is read by this command" for name in args.files}
    taken |= {os.path.realpath(name): f"is the file of {flag}" for flag, name in given("--baseline").items()}
    for flag, name in given("--save-baseline", "--junit", "--html").items():
        folder = os.path.dirname(name) or "."
        if not name or os.path.isdir(name) or not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            parser.error(f"{flag} needs a file in a folder that can be written to, and {name} is not one")
        if name.lower().endswith((".yaml", ".yml")):
            parser.error(f"{flag} needs a file to write, and {name} looks like a suite")
        if (path := os.path.realpath(name)) in taken and flag != "--save-baseline":
            parser.error(f"{flag} needs a file of its own, and {name} {taken[path]}")
        taken[path] = f"is the file of {flag}"
    for alone in given("--vs", "--check-cases"):
        if others := [flag for flag in given("--vs", "--baseline", "--save-baseline") if flag != alone]:
            parser.error(f"{alone} cannot go with {others[0]}")
