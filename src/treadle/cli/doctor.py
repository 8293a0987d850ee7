"""`treadle doctor`"""

import argparse
import asyncio
from pathlib import Path

from treadle.app import settings
from treadle.app.doctor import examination
from treadle.cli.parser import Parser, add_settings_flags
from treadle.core.text import harmless


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle doctor", description="Show what is in force here, and try the sandbox.")
    add_settings_flags(parser)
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
