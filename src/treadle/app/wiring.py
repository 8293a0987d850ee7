"""Builds a session from an Agent's options."""

import os
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field
from msgspec.structs import replace

from treadle.app.callbacks import Callbacks
from treadle.app.features.budgets import Bookkeeper
from treadle.app.features.code_search import search_features
from treadle.app.features.computer_use import computer_features
from treadle.app.features.instructions import project_features
from treadle.app.features.language_servers import diagnosis_features
from treadle.app.features.memory import memory_features
from treadle.app.features.review import Reviewing
from treadle.app.features.skills import scripts_of_hooks, skill_catalogue, skills_and_hooks
from treadle.app.features.spending import spending_features
from treadle.app.features.subagents import LazyTeam
from treadle.app.features.verify import verify_features
from treadle.app.features.web import web_features
from treadle.app.models.lineups import Lineups
from treadle.app.models.outfits import Outfitter, tools_of
from treadle.app.safety import safety
from treadle.app.settings import Loaded
from treadle.app.settings.credentials import fault_in_stored_keys, redactor_for
from treadle.app.settings.keys import Settings
from treadle.app.settings.stored_rules import BINDS_OTHERS, change_rules, settings_file
from treadle.app.setup import Companion, Setup
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError
from treadle.core.events import Always, Forked, QuestionAsked
from treadle.core.extension import Extension
from treadle.core.identity import Identity
from treadle.core.memory import MemoryStore
from treadle.core.protocols import Checkpoints, Model, Shape
from treadle.core.retrieval import Retriever
from treadle.engine.context import Parts, SessionContext
from treadle.engine.gate import Gate
from treadle.engine.journal import Journal
from treadle.engine.limits import Limits
from treadle.engine.session import Session
from treadle.features.compaction import Compaction
from treadle.features.environment import Environment
from treadle.features.files import Files
from treadle.features.mcp import NoServers
from treadle.features.questions import Questions
from treadle.features.search import Search
from treadle.features.shell import Shell
from treadle.features.stuck import StuckWatch
from treadle.features.todos import Todos
from treadle.features.tool_search import DeferredTools
from treadle.host.machine import Machine
from treadle.policy.rules import Anchors, Rule, parse_rule
from treadle.store.sessions import Opened

if TYPE_CHECKING:
    from treadle.core.buffers import Buffers
    from treadle.engine.authority import Authority
    from treadle.features.mcp.extension import Mcp


class Options(Struct, frozen=True, kw_only=True):
    root: Path
    loaded: Loaded
    model: Model | None  # an object in place of the name in the settings
    extensions: Sequence[Extension]
    background: Callable[..., Any] | None
    retriever: Retriever | None
    memory: MemoryStore | None
    builtin_tools: Sequence[str] | None
    system_prompt: str | None
    append_system_prompt: str | None
    shape: Shape | None
    until: str = ""
    identity: Identity | None = None
    project: str = ""  # the name that a server gives it, which roles can use
    hidden: Sequence[str] = ()  # folders to keep from the identity, apart from the project if it lies in one
    relayed: bool = False  # a front end answers each prompt through `Session.answer`, though no person attends
    buffers: "Buffers | None" = None
    stored_since: list[Rule] = field(default_factory=list)  # by "always allow", after the settings were read

    @property
    def has_builtin_tools(self) -> bool:
        """Without any, it is no coding agent."""
        return self.builtin_tools is None or bool(self.builtin_tools)


