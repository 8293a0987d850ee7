"""`treadle eval add`"""

import argparse
import os
import sys

from treadle.cli.agent_flags import positive
from treadle.cli.parser import Parser


def build_parser() -> argparse.ArgumentParser:
    description = "Make a case from a session: its prompts, the files as they were, and its changes as the solution."
    parser = Parser(prog="treadle eval add", description=description)
    add = parser.add_argument
    add("session", metavar="ID", help="an id, the start of one, or latest")
    add("--to", default="evals.yaml", metavar="FILE", help="the suite to add it to (evals.yaml); - prints it")
    add("--name", help="by default, the prompt's first words")
    add("--from", dest="first", type=positive(int), default=1, metavar="N", help="start at this prompt of the session")
    return parser


def main(arguments: list[str]) -> int:
    parser = build_parser()
    args = parser.parse_args(arguments)
    if os.path.isdir(args.to or "."):
        parser.error(f"--to needs a file, such as {os.path.join(args.to, 'sessions.yaml')}")
    import shlex
    from pathlib import Path

    from treadle.core.text import harmless, well_formed
    from treadle.evals.adding.drafting import draft, name_for
    from treadle.evals.adding.story import story_of
    from treadle.evals.adding.writing import SuiteFile, as_suite

    path = None if args.to == "-" else Path(args.to).resolve()
    suite = SuiteFile(path) if path else None
    case, remarks = draft(story_of(args.session, args.first), path)
    name = " ".join(well_formed(args.name or "").split()) or name_for(case, suite.names if suite else ())
    if suite:
        suite.add({"name": name} | case)
        check = shlex.join(["treadle", "eval", args.to, "--only", name, "--check-cases"])
        print(harmless(f"Added {name} to {args.to}. Read its assertions, and try it:\n  {check}"))
    else:
        sys.stdout.buffer.write(as_suite({"name": name} | case).encode())
    for remark in remarks:
        print(harmless(remark), file=sys.stderr)
    return 0
