"""Checks the agent's work when it wants to finish, and says what was really run. Start at `checking.py`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from treadle.core.context import Context
from treadle.core.events import Checked, FilesChanged, LoggedEvent, Result, RunStarted, ToolDecided
from treadle.core.extension import Checker

if TYPE_CHECKING:
    from treadle.features.verify.checking import Checking


class VerifySettings(Struct, rename="camel"):
    enabled: bool = True
    """With `false`, nothing is run or reported, except for `--until`."""
    command: str = ""
    """The check, such as `pytest -q`."""
    detect: bool = True
    """With no command, offer the project's usual one."""
    max_retries: Annotated[int, Meta(ge=0)] = 3
    """How often the agent is sent back for one prompt."""
    timeout_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 600
    """For one run of the check."""


class Verify(Checker):
    """The rest is loaded only once there may be something to check."""

    def __init__(self, load: "Callable[[], Checking]", *, always: bool, sees_changes: bool) -> None:
        self._load, self._sees_changes = load, sees_changes
        self._is_needed = always
        self._has_looked_back = False
        self._checking: Checking | None = None

    def on_event(self, event: LoggedEvent) -> None:
        if isinstance(event, FilesChanged) or (isinstance(event, ToolDecided) and not self._sees_changes):
            self._is_needed = True
        elif isinstance(event, RunStarted) and self._checking:
            self._checking.begin_run()

    async def before_finish(self, context: Context) -> None:
        if not context.has_news and (checking := self._loaded(context)):
            await checking.check(context)

    async def last_word(self, context: Context) -> Sequence[Checked]:
        checking = self._loaded(context)
        return await checking.last_word(context) if checking else ()

    def _loaded(self, context: Context) -> "Checking | None":
        if not self._has_looked_back:  # a resumed session may go on with a task
            self._has_looked_back = True
            self._is_needed |= any(isinstance(event, FilesChanged | Result) for event in context.past)
        if self._is_needed and not self._checking:
            self._checking = self._load()
        return self._checking
