"""`treadle why`"""

import argparse
import sys
from pathlib import Path

from treadle.cli.agent_flags import positive
from treadle.cli.parser import Parser

TYPE_CHECKING = False  # importing typing would slow `treadle why --help`
if TYPE_CHECKING:
    from treadle.frontends.why.diagnosis import Diagnosis
    from treadle.frontends.why.reading import Reading


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle why", description="Say which layer of a run most likely failed, from its log.")
    add = parser.add_argument
    add("id", nargs="?", default="latest", metavar="ID", help="a session; by default, this folder's latest")
    add("--run", type=positive(int), metavar="N", help="the session's Nth run; by default, its last task")
    add("--json", action="store_true", help="one object")
    add("--model", metavar="MODEL", help="also send the run to this model, for its reading")
    add("--settings", metavar="FILE|JSON", help="settings on top of the stored ones")
    return parser


def main(arguments: list[str]) -> int:
    args = build_parser().parse_args(arguments)
    import msgspec

    from treadle.core.errors import TreadleError
    from treadle.core.text import harmless
    from treadle.frontends.why.diagnosis import diagnose
    from treadle.frontends.why.showing import as_json, lines_of

    root = Path.cwd().resolve()
    diagnosis = diagnose(args.id, root, args.run)
    reading = failure = None
    try:
        reading = _reading(diagnosis, args) if args.model else None
    except TreadleError as error:  # what the rules say still holds
        failure = error
    if args.json:
        sys.stdout.buffer.write(msgspec.json.encode(as_json(diagnosis) | {"reading": reading}) + b"\n")
    else:
        _choose_language(root, args.settings)
        for line in (*lines_of(diagnosis), *(reading.lines() if reading else ())):
            print(" " * line.indent + harmless(line.text))
    if failure:
        raise failure
    return 0


def _choose_language(root: Path, given: str | None) -> None:
    from treadle.app.language import choose_language
    from treadle.app.settings import load
    from treadle.core.errors import TreadleError
    from treadle.core.text import harmless

    try:
        choose_language(load(root, given, {}, trust=False).settings.language)
    except TreadleError as error:  # broken settings may be the very trouble
        print(f"treadle: {harmless(str(error))}", file=sys.stderr)
        choose_language("auto")


def _reading(diagnosis: "Diagnosis", args: argparse.Namespace) -> "Reading":
    """In a folder apart, so that it does not become this project's latest session."""
    import asyncio

    from msgspec.structs import replace

    from treadle.app.agent import Agent, loaded_of, with_options
    from treadle.frontends.why.reading import read
    from treadle.store.home import make_private_folder, treadle_home

    agent = Agent(args.model, settings=args.settings, strict_mcp_config=True)
    loaded = loaded_of(agent)
    loaded = replace(loaded, settings=replace(loaded.settings, disable_all_hooks=True))
    apart = with_options(agent, root=make_private_folder(treadle_home() / "why").resolve(), loaded=loaded)
    return asyncio.run(read([diagnosis.run, *diagnosis.subagents], apart.session()))
