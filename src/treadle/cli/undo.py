"""`treadle undo`"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from treadle.app.undo import rewinder_for, session_to_undo
from treadle.cli.parser import Parser
from treadle.core.errors import TreadleError
from treadle.core.events import Rewound
from treadle.core.text import count, harmless, one_line, some
from treadle.engine.rewinding import Overwrite
from treadle.engine.timeline import RewindPoint
from treadle.store.sessions import LATEST, Sessions

_MOST_LISTED = 40


def build_parser() -> argparse.ArgumentParser:
    description = "Take back what the agent did to files after its latest prompt. Run it again to go further back."
    parser = Parser(prog="treadle undo", description=description)
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="a session; by default, the one of this folder's with the newest change")
    add("--what", choices=("files", "conversation", "both"), default="files", help="(default: files)")
    add("--dry-run", action="store_true", help="say what would happen")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--to", type=int, metavar="N", help="go back to just before prompt N")
    add("--list", action="store_true", help="number the session's prompts")
    add("--redo", action="store_true", help="take back the latest undo")
    add = parser.add_argument_group("for files that you have changed too").add_mutually_exclusive_group().add_argument
    add("--force", dest="overwrite", action="store_true", default=None, help="undo them; --redo brings yours back")
    add("--keep-mine", dest="overwrite", action="store_false", default=None, help="leave them as they are")
    return parser


def main(arguments: list[str]) -> int:
    args = build_parser().parse_args(arguments)
    session_id = _session(Path.cwd().resolve(), args)
    overwrite: Overwrite = args.overwrite
    with rewinder_for(Path.cwd().resolve(), session_id) as rewinder:
        if args.list:
            rewinder.recover()
            _list(session_id, rewinder.timeline.points())
            return 0

        def carry_out(overwrite: Overwrite, *, dry_run: bool) -> Rewound:
            if args.redo:
                return rewinder.redo(overwrite=overwrite, dry_run=dry_run)
            what = {"files": args.what != "conversation", "conversation": args.what != "files"}
            return rewinder.rewind(args.to, **what, overwrite=overwrite, dry_run=dry_run)

        if overwrite is None and not args.dry_run and sys.stdin and sys.stdin.isatty():
            overwrite = set(filter(_agrees, carry_out(None, dry_run=True).conflicts)).__contains__
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # half an undo would help nobody
            signal.signal(number, signal.SIG_IGN)
        rewound = carry_out(overwrite, dry_run=args.dry_run)
        _report(rewound, rewinder.timeline.points()[rewound.to - 1], session_id, dry_run=args.dry_run)
    return 0 if rewound.is_finished else 1


def _session(root: Path, args: argparse.Namespace) -> str:
    sessions = Sessions(root)
    if args.id or (args.what != "files" and not args.redo):
        return sessions.find(args.id or LATEST)
    if found := session_to_undo(root, redo=args.redo):
        return found
    if args.list or args.to is not None:
        return sessions.find(LATEST)
    above = next((folder for folder in root.parents if Sessions(folder).ids()), None)
    hint = f" Treadle has worked in {above}; try it there." if above else ""
    raise TreadleError(f"There is {'no undo to take back' if args.redo else 'nothing to undo'} in {root}.{hint}")


def _agrees(path: str) -> bool:
    question = f"{_shown(path)} may hold work of yours. Undo it all the same? [y/N] "
    print(harmless(question), end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes", "是")


def _list(session_id: str, points: Sequence[RewindPoint]) -> None:
    print(f"Session {session_id}")
    for point in points:
        files = some([_shown(path) for path in point.files], 3) or "no change to files"
        state = f"undone: {files}" if point.undone else files
        print(harmless(f"{point.number:>3}  {one_line(point.prompt, 50)}  ({state})"))


def _report(rewound: Rewound, point: RewindPoint, session_id: str, *, dry_run: bool) -> None:
    where = f"prompt {point.number} of session {session_id[:8]}, “{one_line(point.prompt, 50)}”"
    would, did = ("Would redo", "Redid") if rewound.is_redo else ("Would undo", "Undid")
    verb = would if dry_run else did
    files = count(len(rewound.paths), "file")
    lines = [f"{verb} {f'the conversation and {files}' if rewound.conversation else files}, from {where}"]
    changes = [change for change in rewound.changes if not change.is_of_folder and not change.is_of_cache]
    lines += (f"  {'restored' if one.after else 'removed '} {_shown(one.path)}" for one in changes[:_MOST_LISTED])
    if len(changes) > _MOST_LISTED:
        lines.append(f"  and {len(changes) - _MOST_LISTED:,} more")
    leftovers = (
        (rewound.kept, "Kept as you left it: {}."),
        (rewound.lost, "Not undone, since no checkpoint holds it: {}."),
        (rewound.failed, "Could not write {}."),
        (rewound.conflicts, "Conflict: {} may hold work of yours. Run again with --force or --keep-mine."),
    )
    lines += (text.format(some([_shown(path) for path in paths], 10)) for paths, text in leftovers if paths)
    if not dry_run and not rewound.is_redo and (rewound.changes or rewound.conversation):
        lines.append("`treadle undo --redo` takes this back.")
    sys.stdout.buffer.write(harmless("\n".join(lines) + "\n").encode())


def _shown(path: str) -> str:
    return path.removeprefix(os.getcwd() + "/").replace("\n", "\\n")
