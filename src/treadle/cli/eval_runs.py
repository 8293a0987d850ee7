"""What `treadle eval` does once its arguments are read."""

import argparse
import asyncio
import copy
import shlex
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.app.agent import Agent
from treadle.cli.agent_flags import add_agent_flags, agent_options
from treadle.cli.eval import add_contender_flags
from treadle.cli.parser import Parser
from treadle.core.errors import TreadleError
from treadle.evals.comparing import Baseline, compare, read_stored, updated
from treadle.evals.contenders import Contender
from treadle.evals.makers import maker_named
from treadle.evals.reading import chosen, read_cases
from treadle.evals.reports.text import as_text, progress_line
from treadle.evals.results import Results
from treadle.evals.running import Evaluation, Progress, Terms
from treadle.frontends.signals import exit_code, on_signals

_USUAL_JOBS = 4


def run(args: argparse.Namespace) -> int:
    cases = chosen(read_cases(args.files), args.only)
    baseline = read_stored(Path(args.baseline), Baseline) if args.baseline else None
    saved = Path(args.save_baseline) if args.save_baseline else None
    earlier = read_stored(saved, Baseline) if saved and saved.exists() and saved.stat().st_size else None
    contenders = [_contender(args)]
    if args.vs is not None:
        contenders.append(_second(args, contenders[0]))
    is_local = not args.check_cases and any(one.is_local for one in contenders)
    terms = Terms(
        jobs=args.jobs or (1 if is_local else _USUAL_JOBS),
        repeat=1 if args.check_cases else args.repeat,
        judge=args.judge,
        budget_usd=args.total_budget_usd,
        keeps_folders=args.keep,
        checks_cases=args.check_cases,
    )
    results, signals = asyncio.run(_until_stopped(Evaluation(cases, contenders, terms, _tell)))
    if baseline:
        results = replace(results, comparison=compare(baseline, results))
    try:
        if saved and (results.stopped or (results.comparison and results.comparison.regressed)):
            print(f"{saved} is left as it was, since the run was cut short or regressed.", file=sys.stderr)
        elif saved:
            saved.write_bytes(_json(updated(earlier, results, is_partial=bool(args.only))))
    finally:
        _report(results, args)
    return exit_code(signals, otherwise=_verdict_code(results))


def compare_stored(args: argparse.Namespace) -> int:
    def labelled(name: str) -> Results:
        stored = read_stored(Path(name), Results)
        return replace(stored, label=f"{name}: {stored.label}", versus=None, comparison=None)

    first, second = map(labelled, args.files)
    results = replace(first, versus=second, comparison=compare(first, second))
    _report(results, args)
    return _verdict_code(results)


def _contender(args: argparse.Namespace, label: str = "") -> Contender:
    make = Agent if args.agent is None else maker_named(args.agent)
    return Contender.of(label, make, until=args.until, **agent_options(args))


def _second(args: argparse.Namespace, first: Contender) -> Contender:
    parser = Parser(prog="treadle eval --vs", usage=argparse.SUPPRESS)
    add_agent_flags(parser)
    add_contender_flags(parser)
    try:
        words = shlex.split(args.vs)
    except ValueError as error:
        raise TreadleError(f"--vs takes flags as a shell would. {error}.") from None
    args, unknown = parser.parse_known_args(words, copy.deepcopy(args))
    if unknown:
        raise TreadleError(f"--vs takes the agent's flags, as in --vs '--model haiku', and {unknown[0]} is not one.")
    label = shlex.join(words) or "the same again"
    return _contender(args, label).on_top_of(first)


async def _until_stopped(evaluation: Evaluation) -> tuple[Results, list[int]]:
    signals = on_signals(lambda: evaluation.stop("It was interrupted."))
    return await evaluation.run(), signals


def _tell(progress: Progress) -> None:
    with suppress(OSError):  # a terminal that has gone must not end the run
        print(progress_line(progress), file=sys.stderr, flush=True)


def _report(results: Results, args: argparse.Namespace) -> None:
    """A file that cannot be written does not keep the results from being printed, nor the other way round."""
    try:
        if args.junit:
            from treadle.evals.reports.junit import as_junit

            Path(args.junit).write_text(as_junit(results), encoding="utf-8")
        if args.html:
            from treadle.evals.reports.page import write_page
            from treadle.frontends.trace.page import page_of

            write_page(results, Path(args.html), partial(page_of, root=Path.cwd()))
    finally:
        if args.json:
            sys.stdout.buffer.write(_json(results))
        else:
            sys.stdout.write(as_text(results))
        sys.stdout.flush()


def _json(value: Results | Baseline) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def _verdict_code(results: Results) -> int:
    sides, comparison = results.sides, results.comparison
    if comparison.regressed if comparison else results.summary.failed:
        return 1
    is_broken = any(one.outcome == "error" for side in sides for case in side.cases for one in case.attempts)
    is_empty = not comparison.after_rate if comparison else not results.summary.passed
    has_gaps = comparison and any(one.change == "not graded" and one.before[0] for one in comparison.cases)
    return 3 if is_broken or is_empty or has_gaps or results.stopped else 0
