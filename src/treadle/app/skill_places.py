"""Where skills and Markdown commands are kept."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

from treadle.core.front_matter import split_front_matter
from treadle.features.skills.catalogue import MOST_FILES, Place, files_in
from treadle.host.sandbox.credentials import small_text

_RIGHTS = ("allowed-tools", "check", "hooks", "model")


def places_in(folder: Path, owner: Literal["user", "project", "outside"], ours: Path | None = None) -> list[Place]:
    homes = (ours or folder / ".treadle", folder / ".claude")
    skills = [Place(f"{home}/skills", "skills", owner) for home in (*homes, folder / ".agents")]
    return skills + [Place(f"{home}/commands", "commands", owner) for home in homes]


def skills_with_rights(root: Path) -> Iterator[Path]:
    """The project's own that would do more than instruct, which is for the user to accept."""
    for place in places_in(root, "project") if root != Path.home().resolve() else ():
        for _, path in islice(files_in(place.path, place.holds), MOST_FILES):
            fields, _ = split_front_matter(head_of(path))
            if any(map(fields.get, _RIGHTS)):
                yield Path(path)


def head_of(path: str) -> str:
    """A skill's text, without its body."""
    text = small_text(path).replace("\r", "\n")
    return text.removesuffix(split_front_matter(text)[1])
