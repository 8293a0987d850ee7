"""A session: commands in, events out. Every front end uses this and nothing below it."""

import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from typing import Self

from treadle.core.effects import MODES, Mode
from treadle.core.errors import TreadleError, describe
from treadle.core.events import Event, LiveEvent, ModeChanged, Result, Rewound, UserSaid, Warned
from treadle.engine.context import Answer, Parts, SessionContext
from treadle.engine.gate import Gate
from treadle.engine.rewinding import Overwrite, Rewinder
from treadle.engine.running import Run, Stream
from treadle.engine.timeline import RewindPoint

LONGEST_PROMPT = 10_000_000


class RunError(TreadleError):
    """A run ended with the status "error". The session is intact, and `result` says how far it got."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.reason)
        self.result = result


class Session:
    """One conversation. Get one from `Agent.session`, and use it with `async with`."""

    def __init__(self, parts: Parts, mode: Mode, warnings: Sequence[str] = ()) -> None:
        self._context = SessionContext(parts, mode)
        self._gate = Gate(self._context)
        self._warnings = warnings
        self._run: Run | None = None
        self._closed = False
        parts.journal.listeners.append(self._tell_extensions)

    @property
    def id(self) -> str:
        return self._context.session_id

    async def run(self, prompt: str) -> Result:
        """Work on `prompt` to the end. Raises RunError if the model or an extension fails."""
        async with aclosing(self.stream(prompt)) as events:
            async for event in events:
                if isinstance(event, Warned):
                    logging.getLogger("treadle").warning("%s", event.text)
        assert isinstance(event, Result)
        if event.status == "error":
            raise RunError(event)
        return event

    def stream(self, prompt: str) -> Stream:
        """Start work on `prompt`, and return its events. The work does not wait for them to be read."""
        self._check(prompt)
        if self._run and self._run.is_working:
            raise TreadleError("This session is still working. Use steer() to add to the run, or interrupt() it.")
        self._run, self._warnings = Run(self._context, self._gate, prompt, self._warnings, previous=self._run), ()
        return Stream(self._run)

    def steer(self, text: str) -> bool:
        """Add a message to the next request. False if no run is working, so that it waits for the next prompt."""
        self._check(text)
        self._context.record(UserSaid(text))
        return self._run is not None and self._run.is_working

    def interrupt(self) -> None:
        """End the run now, keeping the work so far. Does nothing between runs."""
        if self._run:
            self._run.interrupt()

    def answer(self, request_id: str, answer: Answer) -> None:
        """Answer an ApprovalRequested or a QuestionAsked. An answer that comes too late is ignored."""
        waiting = self._context.waiting.get(request_id)
        if waiting and not waiting.done():
            waiting.set_result(answer)

    def set_mode(self, mode: Mode) -> None:
        """Change the permission mode, from the next call on."""
        if mode not in MODES:
            raise TreadleError(f"There is no permission mode {mode!r}. Choose from {', '.join(MODES)}.")
        self._context.mode = self._context.record(ModeChanged(mode)).mode

    def rewind_points(self) -> list[RewindPoint]:
        """Every prompt so far, oldest first."""
        return self._context.parts.journal.timeline.points()

    async def rewind(
        self,
        to: int | None = None,
        *,
        files: bool = True,
        conversation: bool = True,
        overwrite: Overwrite = None,
        dry_run: bool = False,
    ) -> Rewound:
        """Go back to just before prompt number `to`, by default the latest. A run under way is interrupted.

        A file that somebody else has changed since is left, and listed in `conflicts`, unless `overwrite` decides:
        True, False, or a function of the path.
        """
        rewinder = await self._rewinder()
        return rewinder.rewind(to, files=files, conversation=conversation, overwrite=overwrite, dry_run=dry_run)

    async def redo(self, *, overwrite: Overwrite = None) -> Rewound:
        """Take back the latest rewind."""
        return (await self._rewinder()).redo(overwrite=overwrite, dry_run=False)

    async def close(self) -> None:
        """Interrupt any run, end every process that the session started, and release its log."""
        if self._closed:
            return
        self._closed = True
        parts = self._context.parts
        async with AsyncExitStack() as closing:  # each is closed even if another fails
            closing.callback(parts.journal.log.close)
            closing.callback(parts.checkpoints.close)
            for part in (parts.host, *parts.models, *parts.extensions):
                closing.push_async_callback(part.close)  # type: ignore[attr-defined]
            if self._run:
                self._run.interrupt()
                await self._run.ended()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _rewinder(self) -> Rewinder:
        self._check_open()
        if self._run:
            self._run.interrupt()
            await self._run.ended()
        return Rewinder(self._context.parts.journal, self._context.parts.checkpoints)

    def _check_open(self) -> None:
        if self._closed:
            raise TreadleError(f"This session is closed. Open it again with resume={self.id!r}.")

    def _check(self, text: str) -> None:
        self._check_open()
        if not text.strip():
            raise TreadleError("The prompt is empty.")
        if len(text) > LONGEST_PROMPT:
            raise TreadleError(f"The prompt is over {LONGEST_PROMPT:,} characters. Put it in a file and name that.")

    def _tell_extensions(self, event: Event) -> None:
        if isinstance(event, LiveEvent):
            return
        for extension in self._context.parts.extensions:
            try:
                extension.on_event(event)
            except Exception as error:
                self._context.stop("error", f"{type(extension).__name__}.on_event failed: {describe(error)}")
