"""After an edit, tells the model of the errors that a language server finds and did not find before.

`fleet.py` holds the servers, each behind a `checker.py`, and `ledger.py` tells new errors from old.
"""

import os
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.effects import ReadPath, WritePath
from treadle.core.events import LoggedEvent, Replied, Rewound, RunStarted, ToolDecided, ToolFinished
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall
from treadle.core.tool import ToolOutput

if TYPE_CHECKING:
    from treadle.features.language_servers.fleet import Fleet

_SCRIPTS = {
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
    **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
    ".tsx": "typescriptreact",
    ".jsx": "javascriptreact",
}
LANGUAGES = {
    "pyright": {".py": "python", ".pyi": "python"},
    "tsc": _SCRIPTS,
    "typescript": _SCRIPTS,
    "gopls": {".go": "go"},
    "rust-analyzer": {".rs": "rust"},
}
"""Of each server that needs no setting."""

MOST_READ_FILES = 8


class DiagnosticSettings(Struct, rename="camel"):
    enabled: bool = True
    """With `false`, no language server starts."""
    wait_seconds: Annotated[float, Meta(ge=0, le=600)] = 2
    """How long an edit waits for them."""


class ServerSettings(Struct, rename="camel"):
    """An entry of a Claude Code plugin's `.lsp.json`."""

    command: str = ""
    """The program."""
    args: list[str] | None = None
    """Its arguments."""
    extension_to_language: dict[str, str] = field(default_factory=dict)
    """The files that it takes, such as `{".py": "python"}`."""
    env: dict[str, str] = field(default_factory=dict)
    """More variables for it."""
    initialization_options: dict[str, Any] | None = None
    """Sent to it at the start."""
    settings: dict[str, Any] | None = None
    """Given to it as its configuration."""
    workspace_folder: str = ""
    """The folder that it works on. By default, the project."""
    startup_timeout: Annotated[float, Meta(gt=0, le=1e9)] = 30_000
    """Milliseconds to wait for its start."""
    restart_on_crash: bool = True
    """Whether it is started again after a crash."""
    max_restarts: Annotated[int, Meta(ge=0)] = 3
    """How often."""
    diagnostics: bool = True
    """Whether its diagnostics are used."""
    transport: str = "stdio"
    """Only `stdio` is supported."""
    shutdown_timeout: float = 0
    """Accepted and unused, since a server has nothing to save."""

    @property
    def languages(self) -> dict[str, str]:
        return {"." + suffix.lstrip(".").lower(): name for suffix, name in self.extension_to_language.items()}


class LanguageServers(Extension):
    """Follows the calls. The work is in the `Fleet`, which is made when a file that needs it is edited."""

    def __init__(self, servers: Mapping[str, ServerSettings], new_fleet: "Callable[[], Fleet]") -> None:
        tables = (*LANGUAGES.values(), *(server.languages for server in servers.values()))
        self._suffixes = {suffix for table in tables for suffix in table}
        self._new_fleet = new_fleet
        self._fleet: Fleet | None = None
        self._lately_read: deque[Path] = deque(maxlen=MOST_READ_FILES)
        self._unfinished: dict[str, str] = {}  # the tool of each call in the latest reply

    def on_event(self, event: LoggedEvent) -> None:
        if isinstance(event, Replied):
            self._unfinished = {call.id: call.name for call in event.reply.calls}
        elif isinstance(event, ToolDecided) and event.allowed:
            self._before(event)
        elif isinstance(event, ToolFinished):
            self._unfinished.pop(event.call_id, None)
            if self._fleet:
                self._fleet.forget(event.call_id)
        elif isinstance(event, RunStarted | Rewound) and self._fleet:
            self._fleet.expect_changes()

    async def after_tool(self, call: ToolCall, output: ToolOutput, context: Context) -> ToolOutput:
        tool = self._unfinished.pop(call.id, None)
        if not (self._fleet and self._fleet.check(call.id, list(self._lately_read), context)):
            return output
        if tool in self._unfinished.values():  # the reply's other edits may well mend what this one breaks
            return output
        await self._fleet.wait_briefly()
        news = self._fleet.news(context)
        return replace(output, text=f"{output.text}\n{news}") if news else output

    async def before_request(self, context: Context) -> None:
        if self._fleet:
            if news := self._fleet.news(context):
                context.note(news)
            self._fleet.tell_user(context)  # only now, so that it comes below the edit

    async def before_finish(self, context: Context) -> None:
        if self._fleet:
            await self._fleet.wait_for_the_rest()
            await self.before_request(context)

    async def close(self) -> None:
        if self._fleet:
            await self._fleet.close()

    def _before(self, decided: ToolDecided) -> None:
        """The call is about to run, so its files still have their old text."""
        for effect in decided.effects:
            is_source = isinstance(effect, ReadPath | WritePath) and self._is_source(effect.path)
            if isinstance(effect, WritePath) and is_source:
                self._fleet = self._fleet or self._new_fleet()
                self._fleet.remember(decided.call.id, Path(effect.path))
            elif isinstance(effect, ReadPath):
                if is_source and Path(effect.path) not in self._lately_read:
                    self._lately_read.append(Path(effect.path))
            elif self._fleet:
                self._fleet.expect_changes()

    def _is_source(self, path: str) -> bool:
        return os.path.splitext(path)[1].lower() in self._suffixes
