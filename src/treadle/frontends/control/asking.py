"""Puts approvals, questions and plans to the program's `can_use_tool`."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from treadle.app.claude.backstage import Backstage
from treadle.core import events
from treadle.core.effects import Connect, Mode
from treadle.core.errors import describe
from treadle.core.messages import Json, ToolCall
from treadle.engine.context import Amended, Answer, Prompt
from treadle.engine.session import Session
from treadle.features.plans import EDIT, ExitPlanMode
from treadle.features.questions import AskUserQuestion
from treadle.frontends.control.channel import Channel
from treadle.frontends.control.launch import parsed
from treadle.frontends.control.updates import apply_updates, suggestions_for


class Decision(Struct, rename="camel"):
    behavior: Literal["allow", "deny"]
    updated_input: Json | None = None
    updated_permissions: list[Any] | None = None
    message: str = ""
    interrupt: bool = False


class RefusedError(Exception):
    def __init__(self, decision: Decision) -> None:
        self.decision = decision


class Asker:
    def __init__(
        self, channel: Channel, session: Session, set_mode: Callable[[Mode], None], *, asks_about_hosts: bool
    ) -> None:
        self._channel, self._session, self._backstage = channel, session, Backstage(session)
        self._set_mode, self._asks_about_hosts = set_mode, asks_about_hosts
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._running: dict[str, ToolCall] = {}
        self._decided: dict[str, Decision | RefusedError] = {}  # by call, for one that asks several times
        self._latest_words = ""

    def take(self, event: events.Event) -> None:
        for stale in [name for name in self._asking if not self._session.awaits(name)]:
            self._asking.pop(stale).cancel()
        match event:
            case events.ApprovalRequested() | events.QuestionAsked():
                self._asking[event.id] = asyncio.create_task(self._answer(event))
            case events.Replied(reply):
                self._latest_words, self._running, self._decided = reply.text, {}, {}
            case events.ToolDecided(call, allowed=True):
                self._running[call.id] = call
            case events.ToolFinished(call_id):
                self._running.pop(call_id, None)

    async def _answer(self, prompt: Prompt) -> None:
        session, interrupts = self._session, False
        try:
            answer = await (
                self._approval(prompt) if isinstance(prompt, events.ApprovalRequested) else self._reply(prompt)
            )
        except RefusedError as refusal:
            answer, interrupts = refusal.decision.message, refusal.decision.interrupt
        except Exception as error:
            self._backstage.warn(f"A request for permission is refused. {describe(error)}")
            answer = describe(error) if isinstance(prompt, events.ApprovalRequested) else False
        session.answer(prompt.id, answer)
        if interrupts:  # once the refusal is in the log
            asyncio.get_running_loop().call_soon(session.interrupt)

    async def _approval(self, request: events.ApprovalRequested) -> Answer:
        about = {"decision_reason": request.reason, "permission_suggestions": suggestions_for(request.rules)}
        about |= {"description": request.purpose} if request.purpose else {}
        about |= {"agent_id": request.id.partition("/")[0]} if request.agent and "/" in request.id else {}
        match request.effects:
            case [Connect(host)] if not request.id.endswith(request.call.id):  # a running call would reach this host
                if request.sandboxed and not self._asks_about_hosts:
                    return "It is not among the allowedDomains."
                shown: list[Json] = [{"tool_name": "SandboxNetworkAccess", "tool_input": {"host": host}}]
            case _:
                shown = self._backstage.as_claudes(request.call)
        decisions = []
        for one in shown:
            decisions.append(decision := await self._put(one["tool_name"], one["tool_input"], request.call.id, about))
            if decision.updated_input in (None, one["tool_input"]):
                decision.updated_input = None
            elif one["tool_name"] != request.call.name:
                return (
                    f"The program has changed this {one['tool_name']}, which it cannot do within {request.call.name}."
                )
        apply_updates(
            [one for each in decisions for one in each.updated_permissions or ()], self._backstage, self._set_mode
        )
        return True if decision.updated_input is None else Amended(decision.updated_input)

    async def _reply(self, asked: events.QuestionAsked) -> Answer:
        if self._session.overview.mode == "dontAsk":
            return False
        if EDIT in asked.options or asked.draft:
            return await self._verdict_on_plan(asked)
        own = {"question": asked.question, "header": "", "multiSelect": asked.multiple}
        alone = ToolCall(asked.id, "", {"questions": [own | {"options": [{"label": one} for one in asked.options]}]})
        call = next((one for one in self._running.values() if _holds(one, asked.question)), alone)
        decision = await self._put_once(AskUserQuestion.name, call.input, call.id)
        match decision.updated_input:
            case {"answers": dict(answers)} if answer := answers.get(asked.question):
                return ", ".join(map(str, answer)) if isinstance(answer, list) else str(answer)
        return False

    async def _verdict_on_plan(self, asked: events.QuestionAsked) -> Answer:
        """A plan that the program has changed goes the way of one that a person edits."""
        call_id = next((one.id for one in self._running.values() if one.name == ExitPlanMode.name), "plan")
        plan = asked.about or asked.draft or self._latest_words
        is_first = call_id not in self._decided
        decision = await self._put_once(ExitPlanMode.name, {"plan": plan}, call_id)
        edited = str((decision.updated_input or {}).get("plan") or plan)
        if asked.draft:
            return edited
        if is_first and edited != plan:
            return EDIT
        apply_updates(decision.updated_permissions or [], self._backstage, self._set_mode)
        return "yes"

    async def _put_once(self, tool: str, arguments: Json, call_id: str) -> Decision:
        if call_id not in self._decided:
            try:
                self._decided[call_id] = await self._put(tool, arguments, call_id, {})
            except RefusedError as refusal:
                refusal.decision.message = f"No. {refusal.decision.message}"  # or "ok" would pass for a yes
                self._decided[call_id] = refusal
        if isinstance(decided := self._decided[call_id], RefusedError):
            raise decided
        return decided

    async def _put(self, tool: str, arguments: Json, call_id: str, about: Json) -> Decision:
        request = {"subtype": "can_use_tool", "tool_name": tool, "input": arguments, "tool_use_id": call_id}
        decision = parsed(await self._channel.ask(request | about), Decision, "can_use_tool")
        if decision.behavior == "deny":
            raise RefusedError(decision)
        return decision


def _holds(call: ToolCall, question: str) -> bool:
    return call.name == AskUserQuestion.name and any(one["question"] == question for one in call.input["questions"])
