"""The settings that hold in a task's clone. What came with the clone is never trusted on its own word."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from treadle.app.agent import Agent, loaded_of, options_of, with_options
from treadle.app.features.verify import detected_check
from treadle.app.safety.moved_rules import moved_rules
from treadle.app.safety.outside_text import FromOutside
from treadle.app.safety.roles import may_use, modes_for
from treadle.app.settings import Loaded
from treadle.app.settings.credentials import catalogue_for
from treadle.app.settings.keys import Role, Settings
from treadle.app.settings.mcp_sources import PROJECT_FILE
from treadle.app.settings.trust import trusted_content
from treadle.core.effects import is_within
from treadle.core.errors import NoModelError
from treadle.core.identity import Identity
from treadle.features.project.kinds import Folder
from treadle.frontends.server.projects import AgentIn
from treadle.frontends.server.tasks.records import Task
from treadle.frontends.server.tasks.sources import Source, pull_number
from treadle.host.machine import Machine
from treadle.providers.catalogue import LOCAL

_OTHER_SCRIPTS = "The project's own hooks and MCP servers are off, as the clone has other scripts than the project."
_STRANGERS_CODE = "This is a pull request's code, so hooks and MCP servers are off, and commands stay in the sandbox."


def agent_for(task: Task, source: Source, folder: Path, agent_in: AgentIn, server: Settings) -> Agent:
    """`server` are the settings of the folder that the server was started in."""
    agent = agent_in(cwd=source.project) if source.project else agent_in(cwd=folder, trust=False)
    loaded, order = loaded_of(agent), task.order
    verify = loaded.settings.verify
    command = source.verify or verify.command or task.detected_check * verify.detect
    settings = replace(loaded.settings, verify=replace(verify, command=command, detect=False))  # nobody is asked
    loaded = replace(loaded, settings=settings)
    if order.clone:
        loaded = replace(loaded, settings=_for_a_clone(loaded, source, folder, server))
        if source.project:
            loaded = _moved(loaded, source.project, folder, is_its_head=not order.base)
        if pull_number(order.base):
            loaded = _for_a_strangers_code(loaded)
    extensions = [*options_of(agent).extensions, *([FromOutside()] if order.has_outside_text else [])]
    return with_options(agent, root=folder, loaded=loaded, extensions=extensions)


def check_model(agent: Agent) -> None:
    """Raises if its name is wrong or its key is missing. It connects to nothing."""
    if options_of(agent).model is None and not loaded_of(agent).model_borrowed_from:  # a borrowed one has a fallback
        catalogue, name = catalogue_for(loaded_of(agent)), loaded_of(agent).settings.model
        if not name or catalogue.split(name)[0] != LOCAL:  # which is downloaded when it is named
            catalogue.open(name or catalogue.default_name())


def even_with_no_key(agent: Agent) -> Agent:
    """A workflow's commands and tools need no model. A step that does need one fails, and says why."""
    from treadle.workflows.opening import NoModel

    try:
        check_model(agent)
    except NoModelError as lack:
        return with_options(agent, model=NoModel(str(lack)))
    return agent


def may_run_commands(settings: Settings, identity: Identity | None, source: Source) -> bool:
    """A check asks nobody, so it is only for those who could approve a command anyway."""
    return not identity or bool(set(modes_for(settings, identity, source.name, source.place)) - {"plan", "dontAsk"})


def usual_check(clone: Path) -> str:
    return detected_check(Folder(Machine(clone, os.environ), lambda path: not is_within(path, str(clone))))


def _for_a_clone(loaded: Loaded, source: Source, clone: Path, server: Settings) -> Settings:
    settings = loaded.settings
    has_a_mode = any("defaultMode" in layer.values.get("permissions", {}) for layer in loaded.layers)
    roles = settings.roles or server.roles
    permissions = settings.permissions
    sandbox = settings.sandbox
    permissions = replace(permissions, additional_directories=_outside(source, permissions.additional_directories))
    filesystem = replace(sandbox.filesystem, allow_write=_outside(source, sandbox.filesystem.allow_write))
    return replace(
        settings,
        permissions=permissions if has_a_mode else replace(permissions, default_mode="auto"),
        sandbox=replace(sandbox, filesystem=filesystem),
        memory=replace(settings.memory, learn=False),  # it would be filed under a folder that is soon gone
        roles={name: _role_in(clone, role, source, settings) for name, role in roles.items()},
    )


def _outside(source: Source, folders: Sequence[str]) -> list[str]:
    """As full paths, since from the clone, `..` would be the folder of everybody's clones."""
    paths = list(map(os.path.expanduser, folders))
    if not source.project:
        return list(filter(os.path.isabs, paths))
    paths = [os.path.normpath(source.project / path) for path in paths]
    return [path for path in paths if not is_within(path, str(source.project))]


def _role_in(clone: Path, role: Role, source: Source, settings: Settings) -> Role:
    """It holds in the clone just if it holds in the source, though it may name that by its folder."""
    holds = may_use(replace(settings, roles={"*": role}), Identity("anybody"), source.name, source.place)

    def with_copies(rules: list[str]) -> list[str]:
        spellings = (f"(/{source.place}/", f"(/{source.place}/".replace(f"(/{Path.home().resolve()}/", "(~/"))
        return [*rules, *(one.replace(old, f"(/{clone}/") for one in rules for old in {*spellings} if old in one)]

    projects = ["*" if holds else ""] if role.projects else []
    return replace(role, projects=projects, ask=with_copies(role.ask), deny=with_copies(role.deny))


def _moved(loaded: Loaded, project: Path, clone: Path, *, is_its_head: bool) -> Loaded:
    """The project's hooks and servers run the clone's scripts, so those must be the ones that were trusted."""
    is_same = _scripts_in(clone) <= _scripts_in(project)
    rules = moved_rules(loaded.rules, str(project), str(clone))
    loaded = replace(loaded, rules=rules, is_trusted_for_now=loaded.is_trusted_for_now and is_same and is_its_head)
    if is_same:
        return loaded
    own = {str(project / PROJECT_FILE), *(layer.source for layer in loaded.layers if layer.from_project)}
    return replace(
        loaded,
        layers=tuple(
            replace(one, values=one.values | {"hooks": {}}) if one.from_project else one for one in loaded.layers
        ),
        servers={name: one for name, one in loaded.servers.items() if one.source not in own},
        warnings=(*loaded.warnings, _OTHER_SCRIPTS),
    )


def _scripts_in(folder: Path) -> set[tuple[str, str]]:
    return {named_hash for hashes in trusted_content(folder, []) for named_hash in hashes.items()}


def _for_a_strangers_code(loaded: Loaded) -> Loaded:
    """Even the operator's own hooks and servers would run in it, outside the sandbox."""
    settings, permissions = loaded.settings, loaded.settings.permissions
    mode = "auto" if permissions.mode == "bypassPermissions" else permissions.mode
    settings = replace(
        settings,
        disable_all_hooks=True,
        permissions=replace(permissions, default_mode=mode),
        sandbox=replace(settings.sandbox, enabled=True, excluded_commands=[], allow_variables=[]),
    )
    warnings = (*(one for one in loaded.warnings if one != _OTHER_SCRIPTS), _STRANGERS_CODE)
    return replace(loaded, settings=settings, servers={}, is_trusted_for_now=False, warnings=warnings)
