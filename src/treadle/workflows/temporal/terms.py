"""How the user's settings bind a step on a machine that has settings of its own."""

from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from treadle.app.agent import Agent, loaded_of, options_of, with_options
from treadle.app.settings.keys import Settings
from treadle.core.context import Context
from treadle.core.effects import Mode, RunCommand
from treadle.core.errors import TreadleError
from treadle.core.messages import USERS_CALL, ToolCall
from treadle.engine.context import SessionContext
from treadle.policy.decide import Standing, judge
from treadle.policy.findings import Kind
from treadle.policy.rules import REGISTRIES, Anchors, Rule, escaped
from treadle.workflows.plan import Leaf, Run, Use
from treadle.workflows.temporal.messages import Assignment, Ban, Terms

_STRICTEST_FIRST: tuple[Mode, ...] = ("plan", "dontAsk", "default", "acceptEdits", "auto", "bypassPermissions")
_CHOICES = {"model": "model", "fallbackModel": "fallback_model", "effort": "effort"}
_ON_PATHS = ("read", "edit", "write", "notebookedit", "grep", "glob")
_USERS = "the settings of the run's user"
_Cap = TypeVar("_Cap", int, float)


class Bound(NamedTuple):
    agent: Agent
    approves: bool  # whether the call that a step names counts as approved
    remarks: list[str]


def terms_of(agent: Agent, top: Path) -> Terms:
    """A model counts only if a flag names it, since the workers' keys may be for others."""
    options, settings = options_of(agent), loaded_of(agent).settings
    if settings.permissions.ask_always:
        raise TreadleError("The setting permissions.askAlways asks about every call, and nobody attends a worker.")
    bans = [_portable(rule, top) for rule in loaded_of(agent).rules if rule.restricts]
    if not settings.sandbox.network.allow_registries:
        bans += (Ban("ask", "WebFetch", f"domain:{host}") for host in REGISTRIES)
    return Terms(
        mode=settings.permissions.mode,
        bans=tuple(dict.fromkeys(bans)),
        choices={name: value for name, value in loaded_of(agent).layers[-1].values.items() if name in _CHOICES},
        system_prompt=options.system_prompt,
        append_system_prompt=options.append_system_prompt,
        tools=None if options.builtin_tools is None else tuple(options.builtin_tools),
        turns=settings.max_turns,
        tokens=settings.max_total_tokens,
        dollars=settings.max_budget_usd,
        seconds=settings.max_seconds,
    )


def bind(own: Agent, assignment: Assignment, top: Path) -> Bound:
    """The worker's agent, with the stricter of each setting."""
    options, settings, terms = options_of(own), loaded_of(own).settings, assignment.terms
    ceiling = settings.permissions.mode
    mode = min(ceiling, terms.mode, key=_STRICTEST_FIRST.index)
    remarks = []
    if mode != terms.mode:
        remarks.append(f"A worker allows only {mode} mode, so steps there do not get {terms.mode}.")
    approves = ceiling == "bypassPermissions"
    if _is_users_own(assignment) and not approves and mode != "plan":
        # The user has approved a step that they wrote, so only the worker's mode is left to apply.
        mode, remarks = ceiling, []
    choices = {name: value for name, value in terms.choices.items() if name in _CHOICES}
    chosen = msgspec.convert(choices, Settings)
    settings = replace(
        settings,
        permissions=replace(settings.permissions, default_mode=mode),
        max_turns=_least(settings.max_turns, terms.turns),
        max_total_tokens=_least(settings.max_total_tokens, terms.tokens),
        max_budget_usd=_least(settings.max_budget_usd, terms.dollars),
        **{_CHOICES[name]: getattr(chosen, _CHOICES[name]) for name in choices},
    )
    anchors = Anchors(str(options.root), str(Path.home().resolve()), str(top))
    rules = (*loaded_of(own).rules, *(_rule(ban, anchors) for ban in terms.bans))
    borrowed = "" if "model" in choices else loaded_of(own).model_borrowed_from
    tools = options.builtin_tools
    if terms.tools is not None:
        tools = [name for name in terms.tools if tools is None or name in tools]
    added = "\n\n".join(filter(None, (options.append_system_prompt, terms.append_system_prompt)))
    agent = with_options(
        own,
        loaded=replace(loaded_of(own), settings=settings, rules=rules, model_borrowed_from=borrowed),
        builtin_tools=tools,
        system_prompt=options.system_prompt if terms.system_prompt is None else terms.system_prompt,
        append_system_prompt=added or None,
    )
    return Bound(agent, approves, remarks)


async def counts_as_a_script(action: Leaf, context: Context) -> bool:
    """Whether it is a command that a worker in auto mode would ask about only as it cannot be read, like `x | bash`.

    That mode runs any script in the sandbox, so this gives a step nothing more.
    """
    if not (isinstance(action, Run) and isinstance(context, SessionContext) and context.mode == "auto"):
        return False
    call = ToolCall(USERS_CALL, "Bash", {"command": action.command})
    examined = await context.gate.permission.examine(call, [RunCommand(action.command)], "model")
    own = replace(context.policy, rules=tuple(rule for rule in context.policy.rules if rule.source != _USERS))
    verdicts = [(judge(own, Standing("auto"), examined, finding), finding.kind) for finding in examined.findings]
    doubts = {(verdict.decided_by, kind) for verdict, kind in verdicts if verdict.action != "allow"}
    return examined.sandboxed and not own.ask_always and doubts == {("mode", Kind.UNREADABLE)}


def _is_users_own(assignment: Assignment) -> bool:
    """Whether no model decides what the step does."""
    action = assignment.order.action
    return isinstance(action, Run) or (isinstance(action, Use) and action.tool not in ("Agent", "Task", "Skill"))


def _least(own: _Cap | None, asked: _Cap | None) -> _Cap | None:
    return min(filter(None, (own, asked)), default=None)


def _portable(rule: Rule, top: Path) -> Ban:
    ban = Ban("deny" if rule.action == "deny" else "ask", rule.tool, rule.pattern)
    if not rule.pattern or rule.tool.lower() not in _ON_PATHS:
        return ban
    glob, start = rule.anchored(), f"{escaped(str(top))}/"
    if rule.matches_path(str(top)):
        return replace(ban, pattern="", inside=True)
    if glob.startswith(start):
        return replace(ban, pattern=glob.removeprefix(start), inside=True)
    above, anywhere, rest = glob.partition("/**/")
    if anywhere and start.startswith(f"{above}/"):  # as ~/**/.env, which reaches into the project
        return replace(ban, pattern=f"//**/{rest}")
    return ban if rule.pattern.startswith("~") else replace(ban, pattern=f"/{glob}")


def _rule(ban: Ban, anchors: Anchors) -> Rule:
    pattern = f"//{escaped(anchors.source).lstrip('/')}/{ban.pattern}" if ban.inside else ban.pattern
    return Rule(ban.action, ban.tool, pattern, _USERS, anchors)
