"""`treadle memory`"""

import argparse
import asyncio
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.app.features.memory import Stores
from treadle.app.settings import Loaded, load
from treadle.app.settings.credentials import redactor_for
from treadle.cli.parser import Parser, add_settings_flags
from treadle.core.encoding import as_typed
from treadle.core.errors import TreadleError
from treadle.core.memory import KINDS, LONGEST_TEXT, Kind, Memory, Versioned
from treadle.core.text import count, harmless, one_line
from treadle.features.memory.command import ALIASES
from treadle.features.memory.memories import Change, Memories
from treadle.features.memory.showing import quoted
from treadle.store.memory.files import FileMemory
from treadle.store.sessions import Sessions

_MOST_FOUND = 10
_BY_WORDS = " The search went by words alone. To search by meaning too: treadle index --meaning"


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="treadle memory",
        description="What is remembered for this project and for you. A KEY may be words that only one memory has.",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, *, prints: bool = False, scoped: bool = False) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=summary)
        own.set_defaults(json=False, scope=None)
        add_settings_flags(own)
        if prints:
            own.add_argument("--json", action="store_true", help="one object a line")
        for scope, whose in (("user", "yours, for every project"), ("project", "this project's")) if scoped else ():
            own.add_argument(f"--{scope}", dest="scope", action="store_const", const=scope, help=whose)
        return own

    listing = command("list", "all of them, newest first (the default)", prints=True, scoped=True)
    listing.add_argument("--former", action="store_true", help="those that were replaced or forgotten")
    command("search", "by key, words or meaning", prints=True).add_argument("query", nargs="+", metavar="QUERY")
    command("show", "one, with its source", prints=True, scoped=True).add_argument("name", nargs="+", metavar="KEY")
    add = command("add", "save one", prints=True, scoped=True)
    add.add_argument("text", nargs="+", metavar="TEXT", help="- reads it from stdin")
    add.add_argument("--key", default="", help="its name; one that has it is replaced")
    add.add_argument("--kind", choices=KINDS, help="by default, fact; with --user, preference")
    edit = command("edit", "change one", prints=True, scoped=True)
    edit.add_argument("name", nargs=1, metavar="KEY")
    edit.add_argument("text", nargs="*", metavar="TEXT", help="without it, your editor opens")
    command("forget", "remove one", prints=True, scoped=True).add_argument("name", nargs="+", metavar="KEY")
    restore = command("restore", "bring back what was last replaced or forgotten", prints=True, scoped=True)
    restore.add_argument("name", nargs="*", metavar="KEY")
    command("purge", "erase for good all that was replaced or forgotten")
    command("path", "the folders that hold the files")
    sessions = command("sessions", "search what was said in this folder's sessions", prints=True)
    sessions.add_argument("query", nargs="+", metavar="QUERY")
    learn = command("learn", "ask a model now what a session has taught", prints=True)
    learn.add_argument("id", nargs="?", default="latest", metavar="SESSION")
    learn.add_argument("--model", default="", help="by default, the session's own")
    command("learned", "what each such request spent and saved; --json has all that it sent", prints=True)
    return parser


def main(arguments: list[str]) -> int:
    if not arguments or (arguments[0].startswith("--") and arguments[0] != "--help"):
        arguments = ["list", *arguments]
    arguments = [ALIASES.get(arguments[0], arguments[0]), *arguments[1:]]
    logging.getLogger("treadle").setLevel(logging.INFO)  # which is how a search tells that it lacked meaning
    logging.basicConfig(format="treadle: %(message)s")
    return asyncio.run(_run(build_parser().parse_args(arguments)))


async def _run(args: argparse.Namespace) -> int:
    root = Path.cwd().resolve()
    loaded = load(root, args.settings, {}, trust=args.trust)
    for warning in loaded.warnings:
        _remark(warning)
    if args.command in ("learn", "learned"):
        return await _learn(args, root, loaded)
    stores = Stores(root, loaded, redactor_for(loaded))
    try:
        await _carry_out(args, stores)
    finally:
        await stores.close()
    return 0


