"""Carries out what the user sends, on one session."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Literal

from treadle.app.language import tr
from treadle.app.settings import Loaded
from treadle.core.commands import Work
from treadle.core.errors import TreadleError
from treadle.core.events import Result, Status, UserSaid
from treadle.core.messages import ToolCall
from treadle.engine.session import Session
from treadle.frontends.acp import commands
from treadle.frontends.acp.asking import Asker
from treadle.frontends.acp.choices import Choices
from treadle.frontends.acp.editor import Editor, EditorBuffers
from treadle.frontends.acp.feed import Feed
from treadle.frontends.acp.markdown import quoted
from treadle.frontends.acp.messages import Block, Message, read_message

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]

_STOPS: dict[Status, StopReason] = {
    "interrupted": "cancelled",
    "max_total_tokens": "max_tokens",
    "max_turns": "max_turn_requests",
    "max_seconds": "max_turn_requests",
    "max_budget_usd": "max_turn_requests",
}


class Chat:
    def __init__(self, editor: Editor, session: Session, loaded: Loaded, root: Path, buffers: EditorBuffers) -> None:
        self.session, self.root, self._buffers = session, root, buffers
        self.choices = Choices(session, loaded)
        self.feed = Feed(editor, session, root, self.choices, buffers)
        self.asker = Asker(editor, session, self.feed, self.cancel)
        self._work: asyncio.Task[StopReason] | None = None
        self._is_running = False
        self._cancellations = 0
        self.warnings: list[str] = []  # for the first prompt, as some editors show nothing before it
        buffers.session_id, buffers.warn = session.id, self.feed.warn
        self.feed.begin(self.asker.take, lambda: commands.menu(session))

    @property
    def is_working(self) -> bool:
        return bool(self._work and not self._work.done())

    async def prompt(self, blocks: Sequence[Block]) -> StopReason:
        """During a run, a message answers the question that waits for words, or else steers."""
        message = read_message(blocks, self.session, self.root)
        cancellations = self._cancellations
        for warning in (*self.warnings, *message.warnings):
            self.feed.warn(warning)
        self.warnings = []
        if self.asker.waits_for_words and not message.command:
            self.asker.hear(message.typed or message.text)
            if (message.pictures or message.mentions or message.quotes) and self.session.can_steer:
                # An answer is only words.
                self._steer(message)
        elif self.session.can_steer and not message.command:
            self._steer(message)
        else:
            while self._work and not self._work.done():
                if self.asker.waits_for_words:
                    self._stop()
                await self._until_the_user_is_next(self._work)
            if cancellations != self._cancellations:
                return "cancelled"
            self._work = asyncio.create_task(self._carry_out(message))
            self._work.add_done_callback(lambda work: work.cancelled() or work.exception())  # nobody may be waiting
        work = self._work
        assert work
        try:
            await self._until_the_user_is_next(work)
        except asyncio.CancelledError:
            self.cancel()
            raise
        await self.feed.sent()
        if cancellations != self._cancellations or work.cancelled():
            return "cancelled"
        return work.result() if work.done() else "end_turn"

    def cancel(self) -> None:
        self._cancellations += 1
        self._stop()

    async def close(self) -> None:
        self.cancel()
        try:
            if self._work:
                await asyncio.wait([self._work])
            await self.session.close()
        finally:
            await self.feed.close()

    def _stop(self) -> None:
        if self._is_running:
            self.session.interrupt()
        elif self._work:
            self._work.cancel()
        self.asker.withdraw()

    def _steer(self, message: Message) -> None:
        self.session.steer(message.text, pictures=message.pictures, mentions=message.mentions)

    async def _until_the_user_is_next(self, work: asyncio.Task[StopReason]) -> None:
        asked = asyncio.create_task(self.asker.asked_for_words.wait())
        try:
            await asyncio.wait([work, asked], return_when=asyncio.FIRST_COMPLETED)
        finally:
            asked.cancel()

    async def _carry_out(self, message: Message) -> StopReason:
        self._buffers.is_slow = False
        await self.choices.catch_up()
        work = await commands.carry_out(message, self) if message.command else message.text
        return "end_turn" if work is None else await self._run(work, message)

    async def _run(self, work: Work, message: Message) -> StopReason:
        session, before = self.session, len(self.session.past)
        stream = session.stream(work, pictures=message.pictures, mentions=message.mentions)
        self._is_running = True
        try:
            async with aclosing(stream):
                async for result in stream:  # noqa: B007 - the others come through the feed
                    pass
        finally:
            self._is_running = False
        assert isinstance(result, Result)
        if isinstance(work, ToolCall) and result.status == "error":  # the call shows its own failure
            return "end_turn"
        stop = _stop_reason(result, was_heard=any(isinstance(one, UserSaid) for one in session.past[before:]))
        if stop is None:
            raise TreadleError(result.reason)
        if result.status not in ("done", "interrupted"):
            self.feed.say(quoted(tr(result.reason)))
        return stop


def _stop_reason(result: Result, *, was_heard: bool) -> StopReason | None:
    """None for a failure. On a refusal editors drop the prompt, so a hook's block is one only if Treadle has too."""
    if result.status == "error":
        if result.fault == "refusal":
            return "refusal"
        return "max_tokens" if result.fault == "window" else None
    return "refusal" if result.status == "blocked" and not was_heard else _STOPS.get(result.status, "end_turn")
