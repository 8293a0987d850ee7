"""The flags that are there only because Claude Code has them. None shows in --help, or loads for a plain run."""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treadle.cli.agent_flags import agent_options
from treadle.core.errors import TreadleError
from treadle.core.version import __version__

if TYPE_CHECKING:
    from treadle.app.claude.agent import ClaudeAgent
    from treadle.app.settings.layers import Extras, Layer
    from treadle.core.teams import Expert

_SOURCES = ("user", "project", "local")
_SMALLEST_THINKING_BUDGET = 1_024
_BARE = {
    "disableAllHooks": True,
    "diagnostics": {"enabled": False},
    "instructions": {"enabled": False},
    "memory": {"enabled": False},
}
# Each asks for what Treadle does in any case, or only for more on stderr.
_WITHOUT_EFFECT = ("--await-initialize", "--exclude-dynamic-system-prompt-sections", "--no-chrome", "--debug-to-stderr")
_SWITCHES = (
    "--allow-dangerously-skip-permissions",
    "--bare",
    "--dangerously-skip-permissions",
    "--disable-slash-commands",
    "--forward-subagent-text",
    "--include-hook-events",
    "--include-partial-messages",
    "--no-session-persistence",
    "--replay-user-messages",
    "--safe-mode",
)
_FOR_STREAMS = ("permission_prompt_tool", "replay_user_messages", "resume_session_at", "resume_drops_turn")


