"""`treadle sessions`"""

import argparse
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from treadle.cli.parser import Parser
from treadle.core.events import LoggedEvent
from treadle.core.text import harmless
from treadle.frontends.transcript import transcript
from treadle.store.records import Record
from treadle.store.sessions import Sessions


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle sessions", description='An ID may be its first characters, or "latest".')
    commands = parser.add_subparsers(dest="command", required=True)
    listing = commands.add_parser("list", help="this folder's sessions, newest first (the default)")
    listing.add_argument("--all", action="store_true", help="those of every folder")
    listing.add_argument("--json", action="store_true", help="one object a line")
    commands.add_parser("show", help="the conversation, in brief").add_argument("id", metavar="ID")
    export = commands.add_parser("export", help="the whole conversation, to stdout")
    export.add_argument("id", metavar="ID")
    export.add_argument("--format", choices=("markdown", "jsonl"), default="markdown", help="jsonl is the log itself")
    commands.add_parser("delete", help="remove sessions and their outputs").add_argument("ids", nargs="+", metavar="ID")
    return parser


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("--all", "--json"):
        arguments = ["list", *arguments]
    args = build_parser().parse_args(arguments)
    sessions = Sessions(Path.cwd().resolve())
    if args.command == "list":
        _list(sessions, everywhere=args.all, as_json=args.json)
    elif args.command == "delete":
        from treadle.store.memory.sessions import drop_from_indexes

        for session_id in dict.fromkeys(map(sessions.find, args.ids)):
            drop_from_indexes(session_id)
            sessions.delete(session_id)
            print(f"Deleted {session_id}")
    elif args.command == "export" and args.format == "jsonl":
        with open(sessions.path(sessions.find(args.id)), "rb") as log:
            shutil.copyfileobj(log, sys.stdout.buffer)
    else:
        whole = args.command == "export"
        for paragraph in transcript(_events(sessions, sessions.find(args.id)), whole=whole):
            text = paragraph if whole and not sys.stdout.isatty() else harmless(paragraph)
            sys.stdout.buffer.write(f"{text}\n\n".encode())
    return 0


def _list(sessions: Sessions, *, everywhere: bool, as_json: bool) -> None:
    ids = sessions.ids(everywhere=everywhere)
    for listed in map(sessions.describe, ids):
        if as_json:
            sys.stdout.buffer.write(msgspec.json.encode(listed) + b"\n")
        else:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(listed.updated))
            line = "  ".join([listed.id, when, f"{listed.cwd}  {listed.title}" if everywhere else listed.title])
            sys.stdout.buffer.write(f"{harmless(line)}\n".encode())
    if not ids:
        print("No sessions." if everywhere else "No sessions in this folder. Try --all.", file=sys.stderr)


def _events(sessions: Sessions, session_id: str) -> Iterator[LoggedEvent]:
    for entry in sessions.read(session_id):
        if isinstance(entry, Record):
            yield entry.event
        else:
            print(f"treadle: In the log, {entry}.", file=sys.stderr)
