"""Puts approvals, questions and plans to the program's `can_use_tool`."""

import asyncio
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from treadle.app.claude.backstage import Backstage
from treadle.core import events
from treadle.core.effects import Connect, Mode, RunCommand
from treadle.core.errors import describe
from treadle.core.messages import Json, ToolCall
from treadle.engine.context import Amended, Answer, Prompt
from treadle.engine.session import Session
from treadle.features.plans import EDIT, ExitPlanMode
from treadle.features.questions import AskUserQuestion, Option, Question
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
        self.answer: Answer = decision.message
        self.interrupts = decision.interrupt


class Asker:
    def __init__(
        self, channel: Channel, session: Session, backstage: Backstage, set_mode: Callable[[Mode], None]
    ) -> None:
        self._channel = channel
        self._session = session
        self._backstage = backstage
        self._set_mode = set_mode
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
                self._latest_words = reply.text
                self._running = {}
                self._decided = {}
            case events.ToolDecided(call, allowed=True):
                self._running[call.id] = call
            case events.ToolFinished(call_id):
                self._running.pop(call_id, None)

    async def _answer(self, prompt: Prompt) -> None:
        interrupts = False
        try:
            if isinstance(prompt, events.ApprovalRequested):
                answer = await self._approval(prompt)
            else:
                answer = await self._reply(prompt)
        except RefusedError as refusal:
            answer, interrupts = refusal.answer, refusal.interrupts
        except Exception as error:
            self._backstage.warn(f"A request for permission is refused. {describe(error)}")
            answer = describe(error) if isinstance(prompt, events.ApprovalRequested) else False
        self._session.answer(prompt.id, answer)
        if interrupts:  # once the refusal is in the log
            asyncio.get_running_loop().call_soon(self._session.interrupt)

    async def _approval(self, request: events.ApprovalRequested) -> Answer:
        about = {"decision_reason": request.reason, "permission_suggestions": suggestions_for(request.rules)}
        if request.purpose:
            about["description"] = request.purpose
        agent_id = request.id.partition("/")[0] if request.agent and "/" in request.id else ""
        if agent_id:
            about["agent_id"] = agent_id
        updates: list[Any] = []
        amended = None
        for name, arguments in self._as_claudes_calls(request, agent_id):
            decision = await self._ask(name, arguments, request.call.id, about)
            updates += decision.updated_permissions or ()
            if decision.updated_input not in (None, arguments):
                if name != self._backstage.name_of(request.call):
                    return f"The program has changed this {name}, which it cannot do within {request.call.name}."
                amended = decision.updated_input
        apply_updates(updates, self._backstage, self._set_mode)
        return True if amended is None else Amended(amended)

    def _as_claudes_calls(self, request: events.ApprovalRequested, agent_id: str) -> list[tuple[str, Json]]:
        """The calls of Claude Code's that the request amounts to."""
        match request.effects:
            case [Connect(host)] if not request.id.endswith(request.call.id):  # a running call would reach this host
                return [("SandboxNetworkAccess", {"host": host})]
            case [RunCommand()] if self._leaves_sandbox(request):  # a program looks for this key, and at nothing else
                return [(request.call.name, request.call.input | {"dangerouslyDisableSandbox": True})]
        return self._backstage.as_claudes(request.call, agent_id)

    def _leaves_sandbox(self, request: events.ApprovalRequested) -> bool:
        """An excluded command also runs outside, but is no high risk."""
        return self._session.overview.sandbox == "on" and not request.sandboxed and request.risk == "high"

    async def _reply(self, asked: events.QuestionAsked) -> Answer:
        if self._session.overview.mode == "dontAsk":
            return False
        if (asked.own and EDIT in asked.options) or (asked.draft and asked.question == EDIT):
            return await self._verdict_on_plan(asked)
        for call in self._running.values():
            questions = _questions_in(call)
            if any(one["question"] == asked.question for one in questions):
                decision = await self._ask_once(AskUserQuestion.name, {"questions": questions}, call.id)
                return ", ".join(_picks(decision, asked.question)) or False
        return await self._reply_to_a_feature(asked)

    async def _reply_to_a_feature(self, asked: events.QuestionAsked) -> Answer:
        """For a question from no tool, such as an MCP form, which would take a refusal's words for a value."""
        text = "\n\n".join(filter(None, (asked.question, asked.about, asked.draft)))
        question = _question_json(Question(text, asked.options, asked.multiple))
        try:
            decision = await self._ask(AskUserQuestion.name, {"questions": [question]}, asked.id, {})
        except RefusedError as refusal:
            refusal.answer = False
            raise
        picks = _picks(decision, text)
        if asked.multiple and len(picks) == 1 and picks[0] not in asked.options:  # Claude Code's form of a list
            picks = picks[0].split(", ")
        return "; ".join(picks) or False

    async def _verdict_on_plan(self, asked: events.QuestionAsked) -> Answer:
        """A plan that the program has changed goes the way of one that a person edits."""
        call_id = next((one.id for one in self._running.values() if one.name == ExitPlanMode.name), "plan")
        plan = asked.about or asked.draft or self._latest_words
        is_first = call_id not in self._decided
        decision = await self._ask_once(ExitPlanMode.name, {"plan": plan}, call_id)
        edited = str((decision.updated_input or {}).get("plan") or plan)
        if asked.draft:
            return edited
        if is_first and edited != plan:
            return EDIT
        apply_updates(decision.updated_permissions or [], self._backstage, self._set_mode)
        return "yes"

    async def _ask_once(self, tool: str, arguments: Json, call_id: str) -> Decision:
        if call_id not in self._decided:
            try:
                self._decided[call_id] = await self._ask(tool, arguments, call_id, {})
            except RefusedError as refusal:
                refusal.answer = f"No. {refusal.answer}"  # or "ok" would pass for a yes
                self._decided[call_id] = refusal
        if isinstance(decided := self._decided[call_id], RefusedError):
            raise decided
        return decided

    async def _ask(self, tool: str, arguments: Json, call_id: str, about: Json) -> Decision:
        request = {"subtype": "can_use_tool", "tool_name": tool, "input": arguments, "tool_use_id": call_id}
        decision = parsed(await self._channel.ask(request | about), Decision, "can_use_tool")
        if decision.behavior == "deny":
            raise RefusedError(decision)
        return decision


def _questions_in(call: ToolCall) -> list[Json]:
    """The questions as the tool parses them, since it mends some slips, but with the headers that it drops."""
    if call.name != AskUserQuestion.name:
        return []
    written = given if isinstance(given := call.input.get("questions"), list) else []
    headers = {str(one.get("question")): str(one.get("header", "")) for one in written if isinstance(one, dict)}
    questions = AskUserQuestion(deferred=False).parse(deepcopy(call.input)).questions
    return [_question_json(one, headers.get(one.question, "")) for one in questions]


def _question_json(question: Question, header: str = "") -> Json:
    """With every key that Claude Code's tool requires, since a program takes them for granted."""
    options = [asdict(Option(one) if isinstance(one, str) else one) for one in question.options]
    return {"question": question.question, "header": header, "multiSelect": question.multi_select, "options": options}


def _picks(decision: Decision, question: str) -> list[str]:
    match decision.updated_input:
        case {"answers": dict(answers)} if (answer := answers.get(question)) is not None:
            return list(map(str, answer)) if isinstance(answer, list) else [str(answer)]
    return []
