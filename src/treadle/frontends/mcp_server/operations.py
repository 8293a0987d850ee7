"""The calls that are at work. Each has a task of its own, since it may outlive the request that started it."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from typing import Any

import mcp_types as types
from msgspec.structs import replace

from treadle.core import events
from treadle.core.errors import TreadleError
from treadle.core.identity import Identity
from treadle.core.text import harmless, one_line
from treadle.engine.context import Answer, Prompt
from treadle.engine.running import Stream
from treadle.engine.session import Session
from treadle.frontends.mcp_server.agents import Client
from treadle.frontends.mcp_server.denials import Denials
from treadle.frontends.server.settings import Limits

WAIT_MINUTES: float = 30  # for an answer
KEPT_MINUTES = 30  # a result, for a retry
MOST_KEPT = 1_000

_MOST_STEPS = 100  # that wait to be reported
_MOST_WARNINGS = 20

Outcome = types.CallToolResult | types.GetPromptResult
Work = Callable[["Operation"], Coroutine[Any, Any, Outcome]]


class Operation:
    def __init__(self, client: Client, request: str, work: Work) -> None:
        """`request` stands for the method and its arguments, which a retry must repeat."""
        self.client, self.request = client, request
        self.state = secrets.token_urlsafe(32)
        self.session: Session | None = None  # while its run lasts
        self.denials, self.warnings = Denials(), list[str]()
        self.steps = deque[str](maxlen=_MOST_STEPS)
        self.prompts = 0  # so far, which numbers the one that is asked
        self.attendants = 0
        self._asked: Prompt | None = None
        self._patience: asyncio.TimerHandle | None = None
        self._why_stopped = ""
        self._news = asyncio.Event()
        self.task = asyncio.create_task(work(self))
        self.task.add_done_callback(self.wake)

    @property
    def asked(self) -> Prompt | None:
        return self._asked if self._asked and self.session and self.session.awaits(self._asked.id) else None

    async def follow(self, session: Session, stream: Stream) -> events.Result:
        """For the work: see its run to the end."""
        self.session = session
        try:
            async with aclosing(stream):
                if self._why_stopped:
                    session.interrupt()
                async for event in stream:
                    self._take(event)
        finally:
            self.session = self._asked = None
            self._stop_the_clock()
        assert isinstance(event, events.Result)
        return replace(event, reason=self._why_stopped or event.reason) if event.status == "interrupted" else event

    async def news(self) -> None:
        await self._news.wait()

    def wake(self, _: object = None) -> None:
        self._news.set()
        self._news = asyncio.Event()

    def answer(self, prompt: Prompt, answer: Answer | None) -> None:
        if self.session and prompt is self.asked:
            if answer is None and isinstance(prompt, events.QuestionAsked):
                self.denials.add_unanswered(prompt)
            self.session.answer(prompt.id, answer)

    def take_token_of(self, client: Client) -> None:
        """So that an answer is judged by the roles of the one who gives it."""
        if self.session and client.caller.identity:
            self.session.renew(client.caller.identity)

    def prolong(self, newer: Identity) -> None:
        """One user may have tokens with other roles or claims in other programs, and this run gets none of those."""
        own = self.session and self.session.identity
        if self.session and own and set(own.roles) == set(newer.roles) and (own.expires or 0) < (newer.expires or 0):
            self.session.renew(replace(own, expires=newer.expires))

    def stop(self, why: str) -> None:
        """The work so far is kept. What waits for an answer is denied."""
        self._why_stopped = self._why_stopped or why
        if asked := self.asked:
            self.answer(asked, None)
        if self.session:
            asyncio.get_running_loop().call_soon(self._interrupt)  # once the gate has logged the denial

    def _interrupt(self) -> None:
        if self.session:
            self.session.interrupt()

    def _take(self, event: events.Event) -> None:
        self.denials.take(event)
        if isinstance(event, Prompt):
            self._stop_the_clock()
            self._asked, self.prompts = event, self.prompts + 1
            self._patience = asyncio.get_running_loop().call_later(WAIT_MINUTES * 60, self._give_up)
            self.wake()
        elif isinstance(event, events.Warned) and not event.routine and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(event.text)
        elif self.session and (step := _step_in(event, self.session.id)):
            self.steps.append(harmless(one_line(step, 200)))
            self.wake()

    def _give_up(self) -> None:
        """The run ends too, or it would change files long after its caller has left."""
        if self.asked:
            self.stop(f"Nobody answered within {WAIT_MINUTES:g} minutes, so the run was stopped.")

    def _stop_the_clock(self) -> None:
        if self._patience:
            self._patience.cancel()


class Operations:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._at_work: dict[str, Operation] = {}  # by state
        self._kept: dict[str, tuple[Operation, asyncio.TimerHandle]] = {}
        self._is_closed = False

    def start(self, client: Client, request: str, work: Work) -> Operation:
        self._check_room(client.user)
        operation = Operation(client, request, work)
        self._at_work[operation.state] = operation
        operation.task.add_done_callback(lambda _: self._ended(operation))
        return operation

    def find(self, client: Client, request: str, state: str) -> Operation:
        """The state is a random key and holds nothing, so it cannot be forged. Somebody else's is as good as absent."""
        operation = self._kept[state][0] if state in self._kept else self._at_work.get(state)
        if not operation or operation.client.user != client.user:
            raise TreadleError(
                "This requestState is unknown or has expired, so nothing was run. "
                "The first call may have done part of its work, which its session shows."
            )
        if operation.request != request:
            raise TreadleError("This requestState belongs to another call. Repeat that call's name and arguments.")
        return operation

    async def free(self, session_id: str) -> None:
        """A client cannot cancel a call between two retries, so its next prompt takes that call's place."""
        for operation in list(self._at_work.values()):
            if operation.session and operation.session.id == session_id and not operation.attendants:
                operation.stop("A later call has gone on with this session.")
                await asyncio.wait([operation.task])

    def renew(self, client: Client) -> None:
        """So that a long run outlasts the token that started it."""
        for operation in self._at_work.values():
            if client.caller.identity and operation.client.user == client.user:
                if client.connection and client.connection == operation.client.connection:
                    operation.take_token_of(client)
                else:
                    operation.prolong(client.caller.identity)

    async def close(self) -> None:
        self._is_closed = True
        for operation in self._at_work.values():
            operation.stop("The server is stopping.")
        if tasks := [operation.task for operation in self._at_work.values()]:
            await asyncio.wait(tasks)

    def _check_room(self, user: str) -> None:
        limits = self._limits
        users = [operation.client.user for operation in self._at_work.values()]
        if self._is_closed:
            raise TreadleError("The server is stopping.")
        if len(users) >= limits.runs:
            raise TreadleError(f"The server is at its limit of {limits.runs} calls at once (server.limits.runs).")
        if user and users.count(user) >= limits.runs_per_user:
            limit = f"{limits.runs_per_user} calls at once (server.limits.runsPerUser)"
            raise TreadleError(f"You are at the limit of {limit}.")

    def _ended(self, operation: Operation) -> None:
        del self._at_work[operation.state]
        if not operation.task.cancelled():
            operation.task.exception()  # a caller who has left will not fetch it
        if operation.prompts:  # or else nobody has been given its state
            forgetting = asyncio.get_running_loop().call_later(KEPT_MINUTES * 60, self._kept.pop, operation.state)
            self._kept[operation.state] = operation, forgetting
        if len(self._kept) > MOST_KEPT:
            self._kept.pop(next(iter(self._kept)))[1].cancel()


def _step_in(event: events.Event, session_id: str) -> str:
    match event:
        case events.RunStarted():
            return f"Session {session_id}"
        case events.RequestSent(model):
            return f"Waiting for {model}"
        case events.Replied(reply) if reply.calls:
            return reply.text.strip()
        case events.ToolDecided(call, allowed):
            return f"{'Running' if allowed else 'Denied'} {call.name} {event.subject}"
        case events.Relayed(agent_id, events.ToolDecided() as call):
            return f"{agent_id}: {_step_in(call, session_id)}"
        case events.Retrying(reason, _, wait_seconds):
            return f"{reason} Retrying in {wait_seconds:.1f} s."
        case events.Compacted() | events.ModelSwitched():
            return event.report
    return ""
