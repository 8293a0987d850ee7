"""`treadle audit`"""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path

import msgspec

from treadle.cli.parser import Parser
from treadle.core.text import count, harmless, some
from treadle.frontends.audit import CONNECTION, Row, rows_of, table
from treadle.store.records import Damage
from treadle.store.sessions import Sessions

_UNITS = {"m": "minutes", "h": "hours", "d": "days"}


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle audit", description="List each call, and the decision on it.")
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help='a session, or "latest"; by default, all of this folder\'s')
    add("--all", action="store_true", help="the sessions of every folder")
    add("--json", action="store_true", help="one object a line, with whole arguments and results")
    add("--verify", action="store_true", help="check that no record was edited, removed or reordered")
    add = parser.add_argument_group("filters").add_argument
    add("--user", metavar="NAME", help="only calls that were made for this user")
    add("--tool", metavar="NAME")
    add("--network", action="store_true", help="list the sandbox's connections instead of calls")
    add("--decision", choices=("allow", "deny"))
    add("--by", choices=("rule", "mode", "role", "user", "hook", "taint", "validation"), help="what decided")
    add("--risk", choices=("low", "medium", "high"))
    add("--failed", action="store_true", help="only calls that were denied or went wrong")
    add("--since", type=moment, metavar="TIME", help="such as 2026-12-01, 2026-12-01T09:30, 30m, 2h or 7d")
    add("--until", type=moment, metavar="TIME")
    add("--grep", metavar="TEXT", help="only calls whose arguments or result hold this")
    return parser


def main(arguments: list[str]) -> int:
    args = build_parser().parse_args(arguments)
    sessions = Sessions(Path.cwd().resolve())
    if args.verify:
        ids = [sessions.find(args.id, even_if_lost=True)] if args.id else sessions.ids_ever(everywhere=args.all)
        logs = [one for main, children in sessions.families(ids).items() for one in (main, *children)]
        return _verify(sessions, logs, as_json=args.json)
    ids = [sessions.find(args.id)] if args.id else sessions.ids(everywhere=args.all)[::-1]
    children = {ids[0]: list(sessions.agent_logs(ids[0]).values())} if args.id else sessions.families(ids)
    every = (
        row for one in ids for row in rows_of(sessions, one, children[one], inherited=bool(args.id), damaged=_tell_of)
    )
    rows = (row for row in every if _is_wanted(row, args))
    if args.json:
        lines: Iterator[str] = (msgspec.json.encode(row).decode() for row in rows)
    else:
        lines = table(rows, with_users=any(sessions.owner(one.partition("/")[0]) for one in ids))
    printed = sum(sys.stdout.buffer.write(f"{line}\n".encode()) for line in lines)
    if not printed:
        print("No calls match." if ids else "No sessions in this folder. Try --all.", file=sys.stderr)
    return 0


def moment(text: str) -> datetime:
    if ago := re.fullmatch(r"(\d{1,5})([mhd])", text):
        return datetime.now().astimezone() - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
    return datetime.fromisoformat(text).astimezone()


def _tell_of(session_id: str, damage: Damage) -> None:
    print(f"treadle: In the log of {session_id}, {damage}.", file=sys.stderr)


def _is_wanted(row: Row, args: argparse.Namespace) -> bool:
    time = datetime.fromisoformat(row.time)
    exact = ((args.decision, row.decision), (args.by, row.decided_by), (args.risk, row.risk), (args.user, row.user))
    return (
        (row.tool == CONNECTION) == args.network
        and all(wanted in (None, value) for wanted, value in exact)
        and (args.tool or row.tool).lower() == row.tool.lower()
        and not (args.failed and row.ok)
        and (args.since or time) <= time <= (args.until or time)
        and any((args.grep or "") in str(text) for text in (row.result, *row.input.values()))
    )


def _verify(sessions: Sessions, ids: Sequence[str], *, as_json: bool) -> int:
    failed = False
    for session_id in ids:
        records, faults = sessions.verify(session_id)
        failed |= bool(faults)
        if as_json:
            report = {"session_id": session_id, "ok": not faults, "records": records, "faults": faults}
            print(msgspec.json.encode(report).decode())
        else:
            state = f"NOT INTACT: {some(faults)}" if faults else f"intact, {count(records, 'record')}"
            print(harmless(f"{session_id}  {state}"))
    if not ids:
        print("No sessions in this folder. Try --all.", file=sys.stderr)
    return int(failed)
