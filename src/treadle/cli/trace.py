"""`treadle trace`"""

import argparse
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

from treadle.app.tracing.stored import Stored
from treadle.cli.agent_flags import positive
from treadle.cli.parser import Parser
from treadle.cli.stderr import warn
from treadle.core.text import harmless
from treadle.store.home import private_opener
from treadle.store.sessions import LATEST


def build_parser() -> argparse.ArgumentParser:
    description = "Show a session's timeline of model calls, tools, waits, tokens and cost."
    parser = Parser(prog="treadle trace", description=description)
    add = parser.add_argument
    add("id", nargs="?", default=LATEST, metavar="ID", help="a session, or ID/a1 for a subagent (default: the latest)")
    add("--settings", metavar="FILE|JSON", help="for --wire and --otel: settings on top of the stored ones")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="as one object")
    add("--html", metavar="FILE", help="as one page that needs no network; - for stdout")
    add("--otel", action="store_true", help="send it to an OpenTelemetry collector")
    add("--wire", action="store_true", help="with --at or --aside: the body of the HTTP request")
    add("--new", action="store_true", help="with --at: only what the step before was not sent")
    add = parser.add_argument_group("what the model was sent").add_mutually_exclusive_group().add_argument
    add("--at", type=step, metavar="STEP", help="such as 3, or a1:3 for a subagent's")
    add("--aside", type=positive(int), metavar="N", help="a request apart from the conversation, as for a summary")
    return parser


def step(text: str) -> tuple[str, int]:
    """The subagent, if any, and the number."""
    agent, _, number = text.rpartition(":")
    return agent, int(positive(int)(number))


def stored_for(args: argparse.Namespace) -> Stored:
    root = Path.cwd().resolve()
    if args.at and (agent := args.at[0]):
        return Stored(args.id, root).of_agent(agent)
    return Stored(args.id, root)


def main(arguments: list[str]) -> int:
    parser = build_parser()
    args = parser.parse_args(arguments)
    is_of_request = args.at or args.aside
    if (args.wire or args.new) and not is_of_request:
        parser.error("--wire and --new need --at STEP")
    if is_of_request and (args.html is not None or args.otel):
        parser.error("--html and --otel take the whole session, so leave out --at and --aside")
    stored = stored_for(args)
    try:
        if is_of_request:
            _show_request(stored, args)
        else:
            _show_timeline(stored, args)
    finally:
        warn(*stored.faults)
    return 0


def _show_timeline(stored: Stored, args: argparse.Namespace) -> None:
    from treadle.frontends.trace.summary import Trace

    if args.json:
        _write([msgspec.json.encode(Trace(stored).as_json()).decode()])
    elif args.otel:
        from treadle.app.telemetry.afterwards import export

        print(harmless(export(stored, args.settings)))
    elif args.html is not None:
        from treadle.frontends.trace.page import page

        text = page(Trace(stored))
        if args.html == "-":
            _write([text])
        else:
            with open(os.path.expanduser(args.html), "wb", opener=private_opener) as file:
                file.write(text.encode())
    else:
        from treadle.frontends.trace.text import Screen, timeline

        screen = Screen()
        if sys.stdout.isatty():
            colours = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
            screen = Screen(shutil.get_terminal_size().columns, colours, sys.stdout.encoding == "utf-8")
        sys.stdout.writelines(f"{line}\n" for line in timeline(Trace(stored), screen))


def _show_request(stored: Stored, args: argparse.Namespace) -> None:
    from treadle.app.tracing.sent import body_of, sent_aside, sent_at
    from treadle.frontends.trace.requests import request_in_words

    sent = sent_at(stored, args.at[1]) if args.at else sent_aside(stored, args.aside)
    if args.wire:
        _write([msgspec.json.encode(body_of(sent, stored.folder, args.settings)).decode()])
    elif args.json:
        fields = {"version": 1, "model": sent.model, "options": sent.options, **msgspec.to_builtins(sent.request)}
        _write([msgspec.json.encode(fields).decode()])
    else:
        _write(request_in_words(sent, only_new=args.new))


def _write(lines: Iterable[str]) -> None:
    """A pipe gets the exact text."""
    for line in lines:
        sys.stdout.buffer.write(f"{harmless(line) if sys.stdout.isatty() else line}\n".encode())
    sys.stdout.buffer.flush()
