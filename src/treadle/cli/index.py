"""`treadle index`"""

import argparse
import asyncio
import json
import os
import sys
from pathlib import Path

from msgspec.structs import asdict

from treadle.app import settings
from treadle.app.code_index import project_at
from treadle.app.models.embedding import ready_embedder, set_up_embedder
from treadle.cli.meter import Meter
from treadle.cli.parser import Parser, add_settings_flags
from treadle.cli.stderr import warn
from treadle.core.retrieval import Embedder
from treadle.core.text import count, harmless, well_formed
from treadle.features.code_search import showing
from treadle.retrieval import database_file, knowledge
from treadle.retrieval.database import delete
from treadle.retrieval.index import ProjectIndex

_MOST_PROBLEMS = 10


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle index", description="The index that CodeSearch uses in this folder.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=summary)
        add_settings_flags(one)
        return one

    update = command("update", "read and embed what has changed (the default)")
    add = command("add", "add a folder of Markdown, text, HTML and PDF as a knowledge base")
    for one in (update, add):
        one.add_argument("--meaning", action="store_true", help="set up search by meaning, which downloads a model")
    for one in (add, command("remove", "take such a folder out again")):
        one.add_argument("folder", metavar="FOLDER")
    command("status", "what the index holds")
    for name, what, summary in (
        ("search", "QUERY", "find passages by name, words or meaning"),
        ("definition", "NAME", "where a name is defined"),
        ("references", "NAME", "where a name is used"),
        ("importers", "FILE", "the files that import one"),
    ):
        one = command(name, summary)
        one.add_argument("words", nargs="+", metavar=what)
        one.add_argument("--limit", type=_positive, metavar="N", help="the most hits to show")
        one.add_argument("--json", action="store_true", help="one object a line")
    drawn = command("map", "the most used files and their definitions")
    drawn.add_argument("words", nargs="*", metavar="TOPIC|FOLDER")
    drawn.add_argument("--tokens", type=_positive, default=1_500, metavar="N", help="its size (default 1,500)")
    command("clear", "delete the index, but not the list of added folders")
    return parser


def main(arguments: list[str]) -> int:
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help")):
        arguments = ["update", *arguments]
    args = build_parser().parse_args(arguments)
    root = Path.cwd().resolve()
    if args.command == "clear":
        delete(database_file(root))
        print("The index is deleted.")
        return 0
    loaded = settings.load(root, args.settings, {}, trust=args.trust)
    warn(*loaded.warnings)
    if args.command in ("add", "remove"):
        change = knowledge.add_folder if args.command == "add" else knowledge.remove_folder
        change(root, Path(args.folder).expanduser().resolve())
    return asyncio.run(_run(args, root, loaded))


async def _run(args: argparse.Namespace, root: Path, loaded: settings.Loaded) -> int:
    meter = Meter()
    embedder = await set_up_embedder(loaded, meter.show) if getattr(args, "meaning", False) else ready_embedder(loaded)
    index = ProjectIndex(project_at(root, loaded), embedder, works_ahead=False, report=meter.show)
    try:
        if "words" in args:
            text = await _answer(index, args)
        else:
            if args.command != "status":
                await index.update()
            text = await _status(index, root, embedder)
    finally:
        meter.clear()
        await index.close()
    if text:
        print(harmless(well_formed(text)))
    else:
        print("Nothing was found.", file=sys.stderr)
    if index.shortfall:
        warn(f"{index.shortfall} Run `treadle index`.")
    return int(not text)


async def _answer(index: ProjectIndex, args: argparse.Namespace) -> str:
    query = " ".join(args.words)
    match args.command:
        case "map":
            is_place = bool(query) and os.path.exists(query)
            return await index.map(args.tokens, about="" if is_place else query, under=query if is_place else "")
        case "search":
            text = showing.passages(hits := await index.search(query, args.limit or 8), query)
        case "definition":
            text = showing.definitions(hits := await index.definitions(query, args.limit or 8))
        case "references":
            text = showing.lines(hits := await index.references(query, args.limit or sys.maxsize))
        case _:
            text = showing.lines(hits := (await index.importers(query))[: args.limit])
    return "\n".join(json.dumps(asdict(hit), ensure_ascii=False) for hit in hits) if args.json else text


async def _status(index: ProjectIndex, root: Path, embedder: Embedder | None) -> str:
    census, path = await index.census(), database_file(root)
    held = ", ".join([count(census.files, "file"), count(census.passages, "passage"), count(census.symbols, "symbol")])
    meaning = "not set up: run `treadle index --meaning`"
    if embedder:
        meaning = f"{embedder.name}, {census.embedded:,} embedded, {census.unembedded:,} to go"
    size = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
    rows = [("Holds", held), ("Meaning", meaning), ("Stored", f"{path}, {size / 10**6:.1f} MB")]
    if index.lack:
        rows.append(("Symbols", index.lack))
    if census.waiting:
        rows.append(("To read", count(census.waiting, "file")))
    added = knowledge.knowledge_folders(root)
    rows += (("Added", f"{one}{'' if knowledge.is_in_place(one) else ' (missing)'}") for one in added)
    rows += (("Not read", f"{name}: {problem}") for name, problem in census.problems[:_MOST_PROBLEMS])
    if rest := census.problems[_MOST_PROBLEMS:]:
        rows.append(("Not read", f"{len(rest):,} more"))
    return "\n".join(f"{topic:<10}{text}" for topic, text in rows)


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 10**9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to a billion")
    return int(text)