def parse_with_claudes(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    _add_flags(parser)
    args, unknown = parser.parse_known_args(arguments)
    if flags := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
        from treadle.core.text import suggestion

        hint = suggestion(flags[0], parser._option_string_actions).removesuffix("?")
        parser.error(f"Treadle does not support {', '.join(flags)}" + (f".{hint}?" if hint else ""))
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if args.input_format == "text" and (name := next((one for one in _FOR_STREAMS if getattr(args, one)), "")):
        parser.error(f"--{name.replace('_', '-')} needs --input-format stream-json")
    if args.session_id and args.resume is not None and not args.fork_session:
        parser.error("--session-id needs --fork-session to go with --continue or --resume")
    if args.resume_session_at is not None and args.resume is None:
        parser.error("--resume-session-at needs --resume")
    if args.resume_drops_turn is not None and args.resume_session_at is None:
        parser.error("--resume-drops-turn needs --resume-session-at")
    if args.dangerously_skip_permissions:
        if args.permission_mode in ("plan", "dontAsk"):
            parser.error(f"--dangerously-skip-permissions would undo --permission-mode {args.permission_mode}")
        args.permission_mode = "bypassPermissions"
    args.has_claudes_flags = True
    return args


def _add_flags(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, help=argparse.SUPPRESS)
    for flag in (*_SWITCHES, *_WITHOUT_EFFECT):
        add(flag, action="store_true")
    add("-v", action="version", version=f"treadle {__version__}")
    add("-d", "--debug", nargs="?")
    add("-n", "--name", default="")
    add("--session-id", default="", type=str.lower)
    add("--resume-session-at")
    add("--resume-drops-turn")
    add("--agents")
    add("--plugin-dir", action="append", default=[])
    add("--setting-sources", type=_sources, default=_SOURCES)
    add("--system-prompt-file", dest="system_prompt", type=_text_in)
    add("--append-system-prompt-file", dest="append_system_prompt", type=_text_in)
    add("--system-prompt-snapshot", choices=("on", "off"))  # a prompt that has changed is sent as a note
    add("--permission-prompt-tool", choices=("stdio",))
    add("--permission-prompts", choices=("host", "none"), default="host")
    add("--thinking", choices=("adaptive", "enabled", "disabled"))
    add("--thinking-display", choices=("summarized", "omitted"))
    add("--max-thinking-tokens", type=int)
    add("--betas", nargs="+", choices=("context-1m-2025-08-07",))  # that window is now standard


def agent_for_flags(args: argparse.Namespace, options: dict[str, Any], *, is_headless: bool) -> "ClaudeAgent":
    """For the terminal app, or for -p. `options` are further arguments of Agent's."""
    from treadle.app.agent import loaded_of
    from treadle.app.claude.limits import objection_to_bypass, refuse_unkept_limits
    from treadle.app.settings.layers import given_layers

    root = Path.cwd().resolve()
    given = list(given_layers(args.settings, root))
    for layer in given:
        refuse_unkept_limits(layer)
    agent = claude_agent(args, extras_from(args), options)
    if loaded_of(agent).settings.permissions.mode == "bypassPermissions" and (why := objection_to_bypass(given, root)):
        raise TreadleError(why)
    if is_headless and (args.dangerously_skip_permissions or args.setting_sources is not _SOURCES):
        refuse_idle_guards(agent, args, given)
    return agent


def refuse_idle_guards(agent: "ClaudeAgent", args: argparse.Namespace, given: "list[Layer]") -> None:
    """For a run whose warnings nobody would read."""
    from treadle.app.agent import loaded_of
    from treadle.app.claude.limits import refuse_broken_guards, refuse_untrusted_guards
    from treadle.app.settings.layers import Layer
    from treadle.policy.rules import split_rules

    root = Path.cwd().resolve()
    bans = {"permissions": {"deny": split_rules(args.disallowedTools)}}
    for layer in (*given, Layer("--disallowedTools", bans, root)):
        refuse_broken_guards(layer)
    refuse_untrusted_guards(loaded_of(agent), root)


def extras_from(args: argparse.Namespace) -> "Extras":
    from treadle.app.settings.layers import Extras, Layer

    root = Path.cwd().resolve()
    sources = () if args.safe_mode else args.setting_sources
    values: dict[str, Any] = {"request": _thinking(args)} | (_BARE if args.bare or args.safe_mode else {})
    if "user" not in sources:
        values["personal"] = False
    if args.disable_slash_commands or args.safe_mode:
        values["skills"] = {"enabled": False}
    return Extras(
        layers=[Layer("the arguments", values, root)],
        project="project" in sources,
        local="local" in sources,
        asks_in_bypass=args.dangerously_skip_permissions or args.input_format == "stream-json",
        plugin_folders=[Path(folder).expanduser().resolve() for folder in args.plugin_dir],
        experts=_experts(args.agents) if args.agents else (),
    )


def claude_agent(args: argparse.Namespace, extras: "Extras", options: dict[str, Any]) -> "ClaudeAgent":
    """`options` are further arguments of Agent's."""
    from treadle.app.claude.agent import ClaudeAgent, FirstSession

    options = agent_options(args) | options
    options["model"] = None if options["model"] == "default" else options["model"]
    first = vars(args).setdefault("first_session", FirstSession(args.session_id, args.name))
    return ClaudeAgent(extras, first, keeps_logs=not args.no_session_persistence, **options)


def _thinking(args: argparse.Namespace) -> dict[str, Any]:
    wishes = {"thinking": args.thinking, "thinkingDisplay": args.thinking_display}
    if args.thinking == "disabled" or args.max_thinking_tokens == 0:
        wishes["thinking"] = "off"
    elif args.max_thinking_tokens:
        wishes["thinkingBudget"] = max(args.max_thinking_tokens, _SMALLEST_THINKING_BUDGET)
    return {name: value for name, value in wishes.items() if value}


def _experts(given: str) -> "list[Expert]":
    from treadle.app.claude.experts import experts_in
    from treadle.store.jsonfile import parse_object, read_object

    if given.lstrip().startswith("{"):
        return experts_in(parse_object(given, "--agents"))
    if not os.path.exists(given):
        raise TreadleError(f"--agents takes a JSON object or a file, and there is no file {given!r}.")
    return experts_in(read_object(Path(given)), os.path.abspath(given))


def _sources(text: str) -> list[str]:
    sources = text.replace(",", " ").split()
    if unknown := [one for one in sources if one not in _SOURCES]:
        raise argparse.ArgumentTypeError(f"there is no source {unknown[0]!r}; choose from {', '.join(_SOURCES)}")
    return sources


def _text_in(path: str) -> str:
    from treadle.core.encoding import read_text
    from treadle.core.errors import describe

    try:
        with open(os.path.expanduser(path), "rb") as file:
            return read_text(file)
    except (OSError, TreadleError) as error:
        raise argparse.ArgumentTypeError(describe(error)) from None