def features(
    options: Options, setup: Setup, callbacks: Callbacks, subagents: list[Extension], checkpoints: Checkpoints
) -> list[Extension]:
    """The main agent's. `teams/wiring.py` has a subagent's."""
    mcp = _mcp(setup, callbacks)
    skills, hooks = skills_and_hooks(setup, shell := Shell(), mcp.names_of)
    extensions = [
        DeferredTools(),  # first, so that every other hook sees the call that it stands for
        *_moved(setup),  # likewise
        *skills,  # early, so that Treadle's own commands keep their names
        Environment(lists_files=options.has_builtin_tools),
        Files(),
        *project_features(setup),
        Search(),
        *search_features(setup, options.retriever),
        *diagnosis_features(setup),
        shell,
        *web_features(setup),
        *computer_features(setup),
        *memory_features(setup, options.memory),
        Todos(),
        *subagents,
        Questions(attended=callbacks.can_answer(QuestionAsked)),
        StuckWatch(),
        Reviewing(setup),
        *spending_features(setup),
    ]
    if setup.loaded.settings.databases:
        from treadle.app.features.sql import database_features

        extensions += database_features(setup)
    if callbacks.attended:
        from treadle.features.plans import Plans

        extensions.append(Plans())
    if callbacks.attended and setup.loaded.settings.small_model:
        from treadle.app.features.titles import Titling

        extensions.append(Titling())
    if options.background:
        from treadle.features.background import Background

        extensions.append(Background(options.background))
    extensions.append(mcp)
    extensions += verify_features(setup, checkpoints, options.until)  # a Stop hook hears only of work that is checked
    if hooks:
        extensions.append(hooks)
    compaction = Compaction(setup.loaded.settings.compaction, hooks.around_compaction if hooks else None)
    return [*extensions, compaction]  # last, so that it counts the others' notes


def _moved(setup: Setup) -> list[Extension]:
    forks = [event for event in setup.journal.history.events if isinstance(event, Forked) and event.copy]
    if not forks or forks[-1].copy != str(setup.root):
        return []
    from treadle.features.moved import Moved

    return [Moved([fork.original for fork in forks], forks[-1].copy)]


def _telemetry(setup: Setup, opened: Opened, warnings: list[str]) -> list[Extension]:
    """It goes first, and so is closed last."""
    if not (setup.loaded.settings.telemetry.enabled or os.environ.get("TREADLE_TELEMETRY") == "1"):
        return []
    from treadle.app.telemetry.live import telemetry_features

    return telemetry_features(setup, opened.past, warnings)


def _mcp(setup: Setup, callbacks: Callbacks) -> "Mcp | NoServers":
    if not setup.loaded.servers:
        return NoServers()
    from treadle.app.features.mcp import mcp_feature

    return mcp_feature(setup, can_ask=callbacks.can_answer(QuestionAsked))


def wire(options: Options, opened: Opened, callbacks: Callbacks) -> Session:
    authority, hidden = _authority(options, callbacks)
    settings, mode = options.loaded.settings, options.loaded.settings.permissions.mode
    mode = authority.clearance.nearest_mode(mode) if authority else mode
    warnings = _warnings(options, opened, mode)
    journal = Journal(opened.log, opened.past, redactor_for(options.loaded))

    if settings.extensions:
        from treadle.app.entry_points import load_extensions

        options = replace(options, extensions=[*options.extensions, *load_extensions(settings.extensions)])
    handed = tools_of(options.extensions)
    loaded = replace(options.loaded, rules=(*options.loaded.rules, *options.stored_since))
    safe = safety(options.root, loaded, opened.log.session_id, opened.blob_folders, journal.redactor, handed, hidden)
    if authority:
        from treadle.app.safety.confinement import confined

        safe = confined(safe, authority, hidden)
    host = Machine(options.root, safe.sandbox.plan.env, safe.sandbox)
    skills = skill_catalogue(loaded, host, safe.policy, authority)
    safe = safe.guarding(scripts_of_hooks(skills, options.root))
    setup = Setup(
        root=options.root,
        project=options.root,
        session_id=opened.log.session_id,
        loaded=loaded,
        host=host,
        policy=safe.policy,
        redactor=journal.redactor,
        attended=callbacks.attended,
        journal=journal,
        plan=safe.sandbox.plan,
        skills=skills,
        authority=authority,
        hidden=hidden,
    )
    team = LazyTeam(options, setup, safe)
    builtins = [*features(options, setup, callbacks, team.subagents(), safe.checkpoints), team]
    builtins = [*_telemetry(setup, opened, warnings), *builtins]
    outfitter = Outfitter(
        builtins=tools_of(builtins),
        wanted=_wanted(options, tools_of(builtins), warnings),
        handed=handed,
        extensions=[*builtins, *options.extensions, callbacks],
        system_prompt=options.system_prompt,
        append_system_prompt=options.append_system_prompt,
        attended=callbacks.attended,
        policy=safe.policy,
        journal=journal,
    )
    lineups = Lineups(options.loaded, outfitter)
    lineup = lineups.first(options.model, opened.past, warnings)
    parts = Parts(
        journal=journal,
        host=host,
        sandbox=safe.sandbox,
        checkpoints=safe.checkpoints,
        disk=safe.disk,
        lineup_for=lineups.named,
        users_tools=outfitter.users_tools,
        seat_for=lineups.guest,
        extensions=outfitter.extensions,
        policy=safe.policy,
        limits=_limits(settings),
        shape=options.shape,
        max_retries=settings.max_retries,
        can_answer=callbacks.can_answer,
        store_rules=partial(_store_rules, options),
        team=team,
        may_delegate=team.is_allowed,
        authority=authority,
        why_user_cannot_spend=next(one for one in builtins if isinstance(one, Bookkeeper)).users_day_is_spent,
        buffers=options.buffers,
    )
    context = SessionContext(parts, lineup, mode, Gate)
    for companion in (one for one in options.extensions if isinstance(one, Companion)):
        companion.join(setup, context, builtins)
    return Session(context, warnings)


