"""Builds a session from an Agent's options."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from treadle.app.browsing import web_features
from treadle.app.callbacks import Callbacks
from treadle.app.credentials import default_model, fault_in_stored_keys, known_secrets, redactor_for, variables
from treadle.app.instructing import project_features
from treadle.app.outfitting import Outfitter, tools_of
from treadle.app.remembering import memory_features
from treadle.app.safety import safety
from treadle.app.searching import search_features
from treadle.app.settings import Loaded, Settings
from treadle.app.setup import Setup
from treadle.app.spending import spending_features
from treadle.app.stored_rules import change_rules, settings_file
from treadle.core.errors import NoModelError, TreadleError
from treadle.core.events import Always, LoggedEvent, QuestionAsked, RunStarted
from treadle.core.extension import Extension
from treadle.core.memory import MemoryStore
from treadle.core.protocols import Model
from treadle.core.retrieval import Retriever
from treadle.engine.context import Outfit, Parts
from treadle.engine.journal import Journal
from treadle.engine.limits import Limits
from treadle.engine.session import Session
from treadle.features.compaction import Compaction
from treadle.features.environment import Environment
from treadle.features.files import Files
from treadle.features.questions import Questions
from treadle.features.search import Search
from treadle.features.shell import Shell
from treadle.features.stuck import StuckWatch
from treadle.features.todos import Todos
from treadle.features.tool_search import DeferredTools
from treadle.host.machine import Machine
from treadle.policy.rules import Anchors, Rule, parse_rule
from treadle.providers.choose import open_model
from treadle.providers.profiles import Profile
from treadle.store.sessions import Opened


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
    stored_since: list[Rule] = field(default_factory=list)  # by "always allow", after the settings were read


def features(options: Options, setup: Setup, callbacks: Callbacks) -> list[Extension]:
    extensions = [
        DeferredTools(),  # first, so that every other hook sees the call that it stands for
        Environment(),
        Files(),
        *project_features(setup),
        Search(),
        *search_features(setup, options.retriever),
        Shell(),
        *web_features(setup),
        *memory_features(setup, options.memory),
        Todos(),
        Questions(attended=callbacks.can_answer(QuestionAsked)),
        StuckWatch(),
        *spending_features(setup),
    ]
    if callbacks.attended:
        from treadle.features.plans import Plans

        extensions.append(Plans())
    if options.background:
        from treadle.features.background import Background

        extensions.append(Background(options.background))
    return [*extensions, Compaction(setup.loaded.settings.compaction)]  # last, so that it counts the others' notes


def wire(options: Options, opened: Opened, callbacks: Callbacks) -> Session:
    settings, warnings = options.loaded.settings, _warnings(options, opened)
    try:
        models, profile = _models(options, opened.past, warnings)
    except NoModelError as error:
        raise TreadleError(fault) if (fault := fault_in_stored_keys()) else error from None
    journal = Journal(opened.log, opened.past, redactor_for(options.loaded))

    handed = tools_of(options.extensions)
    loaded = replace(options.loaded, rules=(*options.loaded.rules, *options.stored_since))
    safe = safety(options.root, loaded, opened.log.session_id, opened.blob_folders, journal.redactor, handed)
    host = Machine(options.root, safe.sandbox.plan.env, safe.sandbox)
    setup = Setup(
        root=options.root,
        session_id=opened.log.session_id,
        loaded=loaded,
        host=host,
        policy=safe.policy,
        redactor=journal.redactor,
        attended=callbacks.attended,
    )
    builtins = features(options, setup, callbacks)
    outfitter = Outfitter(
        builtins=tools_of(builtins),
        wanted=options.builtin_tools,
        handed=handed,
        extensions=[*builtins, *options.extensions, callbacks],
        system_prompt=options.system_prompt,
        append_system_prompt=options.append_system_prompt,
        window=settings.context_window,
        attended=callbacks.attended,
        policy=safe.policy,
        journal=journal,
    )
    parts = Parts(
        journal=journal,
        host=host,
        sandbox=safe.sandbox,
        checkpoints=safe.checkpoints,
        disk=safe.disk,
        outfit_for=partial(_outfit_by_name, options, outfitter),
        users_tools=outfitter.builtins | handed,
        extensions=outfitter.extensions,
        policy=safe.policy,
        limits=_limits(settings),
        max_retries=settings.max_retries,
        can_answer=callbacks.can_answer,
        store_rules=partial(_store_rules, options),
    )
    return Session(parts, outfitter.outfit(models, profile), settings.permissions.mode, warnings)


def _outfit_by_name(options: Options, outfitter: Outfitter, name: str) -> Outfit:
    loaded = replace(options.loaded, settings=replace(options.loaded.settings, model=name), model_borrowed_from="")
    outfitter.journal.redactor.learn(known_secrets(loaded))  # a key may have been stored since the start
    return outfitter.outfit(*_models(replace(options, loaded=loaded, model=None), (), []))


def _models(options: Options, past: Sequence[LoggedEvent], warnings: list[str]) -> tuple[list[Model], Profile]:
    """The model and its fallbacks."""
    settings, env = options.loaded.settings, variables(options.loaded)
    opener = partial(
        open_model, env=env, idle_seconds=settings.stream_idle_timeout_seconds, window=settings.context_window
    )
    names = settings.fallback_model.split(",") if isinstance(settings.fallback_model, str) else settings.fallback_model
    fallbacks = [opener(name, may_download=True)[0] for name in names if name.strip()]
    if options.model:
        return [options.model, *fallbacks], Profile()
    if settings.model:
        try:
            model, profile = opener(settings.model, may_download=True)
            return [model, *fallbacks], profile
        except TreadleError as error:
            if not options.loaded.model_borrowed_from:
                raise
            warnings.append(f"The model in {options.loaded.model_borrowed_from} is not used. {error}")
    last_used = next((event.model for event in reversed(past) if isinstance(event, RunStarted)), None)
    model, profile = opener(last_used or default_model(options.loaded), may_download=False)
    return [model, *fallbacks], profile


def _store_rules(options: Options, texts: Sequence[str], scope: Always) -> None:
    path = settings_file(options.root, scope)
    change_rules(path, "allow", add=texts)
    anchors = Anchors(str(options.root), str(Path.home().resolve()), "")
    options.stored_since.extend(filter(None, (parse_rule(text, "allow", str(path), anchors) for text in texts)))


def _limits(settings: Settings) -> Limits:
    usual = Limits()
    turns, tokens = settings.max_turns or usual.turns, settings.max_total_tokens or usual.tokens
    return Limits(turns, tokens, settings.max_seconds, settings.max_budget_usd)


def _warnings(options: Options, opened: Opened) -> list[str]:
    warnings = list(options.loaded.warnings)
    if fault := fault_in_stored_keys():
        warnings.append(fault)
    if opened.damage:
        where = "; ".join(map(str, opened.damage[:3]))
        warnings.append(f"This session's log is damaged ({where}). Every record that could be read was loaded.")
    settings = options.loaded.settings
    if settings.permissions.mode == "bypassPermissions":
        warnings.append("In bypassPermissions mode there is no sandbox: commands run with all of your rights.")
    elif not settings.sandbox.enabled:
        warnings.append("The setting sandbox.enabled is false, so commands run with all of your rights.")
    return warnings
