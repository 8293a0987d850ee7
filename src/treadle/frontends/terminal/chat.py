"""Carries what the user enters to a session, and the session's events to the view."""

import asyncio
import os
import re
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from typing import Any

from msgspec import Struct

from treadle.app.agent import Agent
from treadle.app.language import choose_language, tr
from treadle.core import events
from treadle.core.commands import Work
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError, describe
from treadle.core.messages import ToolCall
from treadle.core.text import suggestion
from treadle.engine.session import Session
from treadle.frontends.terminal.commands import COMMANDS
from treadle.frontends.terminal.drawing.displays import display_rows
from treadle.frontends.terminal.drawing.summaries import MOST_FILES_LISTED, changed_files
from treadle.frontends.terminal.screen import Message, Screen
from treadle.frontends.terminal.view import View

_MODES_IN_TURN: tuple[Mode, ...] = ("default", "acceptEdits", "auto", "plan")
_DRAWN_AT_ONCE = 1_000  # characters, so that a key never waits long
_WORTH_A_BELL = 5  # seconds of work, after which the user may be looking elsewhere
_EVENTS_REPLAYED = 150


class Launch(Struct, frozen=True):
    """What the command line asks for."""

    agent: Callable[[str | None], Agent]  # reads the settings afresh; takes a model in place of the flag's
    prompt: str = ""
    resume: str | None = None  # empty to pick one
    fork: bool = False
    trust: bool = False
    verbose: bool = False


