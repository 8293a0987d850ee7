"""Builds a session from an Agent's options. `wire` has the steps, and `features` the built-in features in order."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.app.callbacks import Callbacks
from treadle.app.features.budgets import Bookkeeper
from treadle.app.features.code_search import code_search_features
from treadle.app.features.computer_use import computer_features
from treadle.app.features.instructions import project_features
from treadle.app.features.language_servers import language_server_features
from treadle.app.features.memory import memory_features
from treadle.app.features.review import ReviewCommand
from treadle.app.features.skills import scripts_of_hooks, skill_catalogue, skills_and_hooks
from treadle.app.features.spending import spending_features
from treadle.app.features.subagents import LazyTeam
from treadle.app.features.verify import verify_features
from treadle.app.features.web import web_features
from treadle.app.models.lineups import Lineups
from treadle.app.models.outfits import Outfitter, Tools, tools_of
from treadle.app.safety import Safety, safety
from treadle.app.settings.credentials import fault_in_stored_keys, redactor_for
from treadle.app.settings.keys import Settings
from treadle.app.settings.stored_rules import BINDS_OTHERS, change_rules, settings_file
from treadle.app.setup import Companion, Options, Setup
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError
from treadle.core.events import Always, Forked, QuestionAsked
from treadle.core.extension import Extension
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
from treadle.policy.rules import Anchors, parse_rule
from treadle.store.sessions import Opened

if TYPE_CHECKING:
    from treadle.engine.authority import Authority
    from treadle.features.mcp.extension import Mcp


def wire(options: Options, opened: Opened, callbacks: Callbacks) -> Session:
    settings = options.loaded.settings
    authority = _authority(options, callbacks)
    mode = authority.clearance.nearest_mode(settings.permissions.mode) if authority else settings.permissions.mode
    warnings = _warnings(options, opened, mode)
    options = _with_installed_extensions(options)
    handed = tools_of(options.extensions)

    setup, safe = _set_up(options, opened, authority, handed, attended=callbacks.attended)
    team = LazyTeam(options, setup, safe)
    builtins = features(options, setup, callbacks, team)
    builtins = [*_telemetry(setup, opened, warnings), *builtins]  # first, and so closed last

    outfitter = _outfitter(options, setup, builtins, handed, callbacks, warnings)
    lineups = Lineups(options.loaded, outfitter)
    lineup = lineups.first(options.model, opened.past, warnings)
    bookkeeper = next(one for one in builtins if isinstance(one, Bookkeeper))
    parts = Parts(
        journal=setup.journal,
        host=setup.host,
        sandbox=safe.sandbox,
        checkpoints=safe.checkpoints,
        disk=safe.disk,
        policy=safe.policy,
        authority=authority,
        lineup_for=lineups.named,
        seat_for=lineups.guest,
        users_tools=outfitter.users_tools,
        extensions=outfitter.extensions,
        team=team,
        may_delegate=team.is_allowed,
        limits=_limits(settings),
        max_retries=settings.max_retries,
        why_user_cannot_spend=bookkeeper.users_day_is_spent,
        shape=options.shape,
        buffers=options.buffers,
        can_answer=callbacks.can_answer,
        store_rules=partial(_store_rules, options),
    )
    context = SessionContext(parts, lineup, mode, Gate)
    for extension in options.extensions:
        if isinstance(extension, Companion):
            extension.join(setup, context, builtins)
    return Session(context, warnings)


def features(options: Options, setup: Setup, callbacks: Callbacks, team: LazyTeam) -> list[Extension]:
    """The main agent's, in the order in which their hooks run. `teams/wiring.py` has a subagent's."""
    shell = Shell()
    mcp = _mcp(setup, callbacks)
    skills, hooks = skills_and_hooks(setup, shell, mcp.names_of)
    return [
        DeferredTools(),  # first, so that every other hook sees the call that it stands for
        *_moved(setup),  # likewise
        *skills,  # early, so that Treadle's own commands keep their names
        Environment(lists_files=options.has_builtin_tools),
        Files(),
        *project_features(setup),
        Search(),
        *code_search_features(setup, options.retriever),
        *language_server_features(setup),
        shell,
        *web_features(setup),
        *computer_features(setup),
        *memory_features(setup, options.memory),
        Todos(),
        *team.subagents(),
        Questions(attended=callbacks.can_answer(QuestionAsked)),
        StuckWatch(),
        ReviewCommand(setup),
        *spending_features(setup),
        *_optional_features(options, setup),
        mcp,
        *verify_features(setup, team.safe.checkpoints, options.until),
        *([hooks] if hooks else []),  # after the check, so that a Stop hook hears only of work that has passed it
        Compaction(setup.loaded.settings.compaction, hooks.around_compaction if hooks else None),  # counts all notes
        team,
    ]


def _optional_features(options: Options, setup: Setup) -> Iterator[Extension]:
    """Each is imported only by a session that has a use for it."""
    if setup.loaded.settings.databases:
        from treadle.app.features.sql import database_features

        yield from database_features(setup)
    if setup.attended:
        from treadle.features.plans import Plans

        yield Plans()
    if setup.attended and setup.loaded.settings.small_model:
        from treadle.app.features.titles import Titles

        yield Titles()
    if options.background:
        from treadle.features.background import Background

        yield Background(options.background)


def _moved(setup: Setup) -> list[Extension]:
    """For a fork that works in a copy of the project."""
    forks = [event for event in setup.journal.history.events if isinstance(event, Forked) and event.copy]
    if not forks or forks[-1].copy != str(setup.root):
        return []
    from treadle.features.moved import Moved

    return [Moved([fork.original for fork in forks], forks[-1].copy)]


def _mcp(setup: Setup, callbacks: Callbacks) -> "Mcp | NoServers":
    if not setup.loaded.servers:
        return NoServers()
    from treadle.app.features.mcp import mcp_feature

    return mcp_feature(setup, can_ask=callbacks.can_answer(QuestionAsked))


def _telemetry(setup: Setup, opened: Opened, warnings: list[str]) -> list[Extension]:
    if not (setup.loaded.settings.telemetry.enabled or os.environ.get("TREADLE_TELEMETRY") == "1"):
        return []
    from treadle.app.telemetry.live import telemetry_features

    return telemetry_features(setup, opened.past, warnings)


def _authority(options: Options, callbacks: Callbacks) -> "Authority | None":
    """For a session that works for a user. Raises TreadleError if they may not use the project."""
    if not options.identity:
        return None
    from treadle.app.safety.confinement import check_added_folders, note_what_is_absent
    from treadle.app.safety.roles import clearance_for
    from treadle.engine.authority import Authority

    clear = partial(clearance_for, options.loaded, options.project, options.root)
    authority = Authority(options.identity, clear, waits=callbacks.attended)
    if authority.clearance.refusal:
        raise TreadleError(authority.clearance.refusal, fault="forbidden")
    check_added_folders(options.root, options.loaded.settings)
    note_what_is_absent(options.root)
    return authority


def _with_installed_extensions(options: Options) -> Options:
    if not (names := options.loaded.settings.extensions):
        return options
    from treadle.app.entry_points import load_extensions

    return replace(options, extensions=[*options.extensions, *load_extensions(names)])


def _set_up(
    options: Options, opened: Opened, authority: "Authority | None", handed: Tools, *, attended: bool
) -> tuple[Setup, Safety]:
    """The journal, the policy, the sandbox, the host and the skills, on which the features are built."""
    root, session_id = options.root, opened.log.session_id
    journal = Journal(opened.log, opened.past, redactor_for(options.loaded))
    loaded = replace(options.loaded, rules=(*options.loaded.rules, *options.stored_since))
    build_safety = partial(safety, root, loaded, session_id, opened.blob_folders, journal.redactor, handed)
    if authority:
        from treadle.app.safety.confinement import confined, hidden_paths

        hidden = hidden_paths(root, loaded, options.hidden)
        safe = confined(build_safety(hidden), authority, hidden)
    else:
        hidden = ()
        safe = build_safety()
    host = Machine(root, safe.sandbox.plan.env, safe.sandbox)
    skills = skill_catalogue(loaded, host, safe.policy, authority)
    safe = safe.guarding(scripts_of_hooks(skills, root))
    setup = Setup(
        root=root,
        project=root,
        session_id=session_id,
        loaded=loaded,
        host=host,
        policy=safe.policy,
        redactor=journal.redactor,
        attended=attended,
        journal=journal,
        plan=safe.sandbox.plan,
        skills=skills,
        authority=authority,
        hidden=hidden,
    )
    return setup, safe


def _outfitter(
    options: Options, setup: Setup, builtins: list[Extension], handed: Tools, callbacks: Callbacks, warnings: list[str]
) -> Outfitter:
    tools = tools_of(builtins)
    return Outfitter(
        builtins=tools,
        wanted=_wanted(options, tools, warnings),
        handed=handed,
        extensions=[*builtins, *options.extensions, callbacks],
        system_prompt=options.system_prompt,
        append_system_prompt=options.append_system_prompt,
        attended=setup.attended,
        policy=setup.policy,
        journal=setup.journal,
    )


def _wanted(options: Options, builtins: Collection[str], warnings: list[str]) -> Sequence[str] | None:
    """A program that was written for Claude Code may name tools that Treadle lacks, and gets the rest."""
    if options.builtin_tools is None or not options.loaded.extras.program:
        return options.builtin_tools
    names = ["Agent" if name == "Task" else name for name in options.builtin_tools]
    warnings += (f"There is no built-in tool {name}, so that is left out." for name in names if name not in builtins)
    return [name for name in names if name in builtins]


def _store_rules(options: Options, texts: Sequence[str], scope: Always) -> None:
    if options.identity:
        raise TreadleError(BINDS_OTHERS)
    path = settings_file(options.root, scope)
    change_rules(path, "allow", add=texts)
    anchors = Anchors(str(options.root), str(Path.home().resolve()), "")
    options.stored_since.extend(filter(None, (parse_rule(text, "allow", str(path), anchors) for text in texts)))


def _limits(settings: Settings) -> Limits:
    usual = Limits()
    return Limits(
        turns=settings.max_turns or usual.turns,
        tokens=settings.max_total_tokens or usual.tokens,
        seconds=settings.max_seconds,
        budget_usd=settings.max_budget_usd,
    )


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
