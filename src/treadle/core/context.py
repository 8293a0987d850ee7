"""What a tool or an extension can see and do."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from types import MappingProxyType
from typing import Any, BinaryIO, Literal, NamedTuple, Protocol

from treadle.core.effects import Effect, Mode
from treadle.core.events import Briefed, Compacted, LoggedEvent, Status, ToolFinished
from treadle.core.identity import Identity
from treadle.core.media import Kind
from treadle.core.messages import Message, ToolCall, ToolSpec, Usage
from treadle.core.protocols import Host, PageRules, Permit
from treadle.core.teams import Child, Expert, Outcome, Task
from treadle.core.window import Window


class Grant(NamedTuple):
    """What the gate has judged the current call to do, and where it must do it."""

    effects: Sequence[Effect] = ()
    sandboxed: bool = True
    call_id: str = ""
    unsaved: Mapping[Path, bytes] = MappingProxyType({})  # what an editor holds in the place of those files


class PublicContext(Protocol):
    """The session, as your tools and extensions see it. This is `treadle.Context`."""

    @property
    def session_id(self) -> str: ...

    @property
    def mode(self) -> Mode: ...

    @property
    def identity(self) -> Identity | None:
        """Whom the session works for, if the program has said."""

    @property
    def state(self) -> Mapping[str, Any]:
        """The `state` of every tool output so far, merged. It survives a resume."""

    def note(self, text: str, topic: str = "") -> None:
        """Append a note to the next request. With a `topic`, only if it differs from the last on that topic."""

    def stop(self, status: Status, reason: str) -> None:
        """End the run before the next request."""

    def warn(self, text: str) -> None:
        """Tell the user, and not the model."""

    def show_progress(self, text: str) -> None:
        """Let the user see the latest output of the current call."""

    async def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        """Put a question to the user. None means that nobody answers."""

    async def call(self, call: ToolCall) -> ToolFinished:
        """Pass a call through the gate, and tell the model nothing. Not from a tool."""

    async def delegate(self, task: Task) -> Outcome:
        """Start a child, and wait for it. To cancel this stops the child."""


class Context(PublicContext, Protocol):
    """The same object, with all that the built-in features use. What this adds is not promised."""

    @property
    def host(self) -> Host: ...

    @property
    def output_limit(self) -> int:
        """How many characters of one result the model is shown."""

    @property
    def takes(self) -> Sequence[Kind]:
        """The kinds of file that the model can be sent."""

    @property
    def grant(self) -> Grant: ...

    @property
    def model_name(self) -> str: ...

    @property
    def past(self) -> Sequence[LoggedEvent]:
        """The events that no rewind has taken back, with those that were compacted. It grows in place."""

    @property
    def has_read_foreign_text(self) -> bool:
        """Whether the model has seen a web page or the like, which may be steering it."""

    @property
    def window(self) -> Window: ...

    @property
    def briefing(self) -> Briefed:
        """The system prompt and tool list in force."""

    @property
    def standing_notes(self) -> Mapping[str, str]:
        """The latest note on each topic. A compaction keeps them."""

    @property
    def experts(self) -> Mapping[str, Expert]:
        """The kinds of subagent that can be started, by name."""

    @property
    def has_news(self) -> bool:
        """Whether a note or a message waits for the model, so that the run goes on."""

    @property
    def may_delegate(self) -> bool:
        """Whether the cap on depth, the rules and its role let this agent's model start children."""

    def start_child(self, task: Task) -> Child:
        """Start a subagent, which ends with the run at the latest. Raises TreadleError for a task that cannot start."""

    def conversation(self) -> list[Message]:
        """What the next request would hold. The last is the turn that is yet to be sent, which may be empty."""

    def compact(self, compaction: Compacted) -> None: ...

    async def consult(self, label: str, system: str, prompt: str) -> str:
        """Ask something apart from the conversation, of the small model if there is one. The user sees the `label`."""

    def count(self, usage: Usage, *, model: str = "", purpose: str = "") -> None:
        """Add what a request apart from the conversation has cost to the totals."""

    async def permit(self, host: str, port: int) -> Permit:
        """The verdict on one more host that the current call would reach, as after a redirect. It may ask."""

    def page_rules(self) -> PageRules:
        """For a page, which goes on after the current call. What it does is put down to that call."""

    async def prepare_sandbox(self) -> Literal["on", "off", "missing"]:
        """Start the sandbox for a service. It is "off" by the user's choice, and "missing" if none can start."""

    def warn(self, text: str, *, routine: bool = False) -> None:
        """A `routine` warning is shown only by front ends that show each step."""

    def warn_once(self, text: str) -> None:
        """Warn, unless this session has given the same warning already."""

    def redact(self, text: str) -> str:
        """The text, with each known secret replaced."""

    def unlisted_names(self) -> list[str]:
        """The names of the `unlisted_tools`. This is quicker where there are hundreds."""

    def unlisted_tools(self) -> list[ToolSpec]:
        """The tools that can be called but are not in the request."""

    def may_read(self, path: str | Path) -> bool:
        """Whether no rule keeps this file from the model. For tools that read a whole folder."""

    def new_blob(self) -> tuple[Path, BinaryIO]:
        """A new file beside the log, which the model may read."""

    def set_mode(self, mode: Mode) -> None:
        """Change the mode, only on the user's word, and never to bypassPermissions."""

    async def attach(self, call: ToolCall) -> ToolFinished:
        """Pass a call that the user's message asks for through the gate, and note its result. Not from a tool."""

    async def call(self, call: ToolCall, *, approved: bool = False) -> ToolFinished:
        """Pass a call through the gate, and tell the model nothing. Only a deny rule stops one that is `approved`.

        A tool may do this only if it `runs_alone`.
        """

    async def matches(self, rule: str, call: ToolCall) -> bool:
        """Whether a permission rule may apply to the call."""

    def add_rules(
        self,
        source: str,
        *,
        allow: Sequence[str] = (),
        ask: Sequence[str] = (),
        deny: Sequence[str] = (),
        lasting: bool = False,
    ) -> None:
        """Permission rules that hold until the run ends, or if `lasting`, until the session is closed."""

    def use_model(self, source: str, name: str | None, effort: str | None) -> None:
        """Another model or effort until the run ends. Raises TreadleError if it cannot be had."""

    def outside_sandbox(self, *, checkpoint: bool) -> AbstractAsyncContextManager[None]:
        """For running a program of the user's. With `checkpoint`, what it does to the files can be undone."""

    async def ask(
        self,
        question: str,
        options: Sequence[str] = (),
        *,
        multiple: bool = False,
        about: str = "",
        draft: str = "",
        own: bool = False,
    ) -> str | None:
        """Put a question to the user. None means that nobody answers. `QuestionAsked` explains the rest."""
