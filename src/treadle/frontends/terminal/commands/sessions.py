"""/clear, /resume, /fork, /export and /exit"""

import os
import time
from functools import partial
from pathlib import Path

from treadle.app.conversations import Conversation, Conversations
from treadle.app.language import tr
from treadle.core import threads
from treadle.core.errors import TreadleError, describe
from treadle.core.events import Noted, Replied, UserSaid
from treadle.core.text import count, one_line
from treadle.frontends.terminal.chat import Chat
from treadle.frontends.terminal.drawing.text import Rows, line, paragraph
from treadle.frontends.terminal.screen import Choice, Question
from treadle.frontends.transcript import transcript

_MESSAGES_PREVIEWED = 4


async def clear(chat: Chat, arguments: str) -> None:
    if await may_end_jobs(chat):
        await chat.open()
        chat.view.say(tr("This is a new conversation. /resume brings back earlier ones."))


async def resume(chat: Chat, name: str) -> None:
    session_id = Conversations(Path(chat.view.root)).find(name) if name else await pick_session(chat)
    if session_id == chat.session.id:
        chat.view.say(tr("That is this conversation."))
    elif session_id and await may_end_jobs(chat):
        await chat.open(session_id)


async def fork(chat: Chat, arguments: str) -> None:
    original = chat.session.id
    if not chat.session.rewind_points():
        raise TreadleError("There is no conversation yet.")
    if await may_end_jobs(chat):
        await chat.open(original, fork=True, replay=False)
        chat.view.say(tr(f"You are now in a copy. The original is at /resume {original[:8]}"))


async def may_end_jobs(chat: Chat) -> bool:
    question = Question(
        tr("That ends the background commands."), [Choice(tr("Go on")), Choice(tr("Leave them running"))]
    )
    return not chat.session.overview.has_processes or await chat.screen.ask(question) == 0


async def export(chat: Chat, name: str) -> None:
    if not chat.session.rewind_points():
        raise TreadleError("There is no conversation yet.")
    path = os.path.expanduser(name.strip("'\"") or f"treadle-{chat.session.id[:8]}-{time.strftime('%H%M%S')}.md")
    events = (event for event in chat.session.past if not isinstance(event, Noted))
    paragraphs = [f"# Session {chat.session.id}", *transcript(events, whole=True)]
    try:
        with open(path, "x", encoding="utf-8") as file:  # noqa: ASYNC230
            file.write("\n\n".join(paragraphs) + "\n")
    except FileExistsError:
        raise TreadleError(f"{path} exists. Give another name.") from None
    chat.view.say(tr(f"Saved to {path}"))


async def leave(chat: Chat, arguments: str) -> None:
    chat.over.set()


async def pick_session(chat: Chat) -> str | None:
    stored = Conversations(Path(chat.view.root))
    current = chat.session.id if chat.has_session else ""
    listed: list[Conversation] = [one for one in await threads.call(stored.newest) if one.id != current]
    if not listed:
        chat.view.say(tr("There is no earlier conversation in this folder."))
        return None
    choices = [_choice(stored, one) for one in listed]
    reply = await chat.screen.ask(Question(tr("Resume which conversation?"), choices, searchable=True))
    return listed[reply].id if isinstance(reply, int) else None


def _choice(stored: Conversations, one: Conversation) -> Choice:
    notes = [_age(one.updated), tr(count(len(one.prompts), "message")), *([tr("a copy")] if one.is_fork else [])]
    keywords = " ".join([one.id, *(prompt[:500] for prompt in one.prompts)])
    return Choice(one.title, " · ".join(notes), partial(_preview, stored, one.id), keywords)


def _age(then: float) -> str:
    minutes = int(time.time() - then) // 60
    if minutes >= 24 * 60:
        return time.strftime("%Y-%m-%d", time.localtime(then))
    if minutes >= 60:
        return tr(f"{minutes // 60} h ago")
    return tr("just now" if minutes < 1 else f"{minutes} min ago")


def _preview(stored: Conversations, session_id: str, width: int) -> Rows:
    """How it ended."""
    try:
        events = stored.ending(session_id)
    except (TreadleError, OSError) as error:
        return paragraph(tr(describe(error)), width, "bad")
    said = [one for one in events if isinstance(one, UserSaid) or (isinstance(one, Replied) and not one.reply.calls)]
    rows = [line((session_id[:8], "dim"))]
    for event in said[-_MESSAGES_PREVIEWED:]:
        if isinstance(event, UserSaid):
            rows += paragraph(one_line(event.text, 300), width, "bold", "❯ ")[:2]
        else:
            rows += paragraph(one_line(event.reply.text, 400), width, "", "  ")[:3]
    return rows
