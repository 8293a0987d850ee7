"""Builds the feature that offers skills and Markdown commands."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treadle.app.settings import Loaded, awaits_trust
from treadle.app.settings.layers import folders_above
from treadle.app.settings.skill_places import places_in
from treadle.app.settings.trust import runnable_files
from treadle.app.setup import Setup
from treadle.core.context import Context
from treadle.core.effects import Invoke, ReadPath
from treadle.core.extension import Extension
from treadle.core.protocols import Host
from treadle.features.shell import Shell
from treadle.features.skills import Rights, Skills, SkillTool
from treadle.features.skills.catalogue import BUILT_IN, Catalogue, Place, Skill
from treadle.policy.decide import Policy, has_rule, hides_file
from treadle.policy.findings import Kind
from treadle.store.home import treadle_home

if TYPE_CHECKING:
    from treadle.engine.authority import Authority
    from treadle.features.hooks import Hooks


def skill_catalogue(loaded: Loaded, host: Host, policy: Policy, authority: "Authority | None" = None) -> Catalogue:
    def may_follow_now(path: str) -> bool:
        return may_follow(authority.clearance.laid_on(policy) if authority else policy, path)

    return Catalogue(_places(host.root, loaded), host, may_follow_now)


def scripts_of_hooks(catalogue: Catalogue, root: Path) -> list[str]:
    """The files that the skills' hooks would start."""
    if not (lines := [line for skill in catalogue.skills().values() for line in skill.items("hooks")]):
        return []
    from treadle.features.hooks.scripts import scripts_named_in

    return list(scripts_named_in(" ".join(lines), root))


def skills_and_hooks(
    setup: Setup, shell: Shell, names_of: Callable[[str], list[str]]
) -> "tuple[list[Extension], Hooks | None]":
    """They are built together because a skill can bring hooks."""
    hooks = None
    has_hooks = setup.loaded.hook_layers or setup.loaded.extras.hooks
    if has_hooks or any("hooks" in skill.fields for skill in setup.skills.skills().values()):
        from treadle.app.features.hooks import hooks_feature

        hooks = hooks_feature(setup, shell, names_of)
    return skill_features(setup, hooks), hooks


def skill_features(setup: Setup, hooks: "Hooks | None") -> list[Extension]:
    def add_hooks(config: Any, source: str, variables: Mapping[str, str], context: Context) -> None:
        if not hooks:
            context.warn(f"The hooks of {source} will run from the next session on.")
        elif not setup.loaded.settings.disable_all_hooks:
            hooks.add_for_run(config, source, variables, context)

    def has_rule_now(action: str, use: Invoke) -> bool:
        return has_rule(setup.policy_now(), SkillTool.name, action, use)

    rights = Rights(partial(_is_trusted, setup), has_rule_now, add_hooks, setup.loaded.extras.skills)
    return [Skills(setup.skills, rights)] if setup.loaded.settings.skills.enabled else []


def skill_folders(loaded: Loaded) -> Iterator[str]:
    """The skills' folders outside the project that the model and its commands may read."""
    if not loaded.settings.skills.enabled:
        return
    yield os.path.realpath(BUILT_IN)
    yield from (plugin.root for plugin in loaded.plugins)
    for folder in (place.path for place in _users_places(loaded) if os.path.isdir(place.path)):
        yield os.path.realpath(folder)
        if os.access(folder, os.R_OK):
            with os.scandir(folder) as entries:
                yield from [os.path.realpath(entry) for entry in entries if entry.is_symlink()]


def _users_places(loaded: Loaded) -> list[Place]:
    return places_in(Path.home(), "user", treadle_home()) if loaded.settings.personal else []


def _places(root: Path, loaded: Loaded) -> list[Place]:
    """The user's come first, so that no repository can stand in for one of them."""
    settings = loaded.settings
    if not settings.skills.enabled:
        return []
    added = (root / os.path.expanduser(name) for name in settings.permissions.additional_directories)
    places = _users_places(loaded)
    if loaded.extras.project:
        places += places_in(root, "project")
        places += (place for folder in (*folders_above(root), *added) for place in places_in(folder, "outside"))
    places += (place for plugin in loaded.plugins for place in plugin.places)
    if settings.skills.built_in:
        places.append(Place(BUILT_IN, "skills", "built-in"))
    return places


def may_follow(policy: Policy, path: str) -> bool:
    """A cloned repository must not be able to put the user's other files into a request."""
    is_near = policy.places.kind_of(ReadPath(path)) is Kind.READ and "/.git/" not in path
    is_instructions = path.upper().endswith("/SKILL.MD") or re.search(r"/(commands|agents)/.*\.md$", path) is not None
    return (is_near or is_instructions) and not hides_file(policy, path)


def _is_trusted(setup: Setup, skill: Skill) -> bool:
    if skill.place.owner == "project":
        was_shown = Path(skill.path) in runnable_files(setup.root)
        return setup.loaded.is_trusted_for_now or (was_shown and not awaits_trust(setup.root))
    return skill.place.owner != "outside"
