"""`treadle permissions`"""

import argparse
import asyncio
import sys
from pathlib import Path

from treadle.app import settings
from treadle.app.safety.inspection import explain
from treadle.app.settings.stored_rules import add_rule, change_rules, settings_file, stored_rules
from treadle.cli.parser import Parser
from treadle.cli.stderr import warn
from treadle.core.effects import MODES
from treadle.core.errors import TreadleError
from treadle.core.events import Always
from treadle.core.text import harmless
from treadle.policy.rules import ACTIONS, Anchors, parse_rule, split_rules


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle permissions")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="the rules in force here, with their files (the default)")
    add = commands.add_parser("check", help="what would happen to a call, and why").add_argument
    add("call", metavar="CALL", help="such as 'Bash(git push origin main)' or 'Edit(src/app.py)'")
    add("--permission-mode", choices=MODES, metavar="MODE")
    add("--settings", metavar="FILE|JSON")
    add("--trust", action="store_true")
    add("--add-dir", nargs="+", action="extend", default=[], metavar="DIR")
    for flag in ("allowed", "disallowed"):
        add(f"--{flag}Tools", f"--{flag}-tools", nargs="+", action="extend", default=[], metavar="RULE")
    for action in ACTIONS:
        add = commands.add_parser(action, help=f"store a rule to {action}, for this project").add_argument
        add("rule", metavar="RULE")
        add("--everywhere", action="store_true", help="for every project")
    commands.add_parser("remove", help="remove a stored rule").add_argument("rule", metavar="RULE")
    return parser


def main(arguments: list[str]) -> int:
    parser = build_parser()
    args = parser.parse_args(arguments or ["list"])

    root = Path.cwd().resolve()
    if args.command == "list":
        rules = _loaded(root, None, {}, trust=False).rules
        for rule in sorted(rules, key=lambda rule: ACTIONS.index(rule.action)):
            print(harmless(f"{rule.action:<6}{rule}  ({rule.source})"))
        if not rules:
            print("There are no rules.", file=sys.stderr)
    elif args.command == "check":
        given = {"allow": split_rules(args.allowedTools), "deny": split_rules(args.disallowedTools)}
        given["additionalDirectories"] = args.add_dir
        flags = given | ({"defaultMode": args.permission_mode} if args.permission_mode else {})
        loaded = _loaded(root, args.settings, flags, trust=args.trust)
        print(harmless("\n".join(asyncio.run(explain(root, loaded, args.call)))))
    elif args.command == "remove":
        _remove(root, args.rule)
    elif parse_rule(args.rule, args.command, "", Anchors()):
        path, doubt = add_rule(root, Always.EVERYWHERE if args.everywhere else Always.PROJECT, args.command, args.rule)
        if doubt:
            warn(doubt)
        print(harmless(f"Stored in {path}"))
    else:
        parser.error(harmless(f"{args.rule!r} is not a rule like Tool or Tool(pattern)"))
    return 0


def _remove(root: Path, text: str) -> None:
    if not (found := [rule for rule in stored_rules(root) if rule.text == text]):
        files = " or ".join(str(settings_file(root, scope)) for scope in (Always.PROJECT, Always.EVERYWHERE))
        raise TreadleError(f"{text} is not in {files}. `treadle permissions` shows where each rule is.")
    for rule in found:
        change_rules(rule.path, rule.action, remove=[text])
        print(harmless(f"Removed from {rule.path}"))


def _loaded(root: Path, given: str | None, permissions: dict[str, object], *, trust: bool) -> settings.Loaded:
    loaded = settings.load(root, given, {"permissions": permissions}, trust=trust)
    warn(*loaded.warnings)
    return loaded
