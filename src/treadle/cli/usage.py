"""`treadle usage`"""

import argparse
import shutil
import sys
from pathlib import Path

import msgspec

from treadle.app.spending_reports import SESSION_FIELDS, spent_in_session, spent_lately
from treadle.cli.parser import Parser
from treadle.core.messages import Json
from treadle.core.spending import Breakdown, Tally
from treadle.core.text import count
from treadle.frontends.charts import charts, ranked
from treadle.store.ledger import Ledger

_DAYS = 30
_FIELDS = ("day", "project", "model", "agent", "purpose", "session")
_USUAL_FIELDS = _FIELDS[:4]
_PIPED_WIDTH = 140


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle usage", description="Chart what all sessions have spent.")
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--days", type=_days, metavar="N", help=f"this many, up to today (default: {_DAYS})")
    scope.add_argument("--session", metavar="ID", help='one session: its id, the start of that, or "latest"')
    parser.add_argument(
        "--by", action="append", choices=[*_FIELDS, "turn"], help="what to chart; give it again for more charts"
    )
    parser.add_argument("--json", action="store_true", help="one object, with exact figures")
    return parser


def main(arguments: list[str]) -> int:
    parser, ledger = build_parser(), Ledger()
    args = parser.parse_args(arguments)
    is_session = args.session is not None
    for field in args.by or ():
        if field not in (SESSION_FIELDS if is_session else _FIELDS):
            parser.error(f"--by {field} {'does not go with' if is_session else 'needs'} --session")
    scope: Json
    if is_session:
        session_id, spent = spent_in_session(ledger, Path.cwd().resolve(), args.session, args.by or SESSION_FIELDS)
        title, scope = f"Session {session_id}", {"session": session_id}
    else:
        days = args.days or _DAYS
        spent = spent_lately(ledger, days, args.by or _USUAL_FIELDS)
        title = "Today" if days == 1 else f"The last {days:,} days"
        scope = {"days": days}
    if ledger.unreadable:
        print(f"treadle: {count(ledger.unreadable, 'line')} in {ledger.folder} could not be read.", file=sys.stderr)
    if args.json:
        sys.stdout.buffer.write(msgspec.json.encode({"version": 1} | scope | _as_json(spent)) + b"\n")
    elif not spent.total.requests:
        print(f"{title}: nothing was spent.")
    else:
        if not args.by:  # a chart of the main agent alone would say nothing
            spent.by = {field: groups for field, groups in spent.by.items() if any(groups)}
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH
        print(*charts(title, spent, width, blocks=sys.stdout.isatty() and sys.stdout.encoding == "utf-8"), sep="\n")
    return 0


def _days(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _as_json(spent: Breakdown) -> Json:
    def figures(tally: Tally) -> Json:
        return msgspec.structs.asdict(tally) | {"cost_usd": tally.cost_usd, "cache_hit_rate": tally.cache_hit_rate}

    by = {
        field: [{"name": name} | figures(tally) for name, tally in ranked(field, groups)]
        for field, groups in spent.by.items()
    }
    return {"total": figures(spent.total), "by": by}
