"""What the server keeps about each session beside its log: a small file each."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from treadle.core.effects import Mode
from treadle.core.events import Status
from treadle.core.identity import Identity
from treadle.frontends.server.state_files import load, store


class Entry(Struct, kw_only=True):
    """Stored: add fields with defaults, and rename none."""

    v: Literal[1] = 1
    id: str
    identity: Identity | None = None  # the owner's latest, and never the token
    project: str
    folder: str
    title: str = ""
    mode: Mode | None = None
    model: str = ""  # if one was chosen
    until: str = ""
    task: str = ""  # the id of the background task that it works on
    created: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)
    archived: bool = False
    status: Status | None = None  # of the last run
    cost_usd: float | None = 0.0
    has_open_run: bool = False  # which the next server takes up
    crashes: int = 0  # of the server, in a row, with no step of this run between them

    @property
    def owner(self) -> str:
        return self.identity.user if self.identity else ""


class Registry:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def entries(self) -> Iterator[Entry]:
        return filter(None, (load(path, Entry) for path in self._folder.glob("*.json")))

    def has(self, session_id: str) -> bool:
        return (self._folder / f"{session_id}.json").exists()

    def remove(self, session_id: str) -> None:
        (self._folder / f"{session_id}.json").unlink(missing_ok=True)

    def save(self, entry: Entry) -> None:
        store(self._folder / f"{entry.id}.json", entry)