async def _carry_out(args: argparse.Namespace, stores: Stores) -> None:
    store = stores.store
    memories = Memories(store, stores.redactor.redact, "the user")
    match args.command:
        case "list":
            found = await (memories.former() if args.former else memories.all())
            _list([one for one in found if args.scope in (None, one.scope)], args, "Nothing is remembered here.")
            for fault in await store.faults() if isinstance(store, FileMemory) else ():
                _remark(f"Left out: {fault}")
        case "search":
            found = await memories.search(" ".join(args.query), _MOST_FOUND)
            _list(found, args, "No memory matches." + (_BY_WORDS if stores.embedder is None else ""))
        case "show":
            one = await memories.find(" ".join(args.name), args.scope)
            _print(one, f"{one.key}: {one.scope} {one.kind}, from {one.source}, {one.date}\n\n{one.text}", args)
        case "sessions":
            for passage in (passages := await stores.search_sessions(" ".join(args.query))):
                _print(passage, f"{quoted(passage)}\n", args)
            if not passages:
                _remark("No earlier session matches." + (_BY_WORDS if stores.embedder is None else ""))
        case "purge":
            erased = await store.purge() if isinstance(store, Versioned) else 0
            _print(erased, f"Erased {count(erased, 'former memory', 'former memories')}.", args)
        case "path":
            if not isinstance(store, FileMemory):
                raise TreadleError("The memories are not files. They are in the database that memory.url names.")
            for scope, folder in store.folders.items():
                _print(folder, f"{scope}\t{folder}", args)
        case _:
            change = await _planned(args, memories)
            way_back = " To undo that: treadle memory restore" if change.before and not change.is_needless else ""
            _print(change.memory, await memories.make(change) + way_back, args)


async def _planned(args: argparse.Namespace, memories: Memories) -> Change:
    if args.command == "add":
        kind: Kind = args.kind or ("preference" if args.scope == "user" else "fact")
        return await memories.adding(Memory(_text(args.text), "", args.scope or "project", kind), key=args.key)
    if args.command == "restore":
        return await memories.restoring(" ".join(args.name), args.scope)
    before = await memories.find(" ".join(args.name), args.scope)
    if args.command == "forget":
        return Change(before, None)
    from treadle.frontends.terminal.editor import edited

    if not args.text and not sys.stdin.isatty():
        raise TreadleError("There is no terminal for an editor. Give the new text after the key.")
    return memories.revising(before, replace(before, text=_text(args.text) or await edited(before.text)))


async def _learn(args: argparse.Namespace, root: Path, loaded: Loaded) -> int:
    from treadle.app.memory.learning import drawings_as_table, drawings_in, learn

    if args.command == "learned":
        drawings, otherwise = drawings_in(root), "Nothing has been drawn from a session yet."
    else:
        sessions = Sessions(root)
        if (session_id := sessions.find(args.id)) not in sessions.ids():
            raise TreadleError(f"That session belongs to {sessions.describe(session_id).cwd}. Run this there.")
        drawing = await learn(root, session_id, loaded, model=args.model, always=True)
        drawings, otherwise = [drawing] if drawing else [], "That session holds nothing new."
    for drawing, row in zip(drawings, drawings_as_table(drawings).rows, strict=True):
        _print(drawing, "  ".join(row), args)
    if not drawings:
        _remark(otherwise)
    return int(args.command == "learn" and any(drawing.error for drawing in drawings))


def _text(words: Sequence[str]) -> str:
    return as_typed(sys.stdin.buffer.read(LONGEST_TEXT * 5)) if words == ["-"] else " ".join(words)


def _list(memories: Sequence[Memory], args: argparse.Namespace, otherwise: str) -> None:
    for one in memories:
        _print(one, f"{one.key}  {one.date[:10]}  {one.scope} {one.kind}  {one_line(one.text, 200)}", args)
    if not memories:
        _remark(otherwise)


def _print(value: object, text: str, args: argparse.Namespace) -> None:
    data = msgspec.json.encode(value) if args.json else harmless(text).encode(errors="backslashreplace")
    sys.stdout.buffer.write(data + b"\n")


def _remark(text: str) -> None:
    print(harmless(text), file=sys.stderr)
