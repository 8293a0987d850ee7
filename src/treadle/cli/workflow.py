"""`treadle workflow`"""

import argparse
import sys
from pathlib import Path

from treadle.cli.agent_flags import add_agent_flags, agent_from
from treadle.cli.parser import Parser
from treadle.cli.workflow_fleet import add_fleet_flags, stop


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle workflow", description="Run a graph of steps from a YAML file.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary.capitalize() + ".")

    run = command("run", "check a file, and run it")
    run.add_argument("file", metavar="FILE")
    run.add_argument("--run-id", metavar="NAME", help="a name to resume it by")

    resume = command("resume", "go on with a run, with the flags that it had, and repeat no finished step")
    resume.add_argument("run_id", metavar="RUN")
    for flag in ("--approve", "--decline"):
        resume.add_argument(flag, action="append", default=[], metavar="STEP", help="answer a step that waits")
    resume.add_argument("--reload", action="store_true", help="take the file as it is now for the steps that are left")

    for one in (run, resume):
        one.add_argument("--input", action="append", default=[], type=_pair, metavar="NAME=VALUE")
        one.add_argument("--output-format", choices=("text", "json", "stream-json"), default="text")
        one.add_argument("--verbose", action="store_true", help="show each call too")
        add_fleet_flags(one)
        add_agent_flags(one)

    command("stop", "stop a run that is out on Temporal").add_argument("run_id", metavar="RUN")

    check = command("check", "say all that is wrong with files, and run nothing")
    check.add_argument("files", nargs="+", metavar="FILE")
    add_agent_flags(check)

    graph = command("graph", "draw a file's steps")
    graph.add_argument("file", metavar="FILE")
    graph.add_argument("--mermaid", action="store_true", help="as a Mermaid flowchart")

    command("list", "list this folder's runs")
    return parser


def main(arguments: list[str]) -> int:
    args = build_parser().parse_args(arguments)
    commands = {"run": _run, "resume": _resume, "stop": stop, "check": _check, "graph": _graph, "list": _list}
    return commands[args.command](args)


def _pair(text: str) -> tuple[str, str]:
    from treadle.core.text import well_formed

    name, equals, value = well_formed(text).partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return name, value


def _run(args: argparse.Namespace) -> int:
    from treadle.cli.workflow_runs import start
    from treadle.workflows.checking import load_plan
    from treadle.workflows.inputs import bind

    plan = load_plan(args.file)
    return start(args, plan, bind(plan, dict(args.input)))


def _resume(args: argparse.Namespace) -> int:
    from treadle.cli.workflow_runs import resume

    return resume(args)


def _check(args: argparse.Namespace) -> int:
    import asyncio

    from treadle.core.errors import TreadleError
    from treadle.core.text import count, harmless
    from treadle.workflows.checking import load_plan
    from treadle.workflows.opening import check
    from treadle.workflows.plan import steps_in

    agent, code = agent_from(args), 0
    for file in args.files:
        try:
            asyncio.run(check(plan := load_plan(file), agent))
            print(harmless(f"{file}: {count(sum(1 for _ in steps_in(plan.steps)), 'step')}, and nothing is wrong."))
        except TreadleError as error:
            print(harmless(str(error)), file=sys.stderr)
            code = 1
    return code


def _graph(args: argparse.Namespace) -> int:
    from treadle.core.text import harmless
    from treadle.workflows.checking import load_plan
    from treadle.workflows.drawing import as_lines, as_mermaid

    print(harmless((as_mermaid if args.mermaid else as_lines)(load_plan(args.file))))
    return 0


def _list(_: argparse.Namespace) -> int:
    import time

    from treadle.core.text import harmless, one_line, some
    from treadle.workflows.record import runs_in

    rows = []
    for run_id, past, is_held in runs_in(Path.cwd().resolve()):
        if not (begun := past.begun):
            rows.append((run_id, "", "unreadable", "", ""))
            continue
        last_status = past.ended.status if past.ended else "killed"
        status = "running" if is_held else last_status
        done = sum(step.name in past.settled for step in begun.plan.steps)
        waiting = f"for {some(past.ended.waiting, 3)}" if past.ended and status == "waiting" else ""
        progress = "" if status == "done" else f"{done} of {len(begun.plan.steps)} finished"
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(begun.time))
        rows.append((run_id, when, f"{status} {waiting}".strip(), one_line(begun.plan.name, 40), progress))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(harmless("  ".join(map(str.ljust, row, widths)).rstrip()))
    if not rows:
        print("No workflow has run in this folder.", file=sys.stderr)
    return 0
