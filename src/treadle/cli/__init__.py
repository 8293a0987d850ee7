"""The `treadle` command. Each subcommand is a small module, imported only when it is used.

Start at `run.py`, which is `treadle` and `treadle -p`.
"""

import os
import sys

from treadle.core.version import __version__

SUBCOMMANDS = {
    "undo": "take back the agent's changes",
    "audit": "list each call and decision, or verify the logs",
    "trace": "show a session's timeline, or what the model was sent",
    "replay": "play a session back, or fork it at a step",
    "why": "say which layer of a run most likely failed",
    "permissions": "list, check or change rules",
    "doctor": "show what is in force, and try the sandbox",
    "sessions": "list, show, export or delete sessions",
    "models": "list the models that you can reach, with window and price",
    "usage": "chart what has been spent, by day, project and model",
    "index": "index this project, search it, or add documents",
    "memory": "list, search, add or forget memories",
    "mcp": "add, list, test or log in to MCP servers, start writing one, or serve as one",
    "plugin": "install, list or remove plugins",
    "workflow": "run, resume, check or draw a graph of steps",
    "worker": "take the steps of workflows from Temporal",
    "serve": "serve sessions as an HTTP API and a web app",
    "complete": "fill in the code at a place in a file",
    "lsp": "serve tab completion to an editor",
    "acp": "work inside an editor, by the Agent Client Protocol",
    "review": "review the working tree, a commit, a range or a pull request",
    "eval": "run cases that measure an agent, compare two, or make one from a session",
    "trust": "accept this project's own settings",
    "completion": "print a completion script for bash, zsh or fish",
}


def main() -> int:
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # closed, as by 2>&-
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: SIM115
    if getattr(sys.stdout, "encoding", "utf-8") != "utf-8":  # the locale may lack a character of a name
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        print(f"treadle {__version__}")
        return 0
    name = arguments.pop(0) if arguments and arguments[0] in SUBCOMMANDS else "run"
    try:
        from importlib import import_module

        return int(import_module(f"treadle.cli.{name}").main(arguments))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader left, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    except Exception as error:
        if os.environ.get("TREADLE_DEBUG"):
            raise
        from treadle.core.errors import describe
        from treadle.core.text import harmless

        print(f"treadle: {harmless(describe(error))}", file=sys.stderr)
        return 1
