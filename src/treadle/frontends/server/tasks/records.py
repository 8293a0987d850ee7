"""What is stored of each task. Add fields with defaults, and rename none."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from treadle.core.effects import Mode
from treadle.core.events import Checked
from treadle.core.identity import Identity
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.state_files import load, store
from treadle.frontends.server.tasks.views import Sending, Stage, StepView


class Order(Struct, frozen=True, kw_only=True):
    """What is asked for: a prompt, or a workflow with its inputs."""

    title: str = ""
    prompt: str = ""
    workflow: str = ""
    inputs: dict[str, Any] = {}
    repository: str = ""
    clone: bool = True
    base: str = ""
    until: str = ""
    mode: Mode | None = None
    model: str = ""
    trigger: str = ""
    has_outside_text: bool = False
    issue: int = 0  # on GitHub, to answer with a comment


class Notice(Struct, kw_only=True):
    """News of one end of a task, which is stored with that end, so that no kill can part the two."""

    id: str
    kind: Literal["webhook", "comment"]
    body: str  # emptied once it has been sent
    state: Sending = "pending"
    tries: int = 0
    due: float = 0


class Task(Struct, kw_only=True):
    v: Literal[1] = 1
    id: str  # its session's too
    identity: Identity | None = None
    order: Order
    on_workers: bool = False
    stage: Stage = "queued"
    is_cancelled: bool = False
    created: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)
    has_clone: bool = False
    is_all_saved: bool = True  # or else the clone holds work that is nowhere else
    base_commit: str = ""  # empty in a repository that had none
    base_branch: str = ""
    detected_check: str = ""
    commit: str = ""
    changed_files: int = 0
    pushed: str = ""  # the commit that the branch was last moved to
    pull_request: str = ""
    answer: str = ""
    reason: str = ""
    checks: tuple[Checked, ...] = ()
    steps: dict[str, StepView] = {}
    notices: list[Notice] = []

    @property
    def caller(self) -> Caller:
        return Caller(self.identity)

    @property
    def branch(self) -> str:
        return f"treadle/{self.id.replace('-', '')[:12]}"

    @property
    def has_ended(self) -> bool:
        return self.stage in ("done", "failed", "cancelled")


class TaskStore:
    """A folder for each task, which no session can reach."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def folder_of(self, task: Task) -> Path:
        return self._folder / task.id

    def tasks(self) -> Iterator[Task]:
        return filter(None, (load(path, Task) for path in self._folder.glob("*/task.json")))

    def save(self, task: Task) -> None:
        store(self.folder_of(task) / "task.json", task)
