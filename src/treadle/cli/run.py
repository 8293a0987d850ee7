"""`treadle [PROMPT]` and `treadle -p PROMPT`"""

import argparse
import gc
import math
import os
from collections.abc import Callable
from functools import partial

from treadle.cli import SUBCOMMANDS
from treadle.core.version import __version__

TYPE_CHECKING = False  # importing typing would slow `treadle --help`
if TYPE_CHECKING:
    from treadle.app.agent import Agent

_MODES = ("default", "acceptEdits", "auto", "plan", "dontAsk", "bypassPermissions")
_EFFORTS = ("auto", "minimal", "low", "medium", "high", "xhigh", "max")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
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
    add("--verbose", action="store_true", help="show steps in full; with -p, even if stderr is no terminal")
    add("--settings", metavar="FILE|JSON", help="settings on top of the stored ones")
    add("--mcp-config", nargs="+", action="extend", default=[], metavar="FILE|JSON", help="more MCP servers")
    add("--strict-mcp-config", action="store_true", help="use no other MCP servers")

    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="MODEL", help="sonnet, opus, haiku, claude-*, PROVIDER/ID or local")
    add("--fallback-model", metavar="MODEL", help="takes over when the model keeps failing")
    add("--effort", choices=_EFFORTS, metavar="LEVEL", help=", ".join(_EFFORTS))
    add("--json-schema", metavar="FILE|JSON", help="the answer is JSON that fits this")
    add("--system-prompt", metavar="TEXT", help="replaces Treadle's own")
    add("--append-system-prompt", metavar="TEXT", help="is added to it")

    add = parser.add_argument_group("permissions").add_argument
    add("--permission-mode", choices=(*_MODES, "manual"), metavar="MODE", help=", ".join(_MODES))
    for flag, help_text in (("allowed", "run without approval"), ("disallowed", "never run")):
        add(f"--{flag}Tools", f"--{flag}-tools", nargs="+", action="extend", default=[], metavar="RULE", help=help_text)
    add("--tools", nargs="+", action="extend", metavar="NAME", help='the only built-in tools to offer; "" for none')
    add("--add-dir", nargs="+", action="extend", default=[], metavar="DIR", help="counts as part of the project")
    add("--trust", action="store_true", help="apply this project's own settings, for one run")

    add = parser.add_argument_group("caps").add_argument
    add("--max-turns", type=_positive(int), metavar="N", help="requests to the model (default 2,000)")
    add("--max-total-tokens", type=_positive(int), metavar="N", help="summed over all requests (default 200 million)")
    add("--max-seconds", type=_positive(float), metavar="N")
    add("--max-budget-usd", type=_positive(float), metavar="N")

    group = parser.add_argument_group("sessions")
    add = group.add_mutually_exclusive_group().add_argument
    add("-c", "--continue", dest="resume", action="store_const", const="latest", help="go on with this folder's last")
    add("-r", "--resume", nargs="?", const="", metavar="ID", help="go on with a session; with no ID, pick one")
    group.add_argument("--fork-session", action="store_true", help="go on in a copy")
    return parser


def main(arguments: list[str]) -> int:
    parser = build_parser()
    args = parser.parse_args(arguments)
    is_headless = args.print or not (os.isatty(0) and os.isatty(1))
    if args.fork_session and args.resume is None:
        parser.error("--fork-session needs --continue or --resume")
    if is_headless and args.resume == "":
        parser.error("--resume needs an ID here; `treadle sessions` lists them")
    if not is_headless and args.output_format != "text":
        parser.error("--output-format needs -p")
    gc.disable()  # imports make many objects and no garbage, so collecting during them only costs time
    return _headless(args, parser) if is_headless else _terminal(args)


def _headless(args: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    import asyncio

    from treadle.frontends.headless import run_headless
    from treadle.frontends.headless.stdin import piped_text

    prompt = "\n\n".join(
        part for part in (args.prompt, piped_text(needed=args.prompt is None)) if part and part.strip()
    )
    if not prompt:
        needs = "" if args.print else "the terminal app needs a terminal, and "
        parser.error(f"{needs}the prompt is empty; put it right after -p, or pipe it in")
    session = _agent(args, None).session(args.resume, fork=args.fork_session)
    _collect_garbage_again()
    return asyncio.run(run_headless(session, prompt, args.output_format, typed=args.prompt or "", verbose=args.verbose))


def _terminal(args: argparse.Namespace) -> int:
    from treadle.frontends.terminal.head_start import HeadStart

    with HeadStart() as head_start:
        import asyncio

        from treadle.frontends.terminal.chat import Launch
        from treadle.frontends.terminal.running import run_terminal, screen_after

        screen = screen_after(head_start)
        _collect_garbage_again()
        launch = Launch(
            partial(_agent, args),
            prompt=args.prompt or "",
            resume=args.resume,
            fork=args.fork_session,
            trust=args.trust,
            verbose=args.verbose,
        )
        return asyncio.run(run_terminal(launch, screen))


def _collect_garbage_again() -> None:
    gc.freeze()
    gc.enable()


def _agent(args: argparse.Namespace, model: str | None) -> "Agent":
    from treadle.app.agent import Agent

    return Agent(
        model or args.model,
        system_prompt=args.system_prompt,
        append_system_prompt=args.append_system_prompt,
        builtin_tools=None if args.tools == ["default"] else args.tools,
        permission_mode=args.permission_mode,
        allowed_tools=args.allowedTools,
        disallowed_tools=args.disallowedTools,
        add_dirs=args.add_dir,
        max_turns=args.max_turns,
        max_total_tokens=args.max_total_tokens,
        max_seconds=args.max_seconds,
        max_budget_usd=args.max_budget_usd,
        fallback_model=args.fallback_model,
        effort=args.effort,
        output=None if args.json_schema is None else _schema(args.json_schema),
        settings=args.settings,
        mcp_config=args.mcp_config,
        strict_mcp_config=args.strict_mcp_config,
        trust=args.trust,
    )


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


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not above zero")
        return value

    return number
