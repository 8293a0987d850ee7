"""`treadle [PROMPT]` and `treadle -p PROMPT`"""

import argparse
import gc
import os
from functools import partial
from itertools import pairwise

from treadle.cli import SUBCOMMANDS
from treadle.cli.agent_flags import add_agent_flags, agent_from
from treadle.core.version import __version__

TYPE_CHECKING = False  # importing typing would slow `treadle --help`
if TYPE_CHECKING:
    from treadle.app.agent import Agent


def build_parser(kind: type[argparse.ArgumentParser] = argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser = kind(
        prog="treadle",
        usage="treadle [PROMPT] [options]     the terminal app\n       treadle -p PROMPT [options]    one run",
        description="A coding agent for any model.",
        epilog="other commands:\n" + "\n".join(f"  treadle {name:<14}{what}" for name, what in SUBCOMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("prompt", nargs="?", metavar="PROMPT", help="the task; piped input joins it")
    add("-p", "--print", action="store_true", help="run once, and print the answer")
    add("--version", action="version", version=f"treadle {__version__}")
    add("--output-format", choices=("text", "json", "stream-json"), default="text")
    add("--input-format", choices=("text", "stream-json"), default="text", help="stream-json serves the Agent SDK")
    add("--verbose", action="store_true", help="show steps in full; with -p, even if stderr is no terminal")
    add("--json-schema", metavar="FILE|JSON", help="the answer is JSON that fits this")
    add("--until", metavar="COMMAND", help="keep working until this passes: up to a cap, or else 20 tries")
    add_agent_flags(parser)

    group = parser.add_argument_group("sessions")
    add = group.add_mutually_exclusive_group().add_argument
    add("-c", "--continue", dest="resume", action="store_const", const="latest", help="go on with this folder's last")
    add("-r", "--resume", nargs="?", const="", metavar="ID", help="go on with a session; with no ID, pick one")
    group.add_argument("--fork-session", action="store_true", help="go on in a copy")
    parser.set_defaults(has_claudes_flags=False, include_partial_messages=False, include_hook_events=False)
    return parser


def main(arguments: list[str]) -> int:
    if _streams_input(arguments):
        gc.disable()
        from treadle.cli import control

        return control.main(arguments)
    parser = build_parser()
    args, unknown = parser.parse_known_args(arguments)
    if unknown or args.settings:
        from treadle.cli.claude_flags import parse_with_claudes

        args = parse_with_claudes(parser, arguments)
    is_headless = args.print or not (os.isatty(0) and os.isatty(1))
    check_flags(args, parser, is_headless=is_headless)
    if not is_headless and args.output_format != "text":
        parser.error("--output-format needs -p")
    gc.disable()  # imports make many objects and no garbage, so collecting during them only costs time
    return _headless(args, parser) if is_headless else _terminal(args)


def check_flags(args: argparse.Namespace, parser: argparse.ArgumentParser, *, is_headless: bool) -> None:
    if args.fork_session and args.resume is None:
        parser.error("--fork-session needs --continue or --resume")
    if args.until is not None and not args.until.strip():
        parser.error("--until needs a command")
    if is_headless and args.resume == "":
        parser.error("--resume needs an ID here; `treadle sessions` lists them")


def _streams_input(arguments: list[str]) -> bool:
    """Found out before the arguments are parsed, since a program must hear of a mistake in them on stdout."""
    flags = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return "--input-format=stream-json" in flags or ("--input-format", "stream-json") in pairwise(flags)


def _headless(args: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    import asyncio

    from treadle.frontends.headless import run_headless
    from treadle.frontends.headless.formats import Output
    from treadle.frontends.headless.stdin import piped_text

    piped = piped_text(needed=args.prompt is None)
    prompt = "\n\n".join(part for part in (args.prompt, piped) if part and part.strip())
    if not prompt:
        needs = "" if args.print else "the terminal app needs a terminal, and "
        parser.error(f"{needs}the prompt is empty; put it right after -p, or pipe it in")
    session = _agent(args, None, is_headless=True).session(args.resume, fork=args.fork_session)
    output = Output(args.output_format, session.id, args.include_partial_messages, args.include_hook_events)
    collect_garbage_again()
    return asyncio.run(run_headless(session, prompt, output, typed=args.prompt or "", verbose=args.verbose))


def _terminal(args: argparse.Namespace) -> int:
    from treadle.frontends.terminal.head_start import HeadStart

    with HeadStart() as head_start:
        import asyncio

        from treadle.frontends.terminal.chat import Launch
        from treadle.frontends.terminal.running import run_terminal, screen_after

        screen = screen_after(head_start)
        collect_garbage_again()
        launch = Launch(
            partial(_agent, args),
            prompt=args.prompt or "",
            resume=args.resume,
            fork=args.fork_session,
            trust=args.trust,
            verbose=args.verbose,
        )
        return asyncio.run(run_terminal(launch, screen))


def collect_garbage_again() -> None:
    gc.freeze()
    gc.enable()


def _agent(args: argparse.Namespace, model: str | None, *, is_headless: bool = False) -> "Agent":
    options = run_options(args) | {"model": model or args.model}
    if not args.has_claudes_flags:
        return agent_from(args, **options)
    from treadle.cli.claude_flags import agent_for_flags

    return agent_for_flags(args, options, is_headless=is_headless)


def run_options(args: argparse.Namespace) -> dict[str, object]:
    """The arguments of Agent's that only this command has flags for."""
    return {"until": args.until, "output": None if args.json_schema is None else _schema(args.json_schema)}


def _schema(given: str) -> dict[str, object]:
    from pathlib import Path

    from treadle.core.errors import TreadleError
    from treadle.store.jsonfile import parse_object, read_object

    if given.lstrip().startswith(("{", "[")):
        return parse_object(given, "--json-schema")
    if not os.path.exists(path := os.path.expanduser(given)):
        raise TreadleError(f"--json-schema takes a JSON object or a file, and there is no file {given!r}.")
    if not (schema := read_object(Path(path))):
        raise TreadleError(f"The file {given!r} holds no schema.")
    return schema
