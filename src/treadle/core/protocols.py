"""What the engine and the features need from the outside world."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from os import stat_result
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, runtime_checkable

from treadle.core.effects import ReadPath
from treadle.core.events import FileChange, LiveEvent, LoggedEvent
from treadle.core.media import Media
from treadle.core.messages import Attachment, Json, Reply, Request

Sink = Callable[[bytes], None]
Publish = Callable[[LiveEvent], None]


class Model(Protocol):
    name: str

    async def reply(self, request: Request, publish: Publish) -> Reply:
        """Return one whole reply, publishing deltas on the way, or raise ModelError."""

    async def close(self) -> None: ...


@runtime_checkable
class CountsTokens(Protocol):
    async def count_tokens(self, request: Request) -> int: ...


class Shape(Protocol):
    """The form that a final answer must have."""

    schema: Json

    def read(self, answer: str) -> tuple[str, Any]:
        """The JSON in the answer, and its value. Raises ValueError, with words for the model."""


class Log(Protocol):
    """Where one session's events and large outputs are stored."""

    session_id: str

    def append(self, event: LoggedEvent) -> None:
        """Once this returns, the event survives the death of the process."""

    def new_blob(self) -> tuple[Path, BinaryIO]:
        """A new file beside the log, for output too large to show."""

    def save(self, media: Media) -> Attachment: ...

    def close(self) -> None: ...


class Process(Protocol):
    async def wait(self) -> int:
        """The exit code, once all that the process itself wrote has reached the sinks."""

    @property
    def has_writers(self) -> bool:
        """Whether anything, such as a child left behind, can still write to its output."""

    def stop(self) -> None:
        """End the process and its descendants: TERM, then KILL. Returns at once."""


class Service(Process, Protocol):
    """A process that Treadle talks to for as long as it runs."""

    async def write(self, data: bytes) -> None:
        """Return once its standard input has taken all of this, or raise BrokenPipeError.

        Writes keep their order, and one that is cancelled is still sent whole.
        """

    def end_input(self) -> None:
        """Close its standard input, after what has been written."""


class FileWrite(NamedTuple):
    path: Path
    content: bytes | None  # None deletes the file
    expected: bytes | None  # what it must still hold; None if it must not exist
    source: Path | None = None  # a file that is first moved to `path`, and that `expected` is then about


class Host(Protocol):
    """The route to the user's files and processes."""

    root: Path
    env: Mapping[str, str]

    @property
    def sandbox_env(self) -> Mapping[str, str]:
        """The variables for a sandboxed process."""

    @property
    def is_busy(self) -> bool:
        """Whether any process that it started is still alive, other than a service."""

    def resolve(self, path: str | Path) -> Path:
        """The real, absolute path. A relative one starts at the root."""

    def stat(self, path: Path) -> stat_result | None: ...

    def listing(self, folder: Path) -> list[str]:
        """Sorted names, with a slash after each folder. The path must be a real one, as for `open`."""

    def open(self, path: Path) -> BinaryIO:
        """Open a regular file for reading. The path must be real: a link in it is refused."""

    def write(self, path: Path, content: bytes, *, expected: bytes | None) -> None:
        """Replace a file atomically, provided it still holds `expected` (None: does not exist)."""

    def write_all(self, writes: Sequence[FileWrite]) -> None:
        """Make these in order. If one fails, those before it are taken back."""

    def which(self, program: str) -> str | None: ...

    def ripgrep(self) -> list[str]:
        """The command that starts ripgrep, or else a stand-in for it."""

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        outputs: Mapping[int, Sink],
        stdin: bytes = b"",
        sandboxed: bool = False,
    ) -> Process:
        """Start a process with no terminal. `outputs` maps its file descriptors to their readers."""

    async def serve(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        outputs: Mapping[int, Sink],
        sandboxed: bool = False,
    ) -> Service:
        """Like `spawn`, for a process that stays. Its descendants end with it.

        `argv[0]` is a path, and if it cannot start, `wait` raises ToolError. A `sandboxed` one needs
        `Context.prepare_sandbox` first, shares the commands' network, and ends if their sandbox has to restart.
        """

    async def close(self) -> None:
        """End every process that was started, and all of their descendants."""


class Permit(NamedTuple):
    """The verdict on a connection to a host."""

    allowed: bool
    reason: str
    by_name: bool  # whether the user named this very host, as one on this machine needs
    by_rule: bool = False  # whether that was in a rule, and not just an answer


class Doorkeeper(Protocol):
    """The session, as the sandbox sees it."""

    async def permit(self, host: str, port: int) -> Permit: ...

    def warn(self, text: str) -> None: ...


class PageRules(Protocol):
    """The session, as a page in a browser sees it."""

    async def permit(self, host: str, port: int, *, own: bool = False) -> Permit:
        """May ask the user. A port that commands serve or may reach is their `own`, which only a rule can close."""

    def may_load(self, file: ReadPath) -> bool:
        """Whether Read would show it without asking."""


class Sandbox(Protocol):
    """The walls around commands, as the gate sees them."""

    async def prepare(self, doorkeeper: Doorkeeper) -> bool:
        """Get ready for a command. False if no sandbox can start."""

    def check(self) -> None:
        """Put right what commands have done that the walls could not stop."""

    def accept(self) -> None:
        """Take things as they now are for the user's wish, after a call that was allowed past the walls."""

    def remarks(self, command: str, output: str) -> list[str]:
        """What the model should know about what has been blocked."""

    def is_blamed_in(self, remarks: Sequence[str]) -> bool:
        """Whether those remarks say that the sandbox was, or may have been, in the command's way."""


class Checkpoints(Protocol):
    """Versions of the user's files. Every method blocks."""

    @property
    def has_started(self) -> bool: ...

    def scan(self, *, quickly: bool = False) -> None:
        """Save each file that is new or has changed. If that is done `quickly`, it may miss a rare kind of write."""

    def take_changes(self) -> list[FileChange]:
        """The changes that the scans have found since this was last called."""

    def take_remarks(self) -> list[str]: ...

    def versions_along(self, paths: Sequence[str]) -> dict[bytes, str]:
        """Save these files, which are about to be written, and note which of their folders are missing."""

    def changes_since(self, versions: Mapping[bytes, str]) -> list[FileChange]: ...

    def confirm(self) -> None:
        """Note that the changes that have been handed out are in the log. Until then, they are strays."""

    def settle(self) -> None:
        """Note that all that the session has done is in its log."""

    def strays(self) -> list[FileChange]:
        """What the session may have changed without logging it, oldest first. They stay until it settles."""

    def save(self, paths: Iterable[bytes], *, even_if_large: Container[bytes] = ()) -> dict[bytes, str]:
        """Save these files, and give the version of each."""

    def content(self, version: str) -> bytes: ...

    def can_make(self, change: FileChange) -> bool: ...

    def make(self, changes: Sequence[FileChange]) -> tuple[list[FileChange], list[str]]:
        """Returns the changes that were made, and for each that failed, its path and why."""

    def close(self) -> None: ...
