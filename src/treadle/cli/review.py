"""`treadle review`"""

import argparse
import os
import sys

from treadle.cli.agent_flags import add_agent_flags, agent_from
from treadle.cli.parser import Parser
from treadle.features.review.request import SEVERITIES, Request, add_request_flags

_INCOMPLETE = 3


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="treadle review",
        usage="treadle review [TARGET | --staged | --base BRANCH] [options]",
        description="Review a change for bugs, security faults and missing tests. Nothing is modified.",
        epilog="Exit codes: 0 passed, 1 a finding reaches --fail-on, 2 bad usage, 3 failed or incomplete.",
    )
    add_request_flags(parser)
    add = parser.add_argument
    add("--fail-on", choices=(*SEVERITIES, "never"), default="high", help="the least severity that fails (high)")
    add("--output-format", choices=("text", "json", "sarif"), default="text")
    add("--output", metavar="FILE", help="write that format here, and print the text")
    add("--verbose", action="store_true", help="show each step, even if stderr is no terminal")
    add_agent_flags(parser)
    return parser


def main(arguments: list[str]) -> int:
    parser = build_parser()
    args = parser.parse_args(arguments, Request())
    if args.output and (os.path.isdir(args.output) or not os.path.isdir(os.path.dirname(args.output) or ".")):
        parser.error(f"--output needs a file in a folder that exists, and {args.output} is not one")
    from treadle.core.errors import describe
    from treadle.core.text import harmless

    try:
        return _review(args, " ".join(["treadle review", *filter(None, [args.target])]))
    except Exception as error:  # which must not be taken for a finding
        if os.environ.get("TREADLE_DEBUG"):
            raise
        print(f"treadle: {harmless(describe(error))}", file=sys.stderr)
        return _INCOMPLETE


def _review(args: Request, title: str) -> int:
    import asyncio
    from pathlib import Path

    from treadle.app.agent import loaded_of
    from treadle.app.language import choose_language
    from treadle.app.review.job import Review
    from treadle.app.settings.layers import folders_above
    from treadle.frontends.headless.reviewing import run_review, write_report

    args.add_dir += folders_above(Path.cwd().resolve())[-1:]  # a change is the whole repository's
    agent, review = agent_from(args), Review(args, title)
    choose_language(loaded_of(agent).settings.language)
    result, signal = asyncio.run(run_review(agent.session(), review, verbose=args.verbose))
    if report := review.report:
        write_report(report, result, args.output_format, args.output)
    if signal:
        return 128 + signal
    if report and report.reaches(args.fail_on):
        return 1
    return 0 if report and report.is_complete and result.status == "done" and not review.was_not_posted else _INCOMPLETE
