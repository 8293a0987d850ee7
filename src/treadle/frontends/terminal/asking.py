"""Puts a session's approval requests and questions to the user."""

import asyncio
from typing import TYPE_CHECKING

from treadle.app.language import tr
from treadle.core.display import Diff
from treadle.core.effects import RunCommand
from treadle.core.events import Always, ApprovalRequested, QuestionAsked
from treadle.frontends.terminal.drawing.code import Highlighter
from treadle.frontends.terminal.drawing.displays import display_rows
from treadle.frontends.terminal.drawing.markdown import markdown
from treadle.frontends.terminal.drawing.steps import argument_rows
from treadle.frontends.terminal.drawing.text import Rows, folded, indented, line, paragraph, wrapped
from treadle.frontends.terminal.screen import Choice, Question

if TYPE_CHECKING:
    from treadle.frontends.terminal.chat import Chat

_RISKS = {"low": ("Low risk.", "good"), "medium": ("Medium risk.", "caution"), "high": ("High risk.", "bad")}
_LINES_SEEN_AT_ONCE = 10


async def approve(chat: "Chat", request: ApprovalRequested) -> None:
    """The whole call goes to the scrollback, so that no part of it is cut to fit the screen."""
    chat.view.show(_request_rows(request, chat.screen.width))
    chat.view.previewed[request.call.id] = request.preview
    rules = ", ".join(request.rules)
    answers: dict[bool | Always, Choice] = {True: Choice(tr("Yes"))}
    if rules:
        answers[Always.PROJECT] = Choice(line(tr("Yes, and always in this project:"), (f" {rules}", "code")))
        answers[Always.SESSION] = Choice(tr("Yes, and keep that rule for this session only"))
    no = tr("No, and say what to do instead")
    reply = await chat.screen.ask(Question(tr("Allow it?"), list(answers.values()), in_words=no, unbidden=True))
    if isinstance(reply, int):
        chat.session.answer(request.id, list(answers)[reply])
    elif isinstance(reply, str):
        chat.session.answer(request.id, _meaning(reply))
    else:
        await _dismiss(chat, request.id)


async def answer(chat: "Chat", asked: QuestionAsked) -> None:
    if asked.draft:
        return chat.session.answer(asked.id, await chat.screen.edit(asked.draft))
    chat.view.show(markdown(asked.about, chat.screen.width))
    choices = [Choice(tr(option)) for option in asked.options]
    other = tr("Something else") if choices else tr("Your answer")
    question = Question(tr(asked.question), choices, in_words=other, multiple=asked.multiple, unbidden=chat.is_running)
    reply = await chat.screen.ask(question)
    if reply is None:
        return await _dismiss(chat, asked.id)
    if not isinstance(reply, str):
        reply = "; ".join(asked.options[place] for place in ([reply] if isinstance(reply, int) else reply))
    if chat.is_running:
        chat.view.show(wrapped(line((f"{question.title} ", "dim"), tr(reply)), chat.screen.width, line(("? ", "dim"))))
    return chat.session.answer(asked.id, reply)


async def _dismiss(chat: "Chat", request_id: str) -> None:
    chat.session.answer(request_id, False)
    await asyncio.sleep(0)  # lets the gate log the refusal
    if chat.is_running and not chat.has_side_commands:
        chat.interrupt()


def _meaning(words: str) -> bool | str:
    return {"y": True, "yes": True, "是": True, "n": False, "no": False, "": False}.get(words.lower(), words)


def _request_rows(request: ApprovalRequested, width: int) -> Rows:
    command = next((effect for effect in request.effects if isinstance(effect, RunCommand)), None)
    title, reason = line(("? ", "caution"), (request.call.name, "bold")), tr(request.reason)
    if isinstance(request.preview, Diff):
        title += line(f" {request.preview.path}")
        body = display_rows(request.preview, width - 2)
    elif command:
        title += line((f" · {command.folder}" if command.folder else "", "dim"))
        body = _command_rows(command.command, width - 2)
    else:
        body = argument_rows(request.call.input, width - 2)
    if len(body) > _LINES_SEEN_AT_ONCE:
        reason += f" {tr(f'It takes up {len(body):,} rows above.')}"
    risk, style = _RISKS[request.risk]
    verdict = wrapped(line((tr(risk), style), f" {reason}"), width, "  ")
    stated = paragraph(tr(f"The model says: {request.purpose}"), width, "dim", "  ") if request.purpose else []
    return [*wrapped(title, width, "", "  "), *indented(body), *stated, *verdict]


def _command_rows(command: str, width: int) -> Rows:
    """Each row has a mark in the margin, so that no part of a command can pass for Treadle's own words."""
    rows: Rows = []
    for text in Highlighter("bash").add(command.split("\n")):
        for position, part in enumerate(folded(text, width - 2)):
            rows.append(line(("$ " if not rows else "┆ " if position else "> ", "dim"), part))
    return rows
