"""`treadle complete`"""

import argparse
import asyncio
import os
import re
import sys
import time
from typing import BinaryIO

import msgspec

from treadle.app.completing.buffer import LARGEST, Buffer, Point
from treadle.app.completing.completer import Completer, Suggestion
from treadle.app.completing.finding import Given, OwnFinder
from treadle.app.completing.links import absolute
from treadle.cli.meter import Meter
from treadle.cli.parser import Parser, add_settings_flags
from treadle.cli.stderr import warn
from treadle.core.encoding import decode, detect
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.text import count, harmless
from treadle.host.folders import without_waiting

_WAIT_FOR_DEFINITIONS = 3  # seconds


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="treadle complete",
        description="Print the text that belongs at a place in a file. The file is not changed.",
    )
    parser.add_argument(
        "place",
        type=_place,
        metavar="FILE:LINE[:COLUMN]",
        help="both count from 1, and the column counts characters; by default, the end of the line",
    )
    parser.add_argument("--stdin", action="store_true", help="take the file's unsaved text from stdin")
    parser.add_argument("--json", action="store_true", help="one object, with timings and what was sent")
    add_model_flags(parser)
    return parser


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="MODEL", help="in place of the setting completion.model")
    add_settings_flags(parser)


def given_by(args: argparse.Namespace) -> Given:
    return Given(args.model, args.settings, args.trust)


def main(arguments: list[str]) -> int:
    return asyncio.run(_complete(build_parser().parse_args(arguments)))


async def _complete(args: argparse.Namespace) -> int:
    began = time.perf_counter()
    name, line, column = args.place
    completer = Completer(given_by(args), OwnFinder, warn)
    completer.workspaces.folders = [os.getcwd()]
    meter = Meter()
    try:
        document = completer.open(absolute(name), _text_of(name, from_stdin=args.stdin))
        cursor = _cursor(document.buffer, name, line, column)
        terms = completer.workspaces.terms(document.root)
        if args.model:
            terms.allow_download(meter.show)
        completer.look_around(document, cursor, terms)
        if looking := document.definitions.looking:
            await asyncio.wait([looking], timeout=_WAIT_FOR_DEFINITIONS)
        context_seconds = time.perf_counter() - began
        suggestion = await completer.suggest(document, cursor, at_once=True)
        seconds = time.perf_counter() - began
    finally:
        meter.clear()
        await completer.close()
    text = suggestion.text.replace("\n", document.buffer.line_ending)
    if args.json:
        sys.stdout.buffer.write(msgspec.json.encode(_report(text, suggestion, context_seconds, seconds)) + b"\n")
    elif sys.stdout.isatty():
        print(harmless(text))
    else:
        sys.stdout.buffer.write(text.encode())
    return 0


def _report(text: str, suggestion: Suggestion, context_seconds: float, seconds: float) -> Json:
    answer = suggestion.answer
    timings = {"context": context_seconds, "model": answer.filling.model_seconds, "total": seconds}
    return {
        "version": 1,
        "text": text,
        "model": answer.place.terms.filler.name,
        "usage": answer.filling.usage,
        "seconds": {name: round(value, 4) for name, value in timings.items()},
        "sent": answer.gap,
        "received": answer.filling.text,
    }


def _place(text: str) -> tuple[str, int, int | None]:
    if not (found := re.fullmatch(r"(.+?):([1-9][0-9]{0,9})(?::([1-9][0-9]{0,9}))?", text, re.DOTALL)):
        raise argparse.ArgumentTypeError(f"{text!r} is not like app.py:12:5, with both numbers counted from 1")
    return found[1], int(found[2]), int(found[3]) if found[3] else None


def _text_of(name: str, *, from_stdin: bool) -> str:
    if from_stdin:
        return _read(sys.stdin.buffer, "The input") if sys.stdin else ""
    with open(name, "rb", opener=without_waiting) as file:
        return _read(file, name)


def _read(file: BinaryIO, name: str) -> str:
    data = file.read(4 * LARGEST + 1) or b""  # enough to be over the limit in any encoding
    if not detect(data[:8192], partial=True):
        raise TreadleError(f"{name} is not text.")
    return decode(data)


def _cursor(buffer: Buffer, name: str, line: int, column: int | None) -> Point:
    if line > len(buffer.lines):
        raise TreadleError(f"{name} ends on line {len(buffer.lines):,}, so it has no line {line:,}.")
    length = len(buffer.line(line - 1))
    if column and column > length + 1:
        raise TreadleError(f"Line {line:,} of {name} has {count(length, 'character')}, so it has no column {column:,}.")
    return Point(line - 1, column - 1 if column else length)
