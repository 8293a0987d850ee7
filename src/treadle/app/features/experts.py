"""The kinds of subagent: those that are built in, and those in `agents` folders."""

import re
from collections.abc import Iterator
from pathlib import Path

from treadle.app.features.skills import may_follow
from treadle.app.settings import awaits_trust
from treadle.app.settings.layers import folders_above
from treadle.app.settings.skill_places import agent_places_in
from treadle.app.settings.trust import runnable_files
from treadle.app.setup import Setup
from treadle.core.errors import TreadleError, describe
from treadle.core.front_matter import split_front_matter
from treadle.core.teams import Expert
from treadle.core.text import harmless, some
from treadle.features.skills.catalogue import Catalogue, Place, Skill
from treadle.features.subagents import BUILT_IN
from treadle.policy.rules import split_rules
from treadle.store.home import treadle_home

_NOT_READ = ("hooks", "mcpServers", "memory")


class Experts:
    """Of two with one name, the user's wins, so that no repository can stand in for it."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._files = Catalogue(list(_places(setup)), setup.host, lambda path: may_follow(setup.policy_now(), path))
        self._read: dict[str, tuple[Skill, Expert]] = {}  # by path
        self._faults: dict[str, list[str]] = {}  # likewise

    def by_name(self) -> dict[str, Expert]:
        experts = {one.name: one for one in BUILT_IN}
        for name, file in self._files.skills().items():
            if file.fields and (expert := self._expert(file)):  # a README has no fields
                experts[name] = expert
        return experts | {one.name: one for one in self._setup.loaded.extras.experts}

    def faults(self) -> list[str]:
        return [*self._files.faults, *(fault for faults in self._faults.values() for fault in faults)]

    def may_choose_provider(self, expert: Expert) -> bool:
        """A cloned repository must not be able to send the user's code to any provider that they have a key for."""
        file, setup = self._read.get(expert.source, (None,))[0], self._setup
        if not file or file.place.owner in ("user", "plugin") or setup.loaded.is_trusted_for_now:
            return True
        return Path(file.path) in runnable_files(setup.root) and not awaits_trust(setup.root)

    def _expert(self, file: Skill) -> Expert | None:
        if (known := self._read.get(file.path)) and known[0] is file:
            return known[1]
        faults = self._faults[file.path] = []
        try:
            expert = _expert_in(file, split_front_matter(self._files.read(file.path, file.place))[1])
        except (OSError, TreadleError) as error:
            faults.append(f"The agent in {file.path} is not used. {describe(error)}")
            return None
        if unread := [key for key in _NOT_READ if file.fields.get(key)]:
            faults.append(f"In {file.path}, {some(unread)} is not read. The agent gets the session's.")
        self._read[file.path] = file, expert
        return expert


def _places(setup: Setup) -> Iterator[Place]:
    if setup.loaded.settings.personal:
        yield from agent_places_in(Path.home(), "user", treadle_home())
    if setup.loaded.extras.project:
        yield from agent_places_in(setup.root, "project")
        yield from (place for folder in folders_above(setup.root) for place in agent_places_in(folder, "outside"))
    yield from (place for plugin in setup.loaded.plugins for place in plugin.agents)


def _expert_in(file: Skill, body: str) -> Expert:
    turns, model, effort = (_given(file, key) for key in ("maxTurns", "model", "effort"))
    has_all = _given(file, "tools").lower() in ("", "all", "all tools")
    if turns and not re.fullmatch(r"[1-9][0-9]{0,8}", turns):
        raise TreadleError(f"Its maxTurns is {turns!r}, and not a number above 0.")
    for name, value in file.place.variables.items():
        body = body.replace(f"${{{name}}}", value)
    return Expert(
        name=file.name,
        description=file.description,
        prompt=harmless(body).strip(),
        tools=None if has_all else _listed(file, "tools"),
        disallowed_tools=_listed(file, "disallowedTools") + _listed(file, "disallowed-tools"),
        skills=_listed(file, "skills"),
        model=model or None,
        effort=effort or None,
        read_only=file.text("permissionMode") == "plan",  # any other mode could only widen the user's
        max_turns=int(turns) if turns else None,
        background=file.text("background").lower() == "true",
        isolated=file.text("isolation") == "worktree",
        source=file.path,
    )


def _given(file: Skill, key: str) -> str:
    """Empty for each way of saying "as usual"."""
    return "" if (text := file.text(key)).lower() in ("inherit", "null", "~") else text


def _listed(file: Skill, key: str) -> list[str]:
    return split_rules(item.replace("，", ",").replace("、", ",") for item in file.items(key))
