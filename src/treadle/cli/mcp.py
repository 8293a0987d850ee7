"""`treadle mcp`, with Claude Code's syntax."""

import argparse
import os
import re
import sys
from pathlib import Path

from treadle.cli import mcp_serve
from treadle.cli.parser import Parser
from treadle.cli.stderr import warn
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.text import harmless

_SCOPES = ("local", "project", "user")
_ON_ONE_SERVER = {
    "test": "connect to a server, and show what it offers or why it fails",
    "login": "log in to a remote server, in the browser",
    "logout": "delete a server's tokens",
    "approve": "show how a server's tools and instructions have changed, and accept that",
}


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="treadle mcp")
    commands = parser.add_subparsers(dest="command", required=True)
    usage = "treadle mcp add [options] NAME -- COMMAND [ARGUMENT ...]\n       treadle mcp add [options] NAME URL"
    add = commands.add_parser("add", help="store a server", usage=usage).add_argument
    add("name", metavar="NAME")
    add("target", nargs="*", metavar="COMMAND|URL")
    add(
        "-s",
        "--scope",
        choices=_SCOPES,
        default="local",
        help="you in this project (default), .mcp.json, or you everywhere",
    )
    add("-t", "--transport", choices=("stdio", "http", "sse"), help="by default, http for a URL")
    add("-e", "--env", action="append", default=[], metavar="KEY=VALUE")
    add("-H", "--header", action="append", default=[], metavar='"NAME: VALUE"')
    add("--client-id", help="of an OAuth client that you have registered")
    add("--client-secret", action="store_true", help="ask for its secret, or take it from MCP_CLIENT_SECRET")
    add("--callback-port", type=int, metavar="PORT", help="in its redirect address, http://localhost:PORT/callback")
    add = commands.add_parser("add-json", help="store a server's entry as it is").add_argument
    add("name", metavar="NAME")
    add("json", metavar="JSON")
    add("-s", "--scope", choices=_SCOPES, default="local")
    add = commands.add_parser("remove", help="remove a stored server").add_argument
    add("name", metavar="NAME")
    add("-s", "--scope", choices=_SCOPES, help="needed if several have it")
    for name, what in {"list": "connect to each server, and show how it is (the default)", **_ON_ONE_SERVER}.items():
        add = commands.add_parser(name, help=what, aliases=["get"] if name == "test" else []).add_argument
        add("name", metavar="NAME", nargs="?" if name in ("list", "test") else None)
        add("--mcp-config", nargs="+", action="extend", default=[], metavar="FILE|JSON")
        add("--trust", action="store_true")
    add = commands.add_parser("new", help="write a Python server with a test, in a new folder").add_argument
    add("name", metavar="NAME")
    mcp_serve.add_arguments(commands.add_parser("serve", help="be an MCP server, on stdio or HTTP"))
    return parser


def main(arguments: list[str]) -> int:
    parser, root = build_parser(), Path.cwd().resolve()
    if arguments[:1] == ["serve"]:
        return mcp_serve.serve(parser.parse_args(arguments), parser)
    end = arguments.index("--") if "--" in arguments and arguments[0] == "add" else len(arguments)
    args, rest = parser.parse_known_args(arguments[:end] or ["list"])
    if unknown := [word for word in rest if word.startswith("-") or args.command != "add"]:
        parser.error(f"unknown arguments: {' '.join(unknown)}. A server's own go after --")

    if args.command == "new":
        from treadle.app.mcp.scaffold import scaffold

        print(harmless(scaffold(Path(args.name))))
    elif args.command == "add":
        entry = _entry(args, [*args.target, *rest, *arguments[end + 1 :]])  # which may correct args.name
        _store(root, args, entry)
    elif args.command == "add-json":
        from treadle.store.jsonfile import parse_object

        _store(root, args, parse_object(args.json, "The entry"))
    elif args.command == "remove":
        from treadle.app.settings.stored_servers import remove_server

        print(harmless(f"Removed from {remove_server(root, args.scope, args.name)}"))
    else:
        import asyncio

        return asyncio.run(_connect_and_run(root, args))
    return 0


