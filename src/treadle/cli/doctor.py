"""`treadle doctor`"""

import argparse
import asyncio
from pathlib import Path

from treadle.app import settings
from treadle.app.doctor import examination
from treadle.cli.parser import Parser
from treadle.core.text import harmless


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle doctor", description="Show what is in force here, and try the sandbox.")
    parser.add_argument("--settings", metavar="FILE|JSON", help="settings on top of the stored ones")
    parser.add_argument("--trust", action="store_true", help="apply this project's own settings")
    return parser


def main(arguments: list[str]) -> int:
    args = build_parser().parse_args(arguments)
    root = Path.cwd().resolve()
    return asyncio.run(_show(root, settings.load(root, args.settings, {}, trust=args.trust)))


async def _show(root: Path, loaded: settings.Loaded) -> int:
    faults = 0
    async for item in examination(root, loaded):
        mark = "  <- PROBLEM" if item.is_fault else ""
        print(harmless(f"{item.topic:<13}{item.text}{mark}"))
        faults += item.is_fault
    return int(faults > 0)