class Chat:
    session: Session

    def __init__(self, screen: Screen, launch: Launch) -> None:
        self.screen, self.launch, self.agent = screen, launch, launch.agent(None)
        self.view = View(screen, os.path.realpath("."), verbose=launch.verbose)
        self.model: str | None = None  # chosen since the launch
        self.queued: deque[Message] = deque()
        self.has_session = False
        self.is_running = False
        self.over = asyncio.Event()
        self._events: asyncio.Queue[events.Event] = asyncio.Queue()
        self._tasks: set[asyncio.Task[None]] = set()
        self._side_commands: set[asyncio.Task[None]] = set()
        self._worker: asyncio.Task[None] | None = None
        self._asking: asyncio.Task[None] | None = None
        self.apply_settings()
        self.spawn(self._draw_events())

    @property
    def is_busy(self) -> bool:
        return self._worker is not None and not self._worker.done()

    @property
    def has_side_commands(self) -> bool:
        return any(not task.done() for task in self._side_commands)

    def menu(self) -> dict[str, tuple[str, str]]:
        """Each command's usage and summary."""
        features = {name: (one.usage, one.summary) for name, one in self.session.commands.items() if name != "!"}
        return dict(sorted((features | {name: (one.usage, one.summary) for name, one in COMMANDS.items()}).items()))

    def submit(self, message: Message, *, later: bool = False) -> None:
        """During a run, a message steers it, unless it is for `later`."""
        name, _ = _command_in(message.text)
        if self.is_busy and self.has_session and not later:
            if not name and self.session.can_steer:
                self.spawn(self._steer(message))
                return
            if name and not self._must_wait(name):
                self._side_commands = {*self._side_commands & self._tasks, self.spawn(self._carry_out(message))}
                return
        self.queued.append(message)
        self.work_off_queue()

    def work_off_queue(self) -> None:
        if self.queued and self.has_session and not self.is_busy:
            self._worker = self.spawn(self._work())
        self.screen.refresh()

    def interrupt(self) -> None:
        if self.is_running:
            self.session.interrupt()
            self.view.stopping()
        elif self._worker:
            self._worker.cancel()
        self._return_queued()

    def next_mode(self) -> None:
        launched = self.agent.loaded.settings.permissions.mode
        modes, mode = list(dict.fromkeys([*_MODES_IN_TURN, launched])), self.session.overview.mode
        self.session.set_mode(modes[(modes.index(mode) + 1) % len(modes)])

    def reload(self) -> None:
        """Read the settings again. Those of the screen apply at once, and the others to the next session."""
        self.agent = self.launch.agent(self.model)
        self.apply_settings()

    def apply_settings(self) -> None:
        choose_language(self.agent.loaded.settings.language)
        self.screen.configure(self.agent.loaded.settings)

    async def switch_to(self, session: Session, *, replay: bool) -> None:
        if self.has_session:
            session.set_mode(self.session.overview.mode)
            await self.session.close()
            await self.drawn()
        self.session, self.has_session = session, True
        if replay:
            self.view = View(self.screen, self.view.root, verbose=self.launch.verbose)
            await self._replay(session.past)
        session.watch(self._events.put_nowait)

    async def drawn(self) -> None:
        """Wait until the view has caught up."""
        await self._events.join()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def report(self, error: BaseException) -> None:
        if os.environ.get("TREADLE_DEBUG"):
            import traceback

            self.view.say("".join(traceback.format_exception(error)), "dim")
        self.view.fail(tr(describe(error)))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.view.settle()
        if self.has_session:
            await self.session.close()

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.report(error)
        self.screen.refresh()

    def _must_wait(self, name: str) -> bool:
        feature = self.session.commands.get(name)
        return COMMANDS[name].waits if name in COMMANDS else bool(feature and feature.sends)

    def _return_queued(self) -> None:
        """What was meant to follow work that went well should not follow work that did not."""
        if self.queued:
            self.screen.offer("\n".join(message.draft for message in self.queued))
            self.queued.clear()

    async def _work(self) -> None:
        while self.queued:
            await self._carry_out(self.queued.popleft())

    async def _steer(self, message: Message) -> None:
        if not self.session.can_steer:  # the run has just ended
            return self.submit(message, later=True)
        try:
            self.session.steer(message.text, pictures=message.pictures)
        except Exception:
            self.screen.offer(message.draft)
            raise
        return None

    async def _carry_out(self, message: Message) -> None:
        name, arguments = _command_in(message.text)
        try:
            work = await self._command(name, arguments, message) if name else message.text
            if work is not None:
                await self._run(work, message.pictures)
        except Exception as error:
            self.report(error)
            self.screen.offer(message.draft if not name or name not in self.menu() else "")
            if asyncio.current_task() is self._worker:
                self._return_queued()

    async def _command(self, name: str, arguments: str, message: Message) -> Work | None:
        if name not in COMMANDS and name not in self.session.commands:
            hint = suggestion(f"/{name}", (f"/{known}" for known in self.menu()))
            raise TreadleError(f"There is no command /{name}.{hint} To send it as text, start with a space.")
        if name in COMMANDS:
            self.view.echo(message.draft)
            await COMMANDS[name].run(self, arguments)
            return None
        if not self.session.commands[name].sends:
            self.view.echo(message.draft)
        outcome = await self.session.command(name, arguments)
        if outcome is None or isinstance(outcome, str | ToolCall):
            return outcome
        self.view.show(display_rows(outcome, self.screen.width))
        return None

    async def _run(self, work: Work, pictures: tuple[bytes, ...]) -> None:
        began, stream = time.monotonic(), self.session.stream(work, pictures=pictures)
        self.is_running = True
        try:
            async with aclosing(stream):
                async for result in stream:  # noqa: B007 - the others are drawn as they are watched
                    pass
            await self.drawn()
        finally:
            self.is_running = False
        assert isinstance(result, events.Result)
        self._stop_asking()
        self.view.take(result)
        if result.status != "done":
            self._return_queued()
        if self.view.reasons:
            await asyncio.shield(self._show_changes())
        if not self.queued and result.status != "interrupted" and time.monotonic() - began > _WORTH_A_BELL:
            self.screen.ring()

    async def _show_changes(self) -> None:
        changes = await self.session.changes(len(self.session.rewind_points()), most_compared=MOST_FILES_LISTED)
        if changes:
            self.view.show(changed_files(changes, self.view.reasons, self.view.root, self.screen.width))

    async def _draw_events(self) -> None:
        while True:
            event = await self._events.get()
            try:
                if isinstance(event, events.ApprovalRequested | events.QuestionAsked):
                    self._ask(event)
                elif not isinstance(event, events.Result):  # which comes by the stream, even if the log fails
                    await self._draw(event)
            except Exception as error:
                self.report(error)
            self._events.task_done()

    async def _draw(self, event: events.Event) -> None:
        if isinstance(event, events.TextDelta) and len(event.text) > _DRAWN_AT_ONCE:
            for start in range(0, len(event.text), _DRAWN_AT_ONCE):
                await self._draw(events.TextDelta(event.text[start : start + _DRAWN_AT_ONCE]))
            return
        self.view.take(event)
        self.screen.refresh()
        await asyncio.sleep(0)

    async def _replay(self, past: list[events.LoggedEvent]) -> None:
        if len(past) > _EVENTS_REPLAYED:
            self.view.say(tr("This is the end of a longer conversation. /export saves all of it."), "dim")
        for event in past[-_EVENTS_REPLAYED:]:
            if not isinstance(event, events.Warned | events.Retrying):
                await self._draw(event)
        self.view.end_turn()

    def _ask(self, prompt: events.ApprovalRequested | events.QuestionAsked) -> None:
        from treadle.frontends.terminal.asking import answer, approve

        self._stop_asking()
        self.view.settle()
        if isinstance(prompt, events.ApprovalRequested):
            self._asking = self.spawn(approve(self, prompt))
        else:
            self._asking = self.spawn(answer(self, prompt))

    def _stop_asking(self) -> None:
        if self._asking:
            self._asking.cancel()


def _command_in(text: str) -> tuple[str, str]:
    """The name and the arguments. A path such as /usr/bin is no command."""
    match = re.match(r"(?s)(?:(!)|/([\w:-]+)(?:\s|$))(.*)", text)
    return (match[1] or match[2], match[3].strip()) if match else ("", "")