def _wanted(options: Options, builtins: Collection[str], warnings: list[str]) -> Sequence[str] | None:
    """A program that was written for Claude Code may name tools that Treadle lacks, and gets the rest."""
    if options.builtin_tools is None or not options.loaded.extras.program:
        return options.builtin_tools
    names = ["Agent" if name == "Task" else name for name in options.builtin_tools]
    warnings += (f"There is no built-in tool {name}, so that is left out." for name in names if name not in builtins)
    return [name for name in names if name in builtins]


def _authority(options: Options, callbacks: Callbacks) -> "tuple[Authority | None, tuple[str, ...]]":
    """With what is hidden from its user. Raises TreadleError if they may not use the project."""
    if not options.identity:
        return None, ()
    from treadle.app.safety.confinement import check_added_folders, hidden_paths, note_what_is_absent
    from treadle.app.safety.roles import clearance_for
    from treadle.engine.authority import Authority

    clear = partial(clearance_for, options.loaded, options.project, options.root)
    authority = Authority(options.identity, clear, waits=callbacks.attended)
    if authority.clearance.refusal:
        raise TreadleError(authority.clearance.refusal, fault="forbidden")
    check_added_folders(options.root, options.loaded.settings)
    note_what_is_absent(options.root)
    return authority, hidden_paths(options.root, options.loaded, options.hidden)


def _store_rules(options: Options, texts: Sequence[str], scope: Always) -> None:
    if options.identity:
        raise TreadleError(BINDS_OTHERS)
    path = settings_file(options.root, scope)
    change_rules(path, "allow", add=texts)
    anchors = Anchors(str(options.root), str(Path.home().resolve()), "")
    options.stored_since.extend(filter(None, (parse_rule(text, "allow", str(path), anchors) for text in texts)))


def _limits(settings: Settings) -> Limits:
    usual = Limits()
    turns, tokens = settings.max_turns or usual.turns, settings.max_total_tokens or usual.tokens
    return Limits(turns, tokens, settings.max_seconds, settings.max_budget_usd)


def _warnings(options: Options, opened: Opened, mode: Mode) -> list[str]:
    warnings = list(options.loaded.warnings)
    if fault := fault_in_stored_keys():
        warnings.append(fault)
    if opened.damage:
        where = "; ".join(map(str, opened.damage[:3]))
        warnings.append(f"This session's log is damaged ({where}). Every record that could be read was loaded.")
    settings = options.loaded.settings
    if options.identity and mode != settings.permissions.mode:
        unfit = f"No role of {options.identity.user} allows {settings.permissions.mode} mode"
        warnings.append(f"{unfit}, so this session starts in {mode} mode.")
    if mode == "bypassPermissions":
        warnings.append("In bypassPermissions mode there is no sandbox: commands run with all of your rights.")
    elif options.identity and not settings.sandbox.enabled:
        warnings.append("The setting sandbox.enabled is false, so a session that works for a user can run no command.")
    elif not settings.sandbox.enabled:
        warnings.append("The setting sandbox.enabled is false, so commands run with all of your rights.")
    return warnings
