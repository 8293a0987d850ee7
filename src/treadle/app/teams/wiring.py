"""Builds a subagent's session."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from treadle.app.features.budgets import Bookkeeper
from treadle.app.features.computer_use import computer_features
from treadle.app.features.instructions import project_features
from treadle.app.features.review import ReviewCommand
from treadle.app.features.skills import skill_features
from treadle.app.features.subagents import LazyTeam
from treadle.app.features.web import web_features
from treadle.app.models.lineups import Lineups
from treadle.app.models.outfits import Outfitter, tools_of
from treadle.app.safety import Safety
from treadle.app.setup import Setup
from treadle.app.teams.lending import lent, role_filter
from treadle.core.effects import Invoke
from treadle.core.errors import ToolError
from treadle.core.events import AgentStarted
from treadle.core.extension import Extension
from treadle.core.front_matter import split_front_matter
from treadle.core.prompts import sections
from treadle.core.protocols import Model, Shape
from treadle.core.teams import Expert, Task
from treadle.core.text import some
from treadle.engine.context import SessionContext
from treadle.engine.descent import ChildContext, Inherit, Kin
from treadle.engine.journal import Journal
from treadle.engine.lineup import Lineup, Seat
from treadle.features.code_search import Indexing
from treadle.features.code_search.checking import SyntaxCheck
from treadle.features.compaction import Compaction
from treadle.features.environment import Environment
from treadle.features.files import Files
from treadle.features.hooks import Hooks
from treadle.features.mcp import NoServers
from treadle.features.search import Search
from treadle.features.shell import Shell
from treadle.features.stuck import StuckWatch
from treadle.features.subagents import AgentTool
from treadle.features.todos import Todos
from treadle.features.tool_search import DeferredTools
from treadle.policy.decide import Policy, has_rule
from treadle.policy.rules import Anchors, parse_rule
from treadle.store.sessions import Opened

if TYPE_CHECKING:
    from treadle.features.mcp.extension import Mcp

PROMPTS = sections(__file__)


class Workplace(Struct, frozen=True):
    """A folder, with its sandbox and checkpoints."""

    setup: Setup
    safe: Safety
    inherit: Inherit = tuple


class Allowance:
    """How many more children the models may start, or follow up, for one prompt."""

    def __init__(self, most: int) -> None:
        self._most, self._used = most, 0

    def take(self) -> None:
        if self._used >= self._most:
            raise ToolError(f"The cap of {self._most} subagents (agents.maxTotal) is reached. Do the rest yourself.")
        self._used += 1


class Order(Struct, frozen=True, kw_only=True):
    """All that is settled about a child before it has its turn."""

    task: Task
    expert: Expert
    started: AgentStarted
    parent: SessionContext
    model: Model
    shape: Shape | None
    depth: int
    allowance: Allowance
    takes_up: bool  # its last run, which a restart has cut short

    @property
    def tools(self) -> list[str] | None:
        tools = self.expert.tools if self.task.tools is None else self.task.tools
        return None if tools is None else list(tools)


def wire_child(order: Order, place: Workplace, opened: Opened, team: LazyTeam) -> ChildContext:
    parent, settings = order.parent, team.setup.loaded.settings
    journal = Journal(opened.log, opened.past, team.setup.redactor)
    own = _own_policy(order, place)
    policy = replace(own, rules=(*place.inherit(parent.policy.rules), *own.rules))
    setup = replace(place.setup, session_id=opened.log.session_id, journal=journal, policy=policy, attended=False)

    outfitter, has_agent_tool = _outfitter(order, setup, team)
    lineups = Lineups(team.setup.loaded, outfitter)
    limits = parent.main.parts.limits
    turns = order.task.max_turns or order.expert.max_turns or settings.agents.max_turns
    parts = replace(
        parent.parts,
        journal=journal,
        host=setup.host,
        sandbox=place.safe.sandbox,
        checkpoints=place.safe.checkpoints,
        disk=place.safe.disk,
        lineup_for=lineups.named,
        seat_for=lineups.guest,
        users_tools=outfitter.users_tools,
        extensions=outfitter.extensions,
        policy=own,
        limits=replace(limits, turns=min(turns, limits.turns), seconds=None),
        shape=order.shape,
        may_delegate=parent.main.may_delegate and has_agent_tool,
    )
    context = ChildContext(parts, _lineup(order, lineups), Kin(parent, order.started, place.inherit))
    if order.tools and order.expert.source and not context.briefing.tools:
        parent.main.warn_once(f"The agent {order.expert.name} has no tools, as none of {some(order.tools)} is here.")
    return context


def _outfitter(order: Order, setup: Setup, team: LazyTeam) -> tuple[Outfitter, bool]:
    """What gives the child its tools and prompt, and whether the Agent tool is among them."""
    parent, options = order.parent, team.options
    is_bare = order.tools == []
    builtins = lent(_of_main(parent, Bookkeeper)) if is_bare else _features(order, setup, team)
    handed = [] if is_bare else lent([*options.extensions, *_of_main(parent, ReviewCommand)])
    tools = tools_of(builtins)
    permits = role_filter(order.tools, order.expert.disallowed_tools)
    conduct = None if options.has_builtin_tools else PROMPTS["Bare"]
    outfitter = Outfitter(
        builtins=tools,
        wanted=None if options.builtin_tools is None else [name for name in options.builtin_tools if name in tools],
        handed=tools_of(handed),
        extensions=[*builtins, *handed],
        system_prompt=("\n\n".join(_role(order, setup)) or PROMPTS["Bare"]) if is_bare else conduct,
        append_system_prompt=None if is_bare else "\n\n".join(_briefing(order, setup, team)),
        attended=team.setup.attended,
        policy=setup.policy,
        journal=setup.journal,
        permits=permits,
    )
    return outfitter, AgentTool.name in tools and permits(AgentTool.name)


def _features(order: Order, setup: Setup, team: LazyTeam) -> list[Extension]:
    """What holds a conversation's state is new. What holds processes or accounts is the main agent's."""
    parent = order.parent
    shell = Shell()
    hooks = None
    servers = _servers_of(parent.main, setup)
    if parents_hooks := next((one for one in parent.parts.extensions if isinstance(one, Hooks)), None):
        from treadle.app.features.hooks import subagents_hooks

        hooks = subagents_hooks(parents_hooks, order.started, setup, shell, (servers or NoServers()).names_of)
    # The index is of the main agent's files, as its rules show them.
    sees_the_same = setup.root == setup.project and setup.policy.rules == parent.main.policy.rules
    extensions = [
        DeferredTools(),
        *skill_features(setup, hooks),
        Environment(is_main=False, lists_files=team.options.has_builtin_tools),
        Files(),
        *project_features(setup),
        Search(),
        *lent(_of_main(parent, Indexing) if sees_the_same else ()),
        *lent(_of_main(parent, SyntaxCheck)),
        shell,
        *web_features(setup),
        *computer_features(setup),
        Todos(),
        *team.subagents(order.started.agent_id, order.depth),
        StuckWatch(),
        *lent(_of_main(parent, Bookkeeper)),
    ]
    if setup.loaded.settings.databases:
        from treadle.app.features.sql import database_features

        extensions += database_features(setup)
    may_call = order.tools is None or any(name.lower().startswith(("mcp", "*")) for name in order.tools)
    extensions += lent(filter(None, [servers]), speaks=may_call)
    compaction = Compaction(setup.loaded.settings.compaction, hooks.around_compaction if hooks else None)
    return [*extensions, *filter(None, [hooks]), compaction]


def _of_main(context: SessionContext, *kinds: type[Extension]) -> list[Extension]:
    return [one for one in context.main.parts.extensions if isinstance(one, kinds)]


def _servers_of(main: SessionContext, setup: Setup) -> "Mcp | None":
    if not setup.loaded.servers:
        return None
    from treadle.features.mcp.extension import Mcp

    return next(one for one in main.parts.extensions if isinstance(one, Mcp))


def _own_policy(order: Order, place: Workplace) -> Policy:
    """Without the parent's rules, which the child looks up afresh for each call."""
    policy, source = place.safe.policy, f"the agent {order.expert.name}"
    anchors = Anchors(str(place.setup.root), policy.places.home, str(place.setup.root))
    bans = (parse_rule(text, "deny", source, anchors) for text in order.expert.disallowed_tools if "(" in text)
    return replace(policy, rules=tuple(filter(None, bans)), reads_only=order.started.read_only)


