"""The parts and the live state of one session, shared by the loop and the gate."""

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.context import Grant
from treadle.core.effects import MODES, Mode
from treadle.core.errors import TreadleError
from treadle.core.events import (
    Always,
    ApprovalRequested,
    Briefed,
    Compacted,
    Identified,
    LoggedEvent,
    ModeChanged,
    Noted,
    QuestionAsked,
    Spent,
    Status,
    ToolFinished,
    ToolProgress,
    Warned,
)
from treadle.core.extension import Extension, Supplier
from treadle.core.identity import Identity
from treadle.core.media import Kind
from treadle.core.messages import Json, Message, ToolCall, ToolSpec, Usage
from treadle.core.protocols import Checkpoints, Host, PageRules, Permit, Sandbox, Shape
from treadle.core.teams import Child, Expert, Outcome, Task, outcome_or_stop
from treadle.core.tool import Tool
from treadle.core.window import Window
from treadle.engine.admission import Admission
from treadle.engine.children import Children, Team
from treadle.engine.journal import Journal
from treadle.engine.limits import Ending, Limits
from treadle.engine.lineup import Lineup, Outfit, Seat
from treadle.policy.decide import Policy, hides_file
from treadle.policy.places import Disk

if TYPE_CHECKING:
    from treadle.core.buffers import Buffers
    from treadle.engine.authority import Authority
    from treadle.engine.gate import Gate


class Amended(Struct, frozen=True):
    """An answer that approves a call with another input. That passes the gate afresh, and runs as it is."""

    input: Json


Prompt = ApprovalRequested | QuestionAsked
Answer = bool | str | Always | Amended

current_grant: ContextVar[Grant] = ContextVar("grant")
in_command: ContextVar[bool] = ContextVar("in_command", default=False)


class Parts(Struct, frozen=True, kw_only=True):
    """What a session is made of. The app layer wires it."""

    journal: Journal
    host: Host
    sandbox: Sandbox
    checkpoints: Checkpoints
    disk: Callable[[bool], Disk]  # takes whether it may block
    lineup_for: Callable[[str, str | None], Lineup]  # takes a model's name, and an effort
    seat_for: Callable[[str, str | None], Seat]  # likewise
    users_tools: Mapping[str, Tool[Any]]  # for the user's own calls, whichever the model is given
    extensions: Sequence[Extension]
    policy: Policy
    limits: Limits
    shape: Shape | None  # of the final answer
    max_retries: int | None
    can_answer: Callable[[type[Prompt]], bool]  # whether somebody would call Session.answer
    store_rules: Callable[[Sequence[str], Always], None]
    team: Team  # one for the main agent and all of its descendants
    may_delegate: bool
    authority: "Authority | None"
    why_user_cannot_spend: Callable[[], str]
    buffers: "Buffers | None" = None  # of the editor that the session works in

    @property
    def suppliers(self) -> list[Supplier]:
        return [one for one in self.extensions if isinstance(one, Supplier)]


