"""Puts a session's approval requests and questions to the user."""

import asyncio
from typing import TYPE_CHECKING

from treadle.app.language import tr
from treadle.core.errors import TreadleError
from treadle.core.events import Always, ApprovalRequested, QuestionAsked
from treadle.engine.context import Answer, Prompt
from treadle.frontends.approvals import host_of
from treadle.frontends.terminal.drawing.requests import request_rows
from treadle.frontends.terminal.drawing.text import line, paragraph, wrapped
from treadle.frontends.terminal.screen import Choice, Question

if TYPE_CHECKING:
    from treadle.frontends.terminal.chat import Chat

_YES = ("y", "yes", "ok", "是", "好", "可以", "允许")
_NO = ("", "n", "no", "否", "不")
_MOST_TITLE_ROWS = 3


async def put_to_user(chat: "Chat", prompt: Prompt) -> None:
    """Whatever goes wrong here, the session gets an answer. Dismissing a run's question ends the run."""
    answer: Answer | None = False
    try:
        answer = await (_approval(chat, prompt) if isinstance(prompt, ApprovalRequested) else _answer(chat, prompt))
    finally:
        chat.session.answer(prompt.id, False if answer is None else answer)
    if answer is None and not (isinstance(prompt, QuestionAsked) and prompt.aside):
        await asyncio.sleep(0)  # lets the gate log the refusal
        chat.interrupt()


async def _approval(chat: "Chat", request: ApprovalRequested) -> Answer | None:
    """The whole call goes to the scrollback, so that no part of it is cut to fit the screen."""
    chat.view.show(rows := request_rows(request, chat.screen.width))
    answers: dict[Answer, Choice] = {True: Choice(tr("Yes"))}
    if rules := ", ".join(request.rules):
        answers[Always.PROJECT] = Choice(line(tr("Yes, and always in this project: "), (rules, "code")))
        answers[Always.SESSION] = Choice(tr("Yes, and keep that rule for this session only"))
    title = tr("Allow it?")
    if host := host_of(request):
        name = request.call.name
        title = tr(f"Let a command connect to {host}?" if request.sandboxed else f"Let {name} connect to {host}?")
    title = f"{request.agent}: {title}" if request.agent else title
    no = tr("No, and say what to do instead")
    question = Question(title, [*answers.values()], no, unbidden=True, quick=1, yes_words=_YES, about=rows)
    with chat.view.scrollback.holding():
        reply = await chat.screen.ask(question)
    if isinstance(reply, str):
        return False if reply.lower() in _NO else reply
    return list(answers)[reply] if isinstance(reply, int) else None


async def _answer(chat: "Chat", asked: QuestionAsked) -> str | None:
    if asked.draft:
        return await _edited(chat, asked.draft)
    worded, width = tr if asked.own else str, chat.screen.width
    title = worded(asked.question)
    choices = [Choice(worded(option)) for option in asked.options]
    title = f"{asked.agent}: {title}" if asked.agent else title
    if len(rows := paragraph(title, width)) > _MOST_TITLE_ROWS:
        chat.view.show(rows)
        title = tr("Your answer")
    in_words = tr("Something else" if choices else "Your answer")
    if asked.own and choices:
        in_words = "" if asked.aside else tr("No, and say what to do instead")
    reply = await chat.screen.ask(Question(title, choices, in_words, multiple=asked.multiple, unbidden=not asked.aside))
    if reply is None:
        return None
    if isinstance(reply, int):
        reply = [reply]
    answer = reply if isinstance(reply, str) else "; ".join(asked.options[place] for place in reply)
    if not asked.aside:
        chat.view.show(wrapped(line((f"{title} ", "dim"), worded(answer)), width, line(("? ", "dim"))))
    return answer


async def _edited(chat: "Chat", draft: str) -> str:
    try:
        return await chat.screen.edit(draft)
    except TreadleError as error:
        chat.view.report(error)
        return draft
