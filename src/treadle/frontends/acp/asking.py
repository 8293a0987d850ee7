"""Puts a session's approval requests and questions to the user, by the best means that the editor has."""

import asyncio
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from acp import schema

from treadle.app.language import tr
from treadle.core.errors import describe
from treadle.core.events import Always, ApprovalRequested, Event, QuestionAsked
from treadle.core.text import harmless
from treadle.engine.context import Answer, Prompt
from treadle.engine.session import Session
from treadle.frontends.acp import markdown
from treadle.frontends.acp.calls import Card, is_midway, words
from treadle.frontends.acp.editor import FAILURES, Editor
from treadle.frontends.acp.feed import Feed

Buttons = Mapping[str, tuple[str, schema.PermissionOptionKind]]
"""The label and kind of each, by its id."""

_ANSWERS: dict[str, Answer] = {"allow": True, "allow_project": Always.PROJECT, "allow_session": Always.SESSION}


class Asker:
    def __init__(self, editor: Editor, session: Session, feed: Feed, cancel: Callable[[], None]) -> None:
        self.asked_for_words = asyncio.Event()  # which ends the turn, while the work waits for the next message
        self._editor = editor
        self._session = session
        self._feed = feed
        self._cancel = cancel
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._words: asyncio.Future[str] | None = None

    @property
    def waits_for_words(self) -> bool:
        return self.asked_for_words.is_set()

    def take(self, event: Event) -> None:
        for request_id in [one for one in self._asking if not self._session.awaits(one)]:
            self._asking.pop(request_id).cancel()
        if isinstance(event, Prompt) and self._session.awaits(event.id):
            self._asking[event.id] = asyncio.create_task(self._put(event))

    def withdraw(self) -> None:
        self.asked_for_words.clear()
        while self._asking:
            self._asking.popitem()[1].cancel()

    def hear(self, text: str) -> None:
        self.asked_for_words.clear()
        if self._words and not self._words.done():
            self._words.set_result(text.strip())

    async def question(self, asked: QuestionAsked) -> str | None:
        """None if the user gives no answer."""
        worded = tr if asked.own else str
        title = harmless(f"{asked.agent}: {worded(asked.question)}" if asked.agent else worded(asked.question))
        labels = [harmless(worded(option)) for option in asked.options]
        if self._editor.has_forms:
            try:
                return await self._by_form(asked, title, labels)
            except FAILURES:
                pass  # the other ways need nothing of the editor
        if labels and not asked.multiple:
            buttons: Buttons = {str(place): (label, "allow_once") for place, label in enumerate(labels)}
            other = "Cancel" if asked.own and asked.aside else "Something else"
            picked = await self._by_buttons(title, {**buttons, "other": (tr(other), "reject_once")})
            if picked and picked in buttons:
                return asked.options[int(picked)]
            if picked is None or other == "Cancel":
                return None
        return await self._in_words(asked, title, labels)

    async def _put(self, prompt: Prompt) -> None:
        """Whatever goes wrong here, the session gets an answer."""
        answer: Answer | None
        try:
            answer = await (self._approval(prompt) if isinstance(prompt, ApprovalRequested) else self.question(prompt))
        except Exception as error:
            self._feed.warn(f"The editor could not ask you, so the answer is no. {describe(error)}")
            answer = False
        self._asking.pop(prompt.id, None)
        if answer is None and isinstance(prompt, QuestionAsked) and not prompt.aside:
            self._cancel()  # with no answer, which the model could take for leave to go on
            return
        self._session.answer(prompt.id, False if answer is None else answer)
        if answer is None and isinstance(prompt, ApprovalRequested):
            asyncio.get_running_loop().call_soon(self._cancel)  # as in the terminal, once the refusal is logged

    async def _approval(self, request: ApprovalRequested) -> Answer | None:
        buttons: dict[str, tuple[str, schema.PermissionOptionKind]] = {"allow": (tr("Yes"), "allow_once")}
        if rules := harmless(", ".join(request.rules)):
            buttons["allow_project"] = tr("Yes, and always in this project: ") + rules, "allow_always"
            buttons["allow_session"] = tr("Yes, and keep that rule for this session only"), "allow_always"
        buttons["reject"] = tr("No"), "reject_once"
        if not (card := self._feed.updates.open_card(request.id)):
            return False  # what cannot be shown cannot be approved
        picked = await self._picked(request.id, card, buttons)
        if is_midway(request):  # no result will end its card
            self._feed.card(request.id, {"status": "completed" if picked in _ANSWERS else "failed"})
        return None if picked is None else _ANSWERS.get(picked, False)

    async def _picked(self, card_id: str, card: Card, buttons: Buttons) -> str | None:
        """None if the user has cancelled, and empty for a button that was not offered."""
        options = [
            schema.PermissionOption(option_id=key, name=name, kind=kind) for key, (name, kind) in buttons.items()
        ]
        call = schema.ToolCallUpdate(tool_call_id=card_id, **card)
        reply = await self._editor.connection.request_permission(self._session.id, call, options)
        if not isinstance(reply.outcome, schema.AllowedOutcome):
            return None
        return reply.outcome.option_id if reply.outcome.option_id in buttons else ""

    async def _by_buttons(self, title: str, buttons: Buttons) -> str | None:
        card_id = f"question:{uuid.uuid4()}"
        card = {"title": title, "kind": "other", "status": "pending"}
        self._feed.card(card_id, card)
        picked = None
        try:
            await self._feed.sent()
            return (picked := await self._picked(card_id, card, buttons))
        finally:
            content = [words(markdown.escaped(buttons[picked][0]))] if picked else []
            self._feed.card(card_id, {"status": "completed" if picked else "failed", "content": content})

    async def _by_form(self, asked: QuestionAsked, title: str, labels: Sequence[str]) -> str | None:
        options = [schema.EnumOption(const=str(place), title=label) for place, label in enumerate(labels)]
        fields: dict[str, Any] = {}
        if options and asked.multiple:
            fields["choice"] = schema.ElicitationMultiSelectPropertySchema(
                title=tr("Your answer"), items=schema.TitledMultiSelectItems(any_of=options)
            )
        elif options:
            fields["choice"] = schema.ElicitationStringPropertySchema(title=tr("Your answer"), one_of=options)
        if not (options and asked.own and asked.aside):
            label = tr("Something else" if options else "Your answer")
            fields["words"] = schema.ElicitationStringPropertySchema(title=label, default=asked.draft or None)
        form = schema.ElicitationSchema(type="object", properties=fields)
        mode = schema.ElicitationFormSessionMode(session_id=self._session.id, requested_schema=form)
        reply = await self._editor.connection.create_elicitation(title, mode)
        if not isinstance(reply, schema.AcceptElicitationResponse):
            return "" if isinstance(reply, schema.DeclineElicitationResponse) else None
        choice, said = ((reply.content or {}).get(name) or "" for name in ("choice", "words"))
        places = choice if isinstance(choice, list) else [choice]
        chosen = [option for place, option in enumerate(asked.options) if str(place) in places]
        return "; ".join(filter(None, [*chosen, str(said).strip()]))

    async def _in_words(self, asked: QuestionAsked, title: str, labels: Sequence[str]) -> str:
        listed = "\n".join(f"{place}. {markdown.escaped(label)}" for place, label in enumerate(labels, 1))
        draft = markdown.code(asked.draft) if asked.draft else ""
        advice = markdown.quoted(tr("Your next message is the answer."))
        self._feed.say("\n\n".join(filter(None, [markdown.escaped(title), listed, draft, advice])))
        self._words = asyncio.get_running_loop().create_future()
        self.asked_for_words.set()
        try:
            said = await self._words
        finally:
            self.asked_for_words.clear()
        by_number = {str(place): option for place, option in enumerate(asked.options, 1)}
        numbers = said.replace(",", " ").replace("，", " ").split()
        return "; ".join(by_number[one] for one in numbers) if set(numbers) <= set(by_number) else said