def _lineup(order: Order, lineups: Lineups) -> Lineup:
    def seat(theirs: Seat | None) -> Seat | None:
        return lineups.seat_of(theirs.model) if theirs and theirs.model is not order.model else None

    main = order.parent.main.lineup
    fallbacks = list(filter(None, map(seat, main.fallbacks)))
    return Lineup(lineups.seat_of(order.model), fallbacks, small=seat(main.small), media=seat(main.media))


def _briefing(order: Order, setup: Setup, team: LazyTeam) -> Iterator[str]:
    yield PROMPTS["Subagent"]
    if order.started.read_only:
        yield PROMPTS["Only reads"]
    if setup.root != setup.project:
        yield PROMPTS["Worktree"].format(folder=setup.root, original=setup.project)
    yield from filter(None, [team.options.append_system_prompt])
    yield from _role(order, setup)


def _role(order: Order, setup: Setup) -> Iterator[str]:
    yield from filter(None, (order.expert.prompt, order.task.instructions))
    for name in order.expert.skills:
        if not (skill := setup.skills.find(name)) or has_rule(setup.policy, "Skill", "deny", Invoke(skill.name)):
            order.parent.main.warn_once(f"The agent {order.expert.name} goes without {name}, which is no skill here.")
            continue
        body = split_front_matter(setup.skills.read(skill.path, skill.place))[1].strip()
        heading = PROMPTS["Skill"].format(name=skill.name, folder=skill.folder)
        yield f"{heading}\n{body.replace('${CLAUDE_SKILL_DIR}', skill.folder)}"