def _store(root: Path, args: argparse.Namespace, entry: Json) -> None:
    from treadle.app.settings.stored_servers import add_server

    path = add_server(root, args.scope, args.name, entry)
    if args.scope == "project":
        print(harmless(f"Stored in {path}. `treadle trust` lets it run."))
    else:
        print(harmless(f"Stored in {path}. `treadle mcp test {args.name}` tries it."))


def _entry(args: argparse.Namespace, words: list[str]) -> Json:
    settings = list(args.env)
    while settings and re.match(r"\w+=", args.name) and words:  # -e A=1 B=2 NAME
        settings.append(args.name)
        args.name = words.pop(0)
    while settings and words and re.match(r"\w+=", words[0]):  # NAME -e A=1 B=2
        settings.append(words.pop(0))
    if not words:
        raise TreadleError("Give the server's command after --, or its URL.")
    transport = args.transport or ("http" if re.match(r"(?i)https?://", words[0]) else "stdio")
    if transport == "stdio":
        if args.header or args.client_id:
            raise TreadleError("Headers and logins are for a server with a URL.")
        return {"type": transport, "command": words[0], "args": words[1:], "env": _pairs(settings, "=", "KEY=VALUE")}
    if settings:
        raise TreadleError("--env is for a server with a command. For one with a URL, use --header.")
    headers = _pairs([*args.header, *words[1:]], ":", '"NAME: VALUE"')
    oauth = {"clientId": args.client_id, "callbackPort": args.callback_port, "clientSecret": _client_secret(args)}
    entry = {"headers": {name: value.strip() for name, value in headers.items()}, "oauth": _without_empty(oauth)}
    return {"type": transport, "url": words[0], **_without_empty(entry)}


def _pairs(texts: list[str], mark: str, form: str) -> dict[str, str]:
    if not all(re.match(rf"[\w.-]+{mark}", text) for text in texts):
        raise TreadleError(f"Write each like {form}.")  # and not which, as it may be a secret
    return {name: value for name, _, value in (text.partition(mark) for text in texts)}


def _client_secret(args: argparse.Namespace) -> str:
    from getpass import getpass

    if not args.client_secret:
        return ""
    if args.scope == "project":  # a file that is shared
        return "${MCP_CLIENT_SECRET}"
    if not (os.environ.get("MCP_CLIENT_SECRET") or os.isatty(0)):
        raise TreadleError("With no terminal to ask in, --client-secret needs the variable MCP_CLIENT_SECRET.")
    return os.environ.get("MCP_CLIENT_SECRET") or getpass("Client secret: ")


def _without_empty(values: Json) -> Json:
    return {key: value for key, value in values.items() if value}


async def _connect_and_run(root: Path, args: argparse.Namespace) -> int:
    from treadle.app import settings
    from treadle.app.features.mcp import standalone
    from treadle.app.settings.mcp_sources import given_servers
    from treadle.core.display import Table
    from treadle.features.mcp import NO_SERVERS, managing
    from treadle.features.mcp.tools import server_named

    loaded = settings.load(root, None, {}, trust=args.trust).with_servers(given_servers(args.mcp_config), only=False)
    warn(*loaded.warnings)
    async with standalone(root, loaded) as (servers, redact):

        def show(table: Table) -> None:
            width = max(len(row[0]) for row in table.rows)
            for first, *others in table.rows:
                print(harmless(redact(f"{first:<{width}}  {'  '.join(others)}".rstrip().replace("\n", "\n    "))))

        chosen = [server_named(args.name, servers)] if args.name else list(servers.values())
        if not chosen:
            print(NO_SERVERS, file=sys.stderr)
            return 0
        if args.command == "logout":
            await chosen[0].log_out()
            print(harmless(f"Logged out of {args.name}."))
            return 0
        await managing.settle(chosen)
        if args.command == "login":
            await chosen[0].log_in(lambda address: print(harmless(f"Log in at {address}"), flush=True))
        if args.command == "approve" and chosen[0].state == "connected":
            print(harmless(redact(managing.approve(chosen[0]).patch or managing.UNCHANGED)))
        if args.command in ("test", "get"):
            for server in chosen:
                show(managing.details(server))
        else:
            show(managing.overview(chosen))
        return int(args.command != "list" and any(server.state != "connected" for server in chosen))
