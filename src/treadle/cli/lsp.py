"""`treadle lsp`"""

import argparse
import asyncio
import gc
import sys

from treadle.cli.complete import add_model_flags, given_by
from treadle.cli.parser import Parser
from treadle.frontends.lsp.server import serve


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="treadle lsp", description="Serve tab completion to an editor, as a language server on stdin and stdout."
    )
    add_model_flags(parser)
    # Editors add these by themselves.
    parser.add_argument("--stdio", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--clientProcessId", help=argparse.SUPPRESS)
    return parser


def main(arguments: list[str]) -> int:
    args = build_parser().parse_args(arguments)
    if sys.stdin is None or sys.stdin.isatty():
        print(
            "treadle: An editor starts this command. To try a completion here, use `treadle complete`.", file=sys.stderr
        )
        return 2
    gc.freeze()  # or a keystroke would now and then wait for a walk through all that was imported
    return asyncio.run(serve(given_by(args)))
