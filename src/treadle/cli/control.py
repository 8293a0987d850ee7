"""`treadle --input-format stream-json`, which is how the Claude Agent SDK starts its command."""

import argparse
import asyncio
from functools import partial
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from treadle.app.agent import loaded_of
from treadle.app.claude.agent import OverallBudget
from treadle.app.claude.backstage import Backstage
from treadle.app.claude.experts import experts_in
from treadle.app.claude.limits import (
    SandboxTerms,
    objection_to_bypass,
    refuse_unkept_limits,
    stand_ins_for,
    with_sandbox_terms,
)
from treadle.app.settings.checking import check
from treadle.app.settings.layers import Layer, given_layers
from treadle.cli.claude_flags import claude_agent, extras_from, parse_with_claudes, refuse_idle_guards
from treadle.cli.run import build_parser, check_flags, collect_garbage_again, run_options
from treadle.core.errors import TreadleError
from treadle.frontends.control import serve
from treadle.frontends.control.launch import Greeting, Launch
from treadle.policy.rules import split_rules

_NO_BYPASS = "To turn on bypassPermissions later, start with --allow-dangerously-skip-permissions."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The SDK shows its user what comes on stdout, and of an exit only the code."""
        stop = "" if message.endswith("?") else "."
        raise TreadleError(message[0].upper() + message[1:] + stop)


def main(arguments: list[str]) -> int:
    if "--help" in arguments or "-h" in arguments:
        build_parser().print_help()
        return 0
    collect_garbage_again()
    return asyncio.run(serve(partial(_launch, arguments)))


def _launch(arguments: list[str], greeting: Greeting) -> Launch:
    args, asked = _parsed(arguments), greeting.request
    layers, terms = _given_settings(args.settings, greeting)
    args.settings = None  # `layers` hold them now
    args.name = args.name or asked.title
    if asked.servers:
        args.mcp_config.append({"mcpServers": asked.servers})
    args.disallowedTools += asked.disallowed_tools
    args.disallowedTools += stand_ins_for(split_rules(args.disallowedTools))
    args.add_dir += asked.additional_directories
    args.plugin_dir += (plugin.path for plugin in asked.plugins)
    extras = extras_from(args)
    extras = replace(
        extras,
        layers=[_unasked_work(args), *layers, *extras.layers],
        experts=[*extras.experts, *experts_in(asked.agents)],
        skills=asked.skills,
        hooks=greeting.hooks,
        program=greeting.relay,
    )
    options = run_options(args) | asked.agent_options
    budgets = [OverallBudget(args.max_budget_usd)] if args.max_budget_usd else []
    backstage = Backstage()
    agent = claude_agent(args, extras, options | {"extensions": [backstage, *budgets]})
    refuse_idle_guards(agent, args, layers)
    if terms.allows_commands:
        agent.allow_sandboxed_commands()
    mode = loaded_of(agent).settings.permissions.mode
    may_bypass = args.allow_dangerously_skip_permissions or mode == "bypassPermissions"
    return Launch(
        agent=agent,
        backstage=backstage,
        needs_sandbox=terms.is_required,
        resume=args.resume,
        fork=args.fork_session,
        resume_at=args.resume_session_at,
        drops_turn=args.resume_drops_turn,
        can_ask=args.permission_prompt_tool == "stdio" and args.permission_prompts == "host",
        objection_to_bypass=objection_to_bypass(layers, Path.cwd().resolve()) or ("" if may_bypass else _NO_BYPASS),
        has_commands=not args.disable_slash_commands,
        replays=args.replay_user_messages,
        partial=args.include_partial_messages,
        hook_events=args.include_hook_events,
        subagent_text=args.forward_subagent_text or asked.forward_subagent_text,
    )


def _parsed(arguments: list[str]) -> argparse.Namespace:
    parser = build_parser(_Parser)
    args = parse_with_claudes(parser, arguments)
    check_flags(args, parser, is_headless=True)
    if args.output_format != "stream-json":
        parser.error("--input-format stream-json needs --output-format stream-json")
    if args.prompt:
        parser.error("with --input-format stream-json, prompts come on stdin")
    return args


def _given_settings(flag: str | None, greeting: Greeting) -> tuple[list[Layer], SandboxTerms]:
    root, terms = Path.cwd().resolve(), SandboxTerms()
    if flag and greeting.request.settings:
        raise TreadleError("Give settings with --settings or in `initialize`, and not in both.")
    layers = []
    for layer in given_layers(flag or greeting.request.settings, root):
        list(check(layer))  # only for what it raises
        values, terms = with_sandbox_terms(layer.values)
        refuse_unkept_limits(layer := replace(layer, values=values))
        layers.append(layer)
    return layers, terms


def _unasked_work(args: argparse.Namespace) -> Layer:
    """No program expects money to be spent after its end, an offer to run its tests, or a command without Bash."""
    may_run = args.tools in (None, ["default"]) or "Bash" in split_rules(args.tools)
    values = {"memory": {"learn": False}, "verify": {"detect": False} if may_run else {"enabled": False}}
    return Layer("the arguments", values, Path.cwd().resolve())
