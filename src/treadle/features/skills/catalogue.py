"""Finds skills, Markdown commands and agents' files, and reads what they say of themselves."""

import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from treadle.core.encoding import read_text
from treadle.core.errors import TreadleError, describe
from treadle.core.front_matter import Fields, doubts_about_fields, split_front_matter
from treadle.core.protocols import Host
from treadle.core.text import one_line

BUILT_IN = os.path.join(os.path.dirname(__file__), "builtin")
MOST_FILES = 2_000  # in one place
LONGEST_DESCRIPTION = 1_024

_DEEPEST = 3
_LONGEST_NAME = 64
_MARKS = str.maketrans("", "", "_.:-")
_FRESH_SECONDS = 1
_FIELDS = {
    "skill": """name description when_to_use argument-hint arguments disable-model-invocation user-invocable model
        effort allowed-tools disallowed-tools only-tools check hooks paths context agent""".split(),  # noqa: SIM905
    "agent": """name description when_to_use tools disallowedTools disallowed-tools model effort skills permissionMode
        maxTurns background isolation hooks mcpServers memory""".split(),  # noqa: SIM905
}


class Place(NamedTuple):
    path: str
    holds: Literal["skills", "commands", "agents"]
    owner: Literal["built-in", "user", "plugin", "project", "outside"]  # the last is near the project, and not in it
    prefix: str = ""
    variables: Mapping[str, str] = {}

    @property
    def noun(self) -> str:
        return "agent" if self.holds == "agents" else "skill"


class Skill(NamedTuple):
    name: str
    path: str
    place: Place
    fields: Fields
    description: str
    doubts: Sequence[str] = ()  # about its fields

    @property
    def folder(self) -> str:
        return os.path.dirname(os.path.realpath(self.path))

    @property
    def is_for_model(self) -> bool:
        return self.text("disable-model-invocation").lower() not in ("true", "yes", "on", "1")

    @property
    def is_for_user(self) -> bool:
        return self.text("user-invocable").lower() not in ("false", "no", "off", "0")

    def text(self, key: str) -> str:
        return _as_text(self.fields.get(key, ""))

    def items(self, key: str) -> list[str]:
        value = self.fields.get(key) or []
        return [value] if isinstance(value, str) else value

    def words(self, key: str) -> list[str]:
        return re.findall(r"[^\s,，]+", " ".join(self.items(key)))


class Catalogue:
    """Of two skills with one name, the one in the earlier place wins."""

    def __init__(self, places: Sequence[Place], host: Host, may_follow: Callable[[str], bool]) -> None:
        """`may_follow` says whether a project's link may lead to a path."""
        self.faults: list[str] = []
        self._places, self._host, self._may_follow = places, host, may_follow
        self._known: dict[str, tuple[tuple[int, int], Skill]] = {}  # by path, with the file's time and size
        self._skills: dict[str, Skill] = {}
        self._stale_at = 0.0

    def skills(self, *, afresh: bool = False) -> dict[str, Skill]:
        if afresh or time.monotonic() >= self._stale_at:
            self._skills, self.faults = {}, []
            for skill in (skill for place in self._places for skill in self._skills_in(place)):
                self._skills.setdefault(skill.name, skill)
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._skills

    def find(self, name: str) -> Skill | None:
        """A name may leave out its plugin or folder, if no other ends alike. Its folder's name does too."""
        skills = self.skills(afresh=True)
        own_file = f"/{name}/SKILL.md"
        alike = [skill for skill in skills.values() if skill.name.endswith(f":{name}") or skill.path.endswith(own_file)]
        return skills.get(name) or (alike[0] if len(alike) == 1 else None)

    def read(self, path: str, place: Place) -> str:
        if place.owner not in ("project", "outside") and os.path.isfile(path):
            with open(path, "rb") as own:  # no command can have put a link on the way, so nothing is checked
                return read_text(own)
        if not self._may_follow(real := os.path.realpath(path)):
            raise TreadleError("It leads to a file that the model may not read.")
        with self._host.open(Path(real)) as file:
            return read_text(file)

    def _skills_in(self, place: Place) -> Iterator[Skill]:
        for number, (name, path) in enumerate(files_in(place.path, place.holds)):
            if number == MOST_FILES:
                self.faults.append(f"Only the first {MOST_FILES:,} {place.noun}s in {place.path} are read.")
                return
            try:
                skill = self._skill(name, path, place)
                self.faults += skill.doubts
                yield skill
            except (OSError, TreadleError) as error:
                fault = f"The {place.noun} in {self._shown(path, place)} is not used. {describe(error)}"
                if fault not in self.faults[-1:]:
                    self.faults.append(fault)

    def _shown(self, path: str, place: Place) -> str:
        """Only up to a link that may not be followed, as the names behind it may be somebody else's."""
        if place.owner in ("project", "outside") and not self._may_follow(os.path.realpath(path)):
            links = (one for one in Path(path).parents if one.is_symlink())
            return str(min(links, key=lambda one: len(one.parts), default=path))
        return path

    def _skill(self, name: str, path: str, place: Place) -> Skill:
        status = os.stat(path)
        version = (status.st_ctime_ns, status.st_size)
        if (known := self._known.get(path)) and known[0] == version:
            return known[1]
        text = self.read(path, place)
        fields, body = split_front_matter(text)
        if not (fields or body.strip()):
            raise TreadleError("It is empty.")
        own = _as_text(fields.get("name", ""))
        if place.holds != "commands" and len(own) <= _LONGEST_NAME and _is_name(own):
            name = own.removeprefix(place.prefix)
        elif not _is_name(name):
            name = re.sub(r"[^\w.:-]+", "-", name)
        said = " ".join(filter(None, (_as_text(fields.get(key, "")) for key in ("description", "when_to_use"))))
        description = one_line(said or body.lstrip("# \n").partition("\n")[0], LONGEST_DESCRIPTION)
        doubts = list(doubts_about_fields(text, _FIELDS[place.noun], path))
        skill = Skill(place.prefix + name, path, place, fields, description, doubts)
        self._known[path] = version, skill
        return skill


def files_in(path: str, holds: str, start: str = "", depth: int = _DEEPEST) -> Iterator[tuple[str, str]]:
    """Names and paths. `path` may itself be one skill, or one command."""
    names: list[str] = []
    with suppress(OSError):
        if not stat.S_ISDIR(os.stat(path).st_mode):
            if holds != "skills" and path.lower().endswith(".md"):
                yield start + os.path.basename(path)[:-3], path
            return
        names = sorted(name for name in os.listdir(path) if not name.startswith("."))
    if holds == "skills" and (own := next((name for name in names if name.upper() == "SKILL.MD"), None)):
        yield os.path.basename(path), f"{path}/{own}"
    elif depth >= 0:
        inner = "" if depth == _DEEPEST else f"{start}{os.path.basename(path)}:"
        for name in names:
            yield from files_in(f"{path}/{name}", holds, inner, depth - 1)


def _is_name(text: str) -> bool:
    return text.translate(_MARKS).isalnum()


def _as_text(value: str | list[str]) -> str:
    """`[file] [line]` looks like a list, and is meant as it is written."""
    return value if isinstance(value, str) else f"[{', '.join(value)}]"
