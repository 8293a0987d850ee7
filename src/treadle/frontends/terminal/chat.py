"""Carries out what the user enters, on the session that is open."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing, nullcontext
from typing import Any

from msgspec import Struct

from treadle.app.agent import Agent, loaded_of
from treadle.app.language import choose_language
from treadle.core.commands import Work, command_typed
from treadle.core.errors import TreadleError
from treadle.core.events import QuestionAsked, Result
from treadle.core.text import mentions_in, suggestion
from treadle.engine.context import Prompt
from treadle.engine.inside import Inside
from treadle.engine.session import Session
from treadle.frontends.modes import modes_to_offer
from treadle.frontends.terminal.commands import ALIASES, COMMANDS
from treadle.frontends.terminal.drawing.displays import display_rows
from treadle.frontends.terminal.drawing.summaries import MOST_FILES_LISTED
from treadle.frontends.terminal.feed import Feed
from treadle.frontends.terminal.outbox import Outbox
from treadle.frontends.terminal.screen import Message, Screen
from treadle.frontends.terminal.view import View

_WORTH_A_BELL = 5  # seconds of work, after which the user may be looking elsewhere


class Launch(Struct, frozen=True):
    """What the command line asks for."""

    agent: Callable[[str | None], Agent]  # reads the settings afresh; takes a model in place of the flag's
    prompt: str = ""
    resume: str | None = None  # empty to pick one
    fork: bool = False
    trust: bool = False
    verbose: bool = False


class Chat:
    agent: Agent
    session: Session

    def __init__(self, screen: Screen, launch: Launch) -> None:
        self.screen, self.launch = screen, launch
        self.view = View(screen, os.path.realpath("."), verbose=launch.verbose)
        self.feed = Feed(screen, self.view, self._ask, self._withdraw)
        self.outbox = Outbox(screen)
        self.model: str | None = None  # chosen since the launch
        self.effort = ""  # likewise
        self.has_session = self.is_running = False
        self.over = asyncio.Event()
        self._is_switching = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._runs_question: asyncio.Task[None] | None = None
        self._asker = ""  # the id of the subagent whose question that is
        self.reload()

    def reload(self) -> None:
        """Read the settings. Those of the screen apply at once, and the others to the next session."""
        self.agent = self.launch.agent(self.model)
        choose_language(loaded_of(self.agent).settings.language)
        self.screen.configure(loaded_of(self.agent).settings)

    def begin(self) -> None:
        self.spawn(self.feed.work())
        self.spawn(self.outbox.work(self._carry_out))
        self.screen.refresh()

    def menu(self) -> dict[str, tuple[str, str]]:
        """Each command's usage and summary."""
        features = {name: (one.usage, one.summary) for name, one in self.session.commands.items() if name != "!"}
        return dict(sorted((features | {name: (one.usage, one.summary) for name, one in COMMANDS.items()}).items()))

    def submit(self, message: Message, *, later: bool = False) -> None:
        """During a run, a message steers it, unless it is for `later`."""
        name, _ = _command_in(message.text)
        if later or not self.is_running:
            self.outbox.add(message)
        elif name and not self._must_wait(name):
            self.spawn(self._carry_out(message))
        elif not name and self.session.can_steer:
            self._steer(message)
        else:
            self.outbox.add(message)

    def interrupt(self) -> None:
        if self.is_running:
            self.session.interrupt()
            self.feed.hurry()
            self.view.stopping()
        elif not self._is_switching:  # half a switch would leave no session
            self.outbox.cancel_current()
        self.outbox.give_back()

    def next_mode(self) -> None:
        launched, mode = loaded_of(self.agent).settings.permissions.mode, self.session.overview.mode
        modes = modes_to_offer(launched, mode)
        self.session.set_mode(modes[(modes.index(mode) + 1) % len(modes)])

    async def open(self, resume: str | None = None, *, fork: bool = False, replay: bool = True) -> None:
        """Switch to another session, or open the same one anew. The mode stays as it is."""
        old = self.session if self.has_session else None
        self._is_switching = True
        try:
            if old and old.id == resume and not fork:
                await old.close()  # for its lock
            self.session = self.agent.session(resume, fork=fork, attended=True)
            self.has_session = True
            if self.effort:
                await self.session.set_model(effort=self.effort)
            if old:
                self.session.set_mode(old.overview.mode)
                await old.close()
                await self.feed.drawn()
            self.session.watch(self.feed.add)
            if replay:
                await self.feed.replay(self.session.past)
        finally:
            self._is_switching = False

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.view.end_turn()
        if self.has_session:
            await self.session.close()

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.view.report(error)
        self.screen.refresh()

    def _must_wait(self, name: str) -> bool:
        feature = Inside(self.session).command_named(name)
        return COMMANDS[name].waits if name in COMMANDS else bool(feature and (feature.sends or feature.waits))

    def _steer(self, message: Message) -> None:
        try:
            self.session.steer(message.text, pictures=message.pictures, mentions=mentions_in(message.draft))
        except (TreadleError, OSError) as error:
            self.view.report(error)
            self.screen.offer(message.draft)

    async def _carry_out(self, message: Message) -> None:
        name, arguments = _command_in(message.text)
        try:
            work = await self._command(name, arguments, message) if name else message.text
            if work is not None:
                await self._run(work, message)
        except Exception as error:
            self.view.report(error)
            if not self.is_running:
                self.outbox.give_back()
            if not name:
                self.screen.offer(message.draft)

    async def _command(self, name: str, arguments: str, message: Message) -> Work | None:
        if name in COMMANDS:
            if arguments and not COMMANDS[name].usage:  # and so it is not echoed, as it may be a key
                raise TreadleError(f"/{name} takes nothing after its name.")
            self.view.echo(message.draft)
            await COMMANDS[name].run(self, arguments)
            return None
        if not (command := Inside(self.session).command_named(name)):
            hint = suggestion(f"/{name}", (f"/{known}" for known in self.menu()))
            raise TreadleError(f"There is no command /{name}.{hint} To send it as text, start with a space.")
        if not command.sends:
            self.view.echo(message.draft)
        with self.view.busy() if command.waits else nullcontext():
            outcome = await self.session.command(name, arguments)
        if outcome is None or isinstance(outcome, Work):
            return outcome
        self.view.show(display_rows(outcome, self.screen.width))
        return None

    async def _run(self, work: Work, message: Message) -> None:
        began = time.monotonic()
        stream = self.session.stream(work, pictures=message.pictures, mentions=mentions_in(message.draft))
        self.is_running = True
        try:
            async with aclosing(stream):
                async for result in stream:  # noqa: B007 - the others come through the feed
                    pass
            await self.feed.drawn()
            assert isinstance(result, Result)
            await self._end_run(result)
        finally:
            self.is_running = False
        if not self.outbox.waiting and result.status != "interrupted" and time.monotonic() - began > _WORTH_A_BELL:
            self.screen.ring()

    async def _end_run(self, result: Result) -> None:
        if self._runs_question:
            self._runs_question.cancel()
        self.view.take(result)
        if result.status not in ("done", "interrupted"):
            self.outbox.give_back()
        if self.view.has_changes:
            latest = len(self.session.rewind_points())
            changes = await self.session.changes(latest, most_compared=MOST_FILES_LISTED)
            listed = [await Inside(self.session).with_dependents(change) for change in changes[:MOST_FILES_LISTED]]
            self.view.show_changes(listed + changes[MOST_FILES_LISTED:])

    def _ask(self, prompt: Prompt) -> None:
        from treadle.frontends.terminal.asking import put_to_user

        task = self.spawn(put_to_user(self, prompt))
        if not (isinstance(prompt, QuestionAsked) and prompt.aside):
            if self._runs_question:  # the session puts one at a time, so nobody waits for that any more
                self._runs_question.cancel()
            self._runs_question = task
            self._asker = prompt.id.partition("/")[0] if prompt.agent else ""

    def _withdraw(self, agent_id: str) -> None:
        if self._runs_question and agent_id == self._asker:
            self._runs_question.cancel()


def _command_in(text: str) -> tuple[str, str]:
    name, arguments = command_typed(text)
    return ALIASES.get(name, name), arguments
