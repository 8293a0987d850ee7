"""`treadle models`"""

import argparse
import asyncio
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from treadle.app import settings
from treadle.app.models.reachable import Offer, Shelf, shelves
from treadle.cli.parser import Parser, add_settings_flags
from treadle.cli.stderr import warn
from treadle.core.text import harmless, one_line

_HEADING = ("Model", "Window", "Input", "Cached", "Output", "Takes", "")
_NUMBERS = range(1, 5)


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle models", description="Ask each provider that is set up which models it has.")
    parser.add_argument("providers", nargs="*", metavar="PROVIDER", help="only these, even if they are not set up")
    parser.add_argument("--offline", action="store_true", help="ask nobody, and list what is known")
    parser.add_argument("--json", action="store_true", help="one object, with every rate")
    add_settings_flags(parser)
    return parser


def main(arguments: list[str]) -> int:
    args = build_parser().parse_args(arguments)
    loaded = settings.load(Path.cwd().resolve(), args.settings, {}, trust=args.trust)
    warn(*loaded.warnings)
    found = asyncio.run(shelves(loaded, args.providers, offline=args.offline))
    if args.json:
        sys.stdout.buffer.write(msgspec.json.encode({"version": 1, "providers": found}) + b"\n")
    else:
        print(*map(harmless, _lines(found)), sep="\n")
    return 0


def _lines(found: list[Shelf]) -> Iterator[str]:
    rows = [[_row(offer) for offer in shelf.models] for shelf in found]
    widths = [max(map(len, column)) for column in zip(_HEADING, *(row for some in rows for row in some), strict=True)]

    def aligned(row: tuple[str, ...]) -> str:
        cells = (cell.rjust(widths[at]) if at in _NUMBERS else cell.ljust(widths[at]) for at, cell in enumerate(row))
        return "  ".join(cells).rstrip()

    yield aligned(_HEADING)
    for shelf, some in zip(found, rows, strict=True):
        yield f"\n{shelf.provider}: {shelf.remark}" if shelf.remark else f"\n{shelf.provider}"
        yield from map(aligned, some)
    yield "\nPrices are dollars for a million tokens. With a +, they vary by length or by the hour."


def _row(offer: Offer) -> tuple[str, ...]:
    rates = ("unknown", "", "")
    if price := offer.price:
        cached = price.input if price.cache_read is None else price.cache_read
        varies = "+" if price.long_prompts or price.hours else ""
        rates = (f"{price.input:.4g}{varies}", f"{cached:.4g}{varies}", f"{price.output:.4g}{varies}")
    roles = f"<- {', '.join(offer.roles)}" if offer.roles else ""
    return one_line(offer.name, 200), f"{offer.window:,}", *rates, " ".join(offer.takes), roles
