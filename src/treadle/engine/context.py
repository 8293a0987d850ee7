"""The parts and the live state of one session, shared by the loop and the gate."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, get_args

from msgspec import Struct

from treadle.core.effects import MODES, Mode
from treadle.core.errors import TreadleError
from treadle.core.events import (
    Always,
    ApprovalRequested,
    Briefed,
    ModeChanged,
    Noted,
    QuestionAsked,
    Status,
    ToolProgress,
)
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall, ToolSpec
from treadle.core.protocols import Checkpoints, Grant, Host, Model, Sandbox
from treadle.core.tool import Tool
from treadle.engine.journal import Journal
from treadle.engine.limits import Ending, Limits
from treadle.policy.decide import Policy, hides_file
from treadle.policy.places import Disk

Prompt = ApprovalRequested | QuestionAsked
Answer = bool | str | Always

current_grant: ContextVar[Grant] = ContextVar("grant")


class Parts(Struct, frozen=True, kw_only=True):
    """What a session is made of. The app layer wires it."""

    journal: Journal
    host: Host
    sandbox: Sandbox
    checkpoints: Checkpoints
    disk: Callable[[bool], Disk]  # takes whether it may block
    models: Sequence[Model]  # the model, then its fallbacks
    tools: Mapping[str, Tool[Any]]
    extensions: Sequence[Extension]
    policy: Policy
    limits: Limits
    briefing: Briefed
    output_limit: int
    window: int
    sees_pictures: bool
    with_model: "Callable[[str], Parts]"
    max_retries: int | None
    can_answer: Callable[[type[Prompt]], bool]  # whether somebody would call Session.answer
    store_rules: Callable[[Sequence[str], Always], None]


class SessionContext:
    """Implements `core.protocols.Context`."""

    attach: Callable[[ToolCall], Awaitable[None]]  # the gate's

    def __init__(self, parts: Parts, mode: Mode) -> None:
        self.parts = parts
        self.mode = mode
        self.policy = parts.policy
        self.is_running = False
        self.redact = parts.journal.redactor.redact
        self.host = parts.host
        self.session_id = parts.journal.log.session_id
        self.history = parts.journal.history
        self.record = parts.journal.record
        self.ending: Ending | None = None
        self.waiting: dict[str, asyncio.Future[Answer]] = {}
        self._one_prompt_at_a_time = asyncio.Lock()
        self._questions = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_thread = 0

    def begin_run(self) -> None:
        self.ending, self.is_running = None, True
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()

    def end_run(self) -> None:
        """A command's connection may still be waiting for an answer, which nobody will give now."""
        self.is_running = False
        for waiting in self.waiting.values():
            if not waiting.done():
                waiting.set_result(False)

    @property
    def grant(self) -> Grant:
        return current_grant.get(Grant())

    @property
    def output_limit(self) -> int:
        return self.parts.output_limit

    @property
    def state(self) -> Mapping[str, Any]:
        return self.history.state

    @property
    def briefing(self) -> Briefed:
        """The one in the log wins, so that a resumed session sends the same bytes."""
        return self.history.briefings.get(self.parts.briefing.style, self.parts.briefing)

    def unlisted_tools(self) -> list[ToolSpec]:
        listed = {spec.name for spec in self.briefing.tools}
        return [tool.spec for name, tool in self.parts.tools.items() if name not in listed]

    def may_read(self, path: str | Path) -> bool:
        return not hides_file(self.policy, str(path))

    def new_blob(self) -> tuple[Path, BinaryIO]:
        return self.parts.journal.log.new_blob()

    def note(self, text: str, topic: str = "") -> None:
        if self._loop and threading.get_ident() != self._loop_thread:  # from a tool that runs in a thread
            self._loop.call_soon_threadsafe(self.note, text, topic)
        elif not topic or self.history.topics.get(topic) != self.parts.journal.clean(text):
            self.record(Noted(text, topic))

    def stop(self, status: Status, reason: str) -> None:
        if status not in get_args(Status):
            raise TreadleError(f"There is no status {status!r}. Choose from {', '.join(get_args(Status))}.")
        self.ending = self.ending or Ending(status, reason)

    def set_mode(self, mode: Mode) -> None:
        if mode not in MODES:
            raise TreadleError(f"There is no permission mode {mode!r}. Choose from {', '.join(MODES)}.")
        if self.parts.journal.timeline.has_prompts:  # or an unused session would be stored. Each run logs its mode.
            self.record(ModeChanged(mode))
        self.mode = mode

    def show_progress(self, text: str) -> None:
        self.parts.journal.publish(ToolProgress(self.grant.call_id, self.parts.journal.clean(text)))

    async def ask(
        self, question: str, options: Sequence[str] = (), *, multiple: bool = False, about: str = "", draft: str = ""
    ) -> str | None:
        self._questions += 1
        asked = QuestionAsked(f"q{self._questions}", question, tuple(options), multiple, about, draft)
        answer = await self.put_to_user(asked)
        return answer if isinstance(answer, str) else None

    async def put_to_user(self, prompt: Prompt) -> Answer | None:
        """None when there is nobody to ask."""
        if not self.parts.can_answer(type(prompt)):
            return None
        async with self._one_prompt_at_a_time:
            self.waiting[prompt.id] = asyncio.get_running_loop().create_future()
            try:
                self.record(prompt)
                return await self.waiting[prompt.id]
            finally:
                del self.waiting[prompt.id]
