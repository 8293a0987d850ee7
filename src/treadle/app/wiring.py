"""Builds a session from an Agent's options."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from treadle.app.briefing import LateInstructions, brief, spec_for
from treadle.app.callbacks import Callbacks
from treadle.app.safety import known_secrets, redactor_for, safety, variables
from treadle.app.settings import Loaded, Settings
from treadle.app.stored_rules import change_rules, settings_file
from treadle.core.errors import TreadleError
from treadle.core.events import Always, LoggedEvent, QuestionAsked, RunStarted
from treadle.core.extension import Extension
from treadle.core.protocols import Model
from treadle.core.text import suggestion
from treadle.core.tool import Tool
from treadle.engine.context import Parts
from treadle.engine.journal import Journal
from treadle.engine.limits import Limits
from treadle.engine.session import Session
from treadle.features.environment import Environment
from treadle.features.files import Files
from treadle.features.questions import Questions
from treadle.features.search import Search
from treadle.features.shell import Shell
from treadle.features.stuck import StuckWatch
from treadle.features.todos import Todos
from treadle.features.tool_search import DeferredTools
from treadle.host.machine import Machine
from treadle.policy.decide import hides_tool
from treadle.policy.rules import Anchors, Rule, parse_rule
from treadle.providers.choose import default_name, open_model
from treadle.providers.profiles import Profile
from treadle.store.sessions import Opened


class Options(Struct, frozen=True, kw_only=True):
    root: Path
    loaded: Loaded
    model: Model | None  # an object in place of the name in the settings
    extensions: Sequence[Extension]
    builtin_tools: Sequence[str] | None
    system_prompt: str | None
    append_system_prompt: str | None
    stored_since: list[Rule] = field(default_factory=list)  # by "always allow", after the settings were read


def features(callbacks: Callbacks) -> list[Extension]:
    extensions = [
        DeferredTools(),  # first, so that every other hook sees the call that it stands for
        Environment(),
        Files(),
        Search(),
        Shell(),
        Todos(),
        Questions(attended=callbacks.can_answer(QuestionAsked)),
        StuckWatch(),
    ]
    if callbacks.attended:
        from treadle.features.plans import Plans

        extensions.append(Plans())
    return extensions


def wire(options: Options, opened: Opened, callbacks: Callbacks) -> Session:
    settings, warnings = options.loaded.settings, _warnings(options, opened)
    env = variables(options.loaded)
    models, profile = _models(options, env, opened.past, warnings)
    journal = Journal(opened.log, opened.past, redactor_for(env))

    builtins, handed = features(callbacks), _tools_of(options.extensions)
    loaded = replace(options.loaded, rules=(*options.loaded.rules, *options.stored_since))
    safe = safety(options.root, loaded, opened.log.session_id, opened.blob_folders, journal.redactor, handed)
    host = Machine(options.root, safe.sandbox.plan.env, safe.sandbox)

    def with_model(name: str) -> Parts:
        env = variables(options.loaded)  # a key may have been stored since
        journal.redactor.learn(known_secrets(env))
        named = replace(options.loaded, settings=replace(settings, model=name), model_borrowed_from="")
        return parts_for(*_models(replace(options, loaded=named, model=None), env, (), []))

    def parts_for(models: list[Model], profile: Profile) -> Parts:
        offered = _chosen(_tools_of(builtins), options.builtin_tools, profile) | handed
        tools = {name: tool for name, tool in offered.items() if not hides_tool(safe.policy, name)}
        in_use = [one for one in builtins if _is_needed(one, tools, callbacks.attended)]
        extensions = [*in_use, *options.extensions, callbacks]

        # With no way to load a deferred tool, it has to be listed.
        can_defer = any(isinstance(feature, DeferredTools) for feature in in_use)
        listed = [tool for tool in tools.values() if not (tool.deferred and can_defer)]
        specs = [one.spec if one.name in handed else spec_for(one, profile.style, callbacks.attended) for one in listed]
        additions = [*(extension.instructions for extension in extensions), options.append_system_prompt or ""]
        briefing = brief(profile.style, options.system_prompt, additions, specs)
        in_force = journal.history.briefings.get(briefing.style, briefing).system
        if late := [one for one in (options.system_prompt, *additions) if one and journal.clean(one) not in in_force]:
            extensions.append(LateInstructions(late))
        return Parts(
            journal=journal,
            host=host,
            sandbox=safe.sandbox,
            checkpoints=safe.checkpoints,
            disk=safe.disk,
            models=models,
            tools=tools,
            extensions=extensions,
            policy=safe.policy,
            limits=_limits(settings),
            briefing=briefing,
            output_limit=profile.output_limit,
            window=settings.context_window or profile.window,
            sees_pictures=profile.sees_pictures,
            with_model=with_model,
            max_retries=settings.max_retries,
            can_answer=callbacks.can_answer,
            store_rules=partial(_store_rules, options),
        )

    return Session(parts_for(models, profile), settings.permissions.mode, warnings)


def _models(
    options: Options, env: dict[str, str], past: Sequence[LoggedEvent], warnings: list[str]
) -> tuple[list[Model], Profile]:
    """The model and its fallbacks."""
    settings = options.loaded.settings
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
    model, profile = opener(last_used or default_name(env), may_download=False)
    return [model, *fallbacks], profile


def _tools_of(extensions: Iterable[Extension]) -> dict[str, Tool[Any]]:
    tools: dict[str, Tool[Any]] = {}
    for item in (item for extension in extensions for item in extension.tools):
        if not isinstance(item, Tool):
            from treadle.core.function_tool import FunctionTool

            item = FunctionTool(item)
        if tools.setdefault(item.name, item) is not item:
            raise TreadleError(f"Two tools are named {item.name}. Rename one.")
    return tools


def _is_needed(feature: Extension, tools: Mapping[str, Tool[Any]], attended: bool) -> bool:
    """A person can use its commands and names even if the model is given none of its tools."""
    if attended and not isinstance(feature, DeferredTools):
        return True
    return not feature.tools or bool(_tools_of([feature]).keys() & tools.keys())


def _chosen(builtins: dict[str, Tool[Any]], names: Sequence[str] | None, profile: Profile) -> dict[str, Tool[Any]]:
    for name in names or ():
        if name not in builtins:
            raise TreadleError(
                f"There is no built-in tool {name}.{suggestion(name, builtins)} Choose from {', '.join(builtins)}."
            )
    wanted = names if names is not None else profile.tools or builtins
    return {name: builtins[name] for name in wanted}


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
    if opened.damage:
        where = "; ".join(map(str, opened.damage[:3]))
        warnings.append(f"This session's log is damaged ({where}). Every record that could be read was loaded.")
    settings = options.loaded.settings
    if settings.permissions.mode == "bypassPermissions":
        warnings.append("In bypassPermissions mode there is no sandbox: commands run with all of your rights.")
    elif not settings.sandbox.enabled:
        warnings.append("The setting sandbox.enabled is false, so commands run with all of your rights.")
    return warnings