class SessionContext:
    """Implements `core.context.Context`."""

    def __init__(self, parts: Parts, lineup: Lineup, mode: Mode, gate: "Callable[[SessionContext], Gate]") -> None:
        self.parts = parts
        self.lineup = lineup
        self._mode = mode
        self.own_policy = parts.policy
        self.is_running = self.has_job = self.is_suspended = False
        self.repeated: Sequence[ToolCall] = ()  # the open calls that a run which was taken up passes again
        self.may_delegate = parts.may_delegate
        self.authority = parts.authority
        self.redact = parts.journal.redactor.redact
        self.host = parts.host
        self.session_id = parts.journal.log.session_id
        self.history = parts.journal.history
        self.record = parts.journal.record
        self.ending: Ending | None = None
        self.held_notes: list[tuple[str, str]] | None = None  # while it is a list, notes wait in it
        self.spent = Usage()  # by this run
        self.waiting: dict[str, asyncio.Future[Answer | None]] = {}
        self._asides: set[str] = set()
        self._one_prompt_at_a_time = asyncio.Lock()
        self._questions = self.history.questions  # so that a late answer cannot meet another question
        self._remarks_made: set[str] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_thread = 0
        self.gate = gate(self)
        self.admission = Admission(self)
        self.children = Children()

    def begin_run(self) -> None:
        self.is_running = True
        self.ending = None
        self.spent = Usage()
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()

    def end_run(self) -> None:
        """A command's connection may still be waiting for an answer, which nobody will give now."""
        self.is_running, self.held_notes = False, None
        self.lineup.start_afresh()
        if self.authority and self.main is self:
            self.authority.end_wait()
        for request_id, waiting in self.waiting.items():
            if not waiting.done() and request_id not in self._asides:
                waiting.set_result(None)

    def brief(self) -> None:
        """Log the system prompt and the tool list, before the model at work gets its first request."""
        if self.outfit.briefing.style not in self.history.briefings:
            self.record(self.outfit.briefing)

    def make_remarks(self) -> None:
        for remark in self.outfit.remarks:
            self.warn_once(remark)

    def warn_once(self, text: str) -> None:
        if text not in self._remarks_made:
            self.warn(text)

    def limit_reached(self, turns: int) -> Ending | None:
        return self.parts.limits.reached(turns, self.spent)

    @property
    def main(self) -> "SessionContext":
        """The context of the agent that the user talks to."""
        return self

    @property
    def folder_owner(self) -> "SessionContext":
        """The context whose sandbox and checkpoints are in use."""
        return self

    @property
    def identity(self) -> Identity | None:
        return self.authority.identity if self.authority else None

    def identify(self) -> None:
        """At the start of a run, so that the log says whom each call was for."""
        if self.authority:
            self.authority.announce(self)
        elif self.history.has_had_a_user and self.history.identified != Identified(""):
            self.record(Identified(""))

    async def held_up(self) -> Ending | None:
        """Wait while the identity has expired. Returns why the work cannot go on, if it cannot."""
        return await self.authority.hold(self) if self.authority else None

    @property
    def agent_id(self) -> str:
        return ""

    @property
    def agent_name(self) -> str:
        return ""

    @property
    def mode(self) -> Mode:
        return self._mode

    @property
    def policy(self) -> Policy:
        return self.own_policy

    @property
    def outfit(self) -> Outfit:
        return self.lineup.at_work.outfit

    @property
    def grant(self) -> Grant:
        return current_grant.get(Grant())

    @property
    def output_limit(self) -> int:
        return self.outfit.output_limit

    @property
    def takes(self) -> Sequence[Kind]:
        return self.lineup.at_work.takes

    @property
    def state(self) -> Mapping[str, Any]:
        return self.history.state

    @property
    def briefing(self) -> Briefed:
        """The system prompt and the tool list. Those in the log win, so that a resumed session sends the same bytes."""
        briefing = self.history.briefings.get(self.outfit.briefing.style, self.outfit.briefing)
        if refused := self.history.refused_tools.get(self.model_name):
            return replace(briefing, tools=tuple(tool for tool in briefing.tools if tool.name not in refused))
        return briefing

    @property
    def model_name(self) -> str:
        return self.lineup.at_work.model.name

    @property
    def past(self) -> Sequence[LoggedEvent]:
        return self.history.events

    @property
    def has_read_foreign_text(self) -> bool:
        return self.history.has_read_foreign_text

    @property
    def window(self) -> Window:
        history, believed = self.history, self.outfit.window
        size = history.true_windows.get((self.model_name, believed), believed)
        return Window(size, history.context_tokens, history.is_overrun)

    @property
    def standing_notes(self) -> Mapping[str, str]:
        return self.history.topics

    @property
    def has_news(self) -> bool:
        return self.history.has_news

    @property
    def experts(self) -> Mapping[str, Expert]:
        return self.parts.team.experts()

    def start_child(self, task: Task) -> Child:
        if not self.is_running:
            raise TreadleError("A child can be started only during a run. A command can return a Job for that.")
        return self.children.add(self.parts.team.start(task, self))

    async def delegate(self, task: Task) -> Outcome:
        return await outcome_or_stop(self.start_child(task))

    def conversation(self) -> list[Message]:
        return [*self.history.messages, self.history.next_turn()]

    def compact(self, compaction: Compacted) -> None:
        self.record(compaction)

    async def consult(self, label: str, system: str, prompt: str) -> str:
        from treadle.engine.consulting import consult_model

        return await consult_model(label, system, prompt, self)

    def count(self, usage: Usage, *, model: str = "", purpose: str = "") -> None:
        self.spent += self.record(Spent(usage, model, purpose)).usage

    async def permit(self, host: str, port: int) -> Permit:
        return await self.gate.connections.permit_tool(host, port)

    def page_rules(self) -> PageRules:
        from treadle.engine.pages import PageGate

        return PageGate(self.gate.connections)

    async def prepare_sandbox(self) -> Literal["on", "off", "missing"]:
        return await self.gate.permission.prepare_sandbox()

    def warn(self, text: str, *, routine: bool = False) -> None:
        self._remarks_made.add(text)
        self.record(Warned(text, routine))

    def unlisted_names(self) -> list[str]:
        listed = {spec.name for spec in self.briefing.tools}
        return [name for name in self.outfit.tools if name not in listed]

    def unlisted_tools(self) -> list[ToolSpec]:
        return [self.outfit.tools[name].spec for name in self.unlisted_names()]

    def may_read(self, path: str | Path) -> bool:
        return not hides_file(self.policy, str(path))

    def new_blob(self) -> tuple[Path, BinaryIO]:
        return self.parts.journal.log.new_blob()

    def note(self, text: str, topic: str = "") -> None:
        if self._loop and threading.get_ident() != self._loop_thread:  # from a tool that runs in a thread
            self._loop.call_soon_threadsafe(self.note, text, topic)
        elif self.held_notes is not None:
            self.held_notes.append((text, topic))
        elif not topic or self.history.topics.get(topic, "") != self.parts.journal.clean(text):
            self.record(Noted(text, topic))

    def stop_holding_notes(self) -> list[tuple[str, str]]:
        held, self.held_notes = self.held_notes or [], None
        return held

    def stop(self, status: Status, reason: str) -> None:
        if status not in get_args(Status):
            raise TreadleError(f"There is no status {status!r}. Choose from {', '.join(get_args(Status))}.")
        self.ending = self.ending or Ending(status, reason)

    async def attach(self, call: ToolCall) -> ToolFinished:
        return await self.gate.pass_for_user(call, typed=False)

    async def call(self, call: ToolCall, *, approved: bool = False) -> ToolFinished:
        return await self.gate.pass_aside(call, typed=approved)

    async def matches(self, rule: str, call: ToolCall) -> bool:
        return await self.gate.matches(rule, call)

    def add_rules(
        self,
        source: str,
        *,
        allow: Sequence[str] = (),
        ask: Sequence[str] = (),
        deny: Sequence[str] = (),
        lasting: bool = False,
    ) -> None:
        self.gate.permission.add_rules(source, {"allow": allow, "ask": ask, "deny": deny}, lasting=lasting)

    def use_model(self, source: str, name: str | None, effort: str | None) -> None:
        from treadle.engine.switching import invite

        invite(self.parts.seat_for(name or self.model_name, effort), source, self)

    def outside_sandbox(self, *, checkpoint: bool) -> AbstractAsyncContextManager[None]:
        return self.gate.checkpointing.outside_sandbox(self.grant.call_id or "hook", checkpoint=checkpoint)

    def set_mode(self, mode: Mode) -> None:
        if mode == "bypassPermissions":
            raise TreadleError("A tool or an extension cannot turn on bypassPermissions.")
        self.change_mode(mode)

    def change_mode(self, mode: Mode) -> None:
        if mode not in MODES:
            raise TreadleError(f"There is no permission mode {mode!r}. Choose from {', '.join(MODES)}.")
        if self.authority:
            self.authority.check_mode(mode)
        if self.parts.journal.timeline.has_prompts:  # or an unused session would be stored. Each run logs its mode.
            self.record(ModeChanged(mode))
        self._mode = mode

    def show_progress(self, text: str) -> None:
        self.parts.journal.publish(ToolProgress(self.grant.call_id, self.parts.journal.clean(text)))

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
        self._questions += 1
        asked = QuestionAsked(f"q{self._questions}", question, tuple(options), multiple, about, draft, own)
        if in_command.get():
            self._asides.add((asked := replace(asked, aside=True)).id)
        answer = await self.put_to_user(asked)
        return answer if isinstance(answer, str) else None

    async def put_to_user(self, prompt: Prompt, is_settled: Callable[[], object] = bool) -> Answer | None:
        """None when nobody answers, or when the matter `is_settled` by the time that its turn comes."""
        if not self.parts.can_answer(type(prompt)):
            return None
        async with self._one_prompt_at_a_time:
            if is_settled():
                return None
            self.waiting[prompt.id] = asyncio.get_running_loop().create_future()
            try:
                self.record(prompt)
                return await self.waiting[prompt.id]
            finally:
                del self.waiting[prompt.id]
