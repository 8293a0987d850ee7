"""`treadle plugin`"""

import argparse
import sys
from pathlib import Path

from treadle.cli.parser import Parser
from treadle.cli.stderr import warn
from treadle.core.errors import TreadleError
from treadle.core.text import harmless


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle plugin", description="Install and list Claude Code plugins.")
    actions = parser.add_subparsers(dest="action")
    add = actions.add_parser("add", help="show what a plugin would run, and install or update it").add_argument
    add("source", metavar="FOLDER|URL", help="a git URL may end in #BRANCH, #TAG or #COMMIT")
    add("name", nargs="?", metavar="NAME", help="which one, if the source is a marketplace")
    add("-y", "--yes", action="store_true", help="do not ask")
    actions.add_parser("list", help="plugins, and the Python extensions on offer")
    actions.add_parser("remove", help="uninstall one").add_argument("name", metavar="NAME")
    return parser


def main(arguments: list[str]) -> int:
    args = build_parser().parse_args(arguments)
    if args.action == "add":
        return _add(args.source, args.name, asks=not args.yes)
    if args.action == "remove":
        from treadle.app.plugins.installing import remove

        remove(args.name)
        print(harmless(f"Removed {args.name}."))
    else:
        _list()
    return 0


def _add(source: str, wanted: str | None, *, asks: bool) -> int:
    from treadle.app.plugins.fetching import fetch, shown
    from treadle.app.plugins.installed import Installed, folder_of
    from treadle.app.plugins.installing import install, scratch_folder
    from treadle.app.plugins.report import what_it_holds
    from treadle.app.settings import plugin_layers

    with scratch_folder() as scratch:
        name, copy = fetch(source, wanted, scratch)
        plugin = Installed(name, copy, source).read(Path.cwd(), {})
        plugin_layers(plugin)  # which refuses what could not be loaded
        parts = what_it_holds(plugin)
        lines = [f"{name}: {plugin.description}".removesuffix(": ")]
        for heading, entries in parts.items():
            lines += ["", f"{heading}:", *("  " + entry.replace("\n", "\n    ") for entry in entries)]
        print(harmless("\n".join(lines)), end="\n\n", flush=True)
        if not parts.keys() - {"Not used"}:
            raise TreadleError(f"{shown(source)} has no skills, commands, hooks or servers that Treadle can use.")
        if asks and not _agrees("Replace the installed one?" if folder_of(name).exists() else "Install it?"):
            print("Nothing was installed.", file=sys.stderr)
            return 1
        install(name, copy, shown(source))
    print(f"Installed {name}. It applies from the next session on.")
    return 0


def _agrees(question: str) -> bool:
    if not sys.stdin or not sys.stdin.isatty():
        raise TreadleError("Nothing was installed, as nobody is here to ask. If you accept the above, pass --yes.")
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes", "是")
    except EOFError:
        return False


def _list() -> None:
    from treadle.app.entry_points import offered
    from treadle.app.plugins.installed import installed
    from treadle.app.settings import load

    root = Path.cwd().resolve()
    loaded = load(root, None, {}, trust=False)
    in_use = {plugin.root for plugin in loaded.plugins}
    rows = [(one.key, str(one.folder.resolve()) in in_use, one.source) for one in installed(root, [])]
    rows += ((name, name in loaded.settings.extensions, f"Python: {one.value}") for name, one in offered().items())
    width = max((len(name) for name, _, _ in rows), default=0)
    lines = [f"{name:<{width}}  {'on ' if is_on else 'off'}  {source}" for name, is_on, source in rows]
    print(harmless("\n".join(lines)) or "There are no plugins. `treadle plugin add FOLDER|URL` installs one.")
    warn(*loaded.warnings)
