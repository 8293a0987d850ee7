"""Where skills, Markdown commands and agents' files are kept."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal

from treadle.core.encoding import LARGEST_TEXT, as_typed
from treadle.core.front_matter import split_front_matter
from treadle.features.skills.catalogue import MOST_FILES, Place, files_in
from treadle.host.folders import without_waiting

Owner = Literal["user", "project", "outside"]

_RIGHTS = ("allowed-tools", "check", "hooks", "model")


def places_in(folder: Path, owner: Owner, ours: Path | None = None) -> list[Place]:
    homes = (ours or folder / ".treadle", folder / ".claude")
    skills = [Place(f"{home}/skills", "skills", owner) for home in (*homes, folder / ".agents")]
    return skills + [Place(f"{home}/commands", "commands", owner) for home in homes]


def agent_places_in(folder: Path, owner: Owner, ours: Path | None = None) -> list[Place]:
    return [Place(f"{home}/agents", "agents", owner) for home in (ours or folder / ".treadle", folder / ".claude")]


def skills_with_rights(root: Path) -> Iterator[Path]:
    """The project's own that would do more than instruct, which is for the user to accept."""
    places = (*places_in(root, "project"), *agent_places_in(root, "project"))
    for place in places if root != Path.home().resolve() else ():
        for _, path in islice(files_in(place.path, place.holds), MOST_FILES):
            fields, _ = split_front_matter(head_of(path))
            names_a_provider = "/" in str(fields.get("model"))
            if names_a_provider if place.holds == "agents" else any(map(fields.get, _RIGHTS)):
                yield Path(path)


def head_of(path: str) -> str:
    """A skill's text, without its body."""
    text = ""
    with suppress(OSError), open(path, "rb", 0, opener=without_waiting) as file:
        text = as_typed(file.read(LARGEST_TEXT) or b"")  # as the catalogue reads it, or a right could hide from trust
    return text.removesuffix(split_front_matter(text)[1])
