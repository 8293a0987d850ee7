"""A session: commands in, events out. It is public, so what only our own front ends need is in `inside.py`."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, contextmanager, nullcontext
from functools import partial
from typing import Self

from msgspec.structs import replace

from treadle.core import threads
from treadle.core.commands import Command, Job, Work
from treadle.core.display import Display, Summary
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError, describe
from treadle.core.events import (
    Accepted,
    ApprovalRequested,
    Event,
    LiveEvent,
    LoggedEvent,
    ModelSwitched,
    Result,
    Rewound,
    Stripped,
    UserSaid,
    Warned,
)
from treadle.core.extension import command_named
from treadle.core.identity import Identity
from treadle.core.messages import Attachment, ToolCall, Turn
from treadle.core.protocols import CountsTokens
from treadle.core.text import suggestion
from treadle.engine.asking import request_with
from treadle.engine.context import Answer, SessionContext, in_command
from treadle.engine.rewinding import Overwrite, Rewinder
from treadle.engine.running import Run, Start, Stream, TakingUp
from treadle.engine.timeline import RewindPoint
from treadle.engine.views import NetChange, Overview, net_changes

LONGEST_PROMPT = 10_000_000


class RunError(TreadleError):
    """A run failed, or gave no output that fits. The session is intact, and `result` says how far it got."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.reason)
        self.result = result


class Session:
    """One conversation. Get one from `Agent.session`, and use it with `async with`."""

    def __init__(self, context: SessionContext, warnings: Sequence[str] = ()) -> None:
        self._context = context
        self._warnings = warnings
        self._run: Run | None = None
        self._closed = False
        self._busy_with = ""
        context.parts.journal.listeners.append(self._tell_extensions)

    @property
    def id(self) -> str:
        return self._context.session_id

    @property
    def identity(self) -> Identity | None:
        return self._context.identity

    @property
    def can_steer(self) -> bool:
        """Whether a run is working that would take a message from `steer`."""
        return bool(self._run and self._run.is_working and self._run.asks_the_model)

    @property
    def overview(self) -> Overview:
        context, window = self._context, self._context.window
        sandbox = "off" if context.mode == "bypassPermissions" else context.policy.sandbox
        usage, is_busy = context.history.usage, context.host.is_busy
        effort = context.outfit.request.get("effort", "")
        return Overview(context.model_name, context.mode, sandbox, window.used, window.size, is_busy, usage, effort)

    @property
    def past(self) -> list[LoggedEvent]:
        """The events that the conversation rests on."""
        return list(self._context.past)

    @property
    def commands(self) -> dict[str, Command]:
        return {one.name: one for extension in self._context.parts.extensions for one in extension.commands}

    def watch(self, listener: Callable[[Event], None]) -> None:
        """Have it called with each event from now on, those between runs too. It must be quick, and never raise."""
        self._context.parts.journal.listeners.append(listener)

    async def run(self, prompt: Work, *, pictures: Sequence[bytes] = (), mentions: Sequence[str] = ()) -> Result:
        """Work on `prompt` to the end. Raises RunError if the model or an extension fails."""
        async with aclosing(self.stream(prompt, pictures=pictures, mentions=mentions)) as events:
            async for event in events:
                if isinstance(event, Warned) and not event.routine:
                    logging.getLogger("treadle").warning("%s", event.text)
                elif isinstance(event, ModelSwitched | Stripped):
                    logging.getLogger("treadle").warning("%s", event.report)
        assert isinstance(event, Result)
        if event.status in ("error", "max_structured_output_retries"):
            raise RunError(event)
        return event

    def stream(self, prompt: Work, *, pictures: Sequence[bytes] = (), mentions: Sequence[str] = ()) -> Stream:
        """Start work on `prompt`, and return its events. The work does not wait for them to be read.

        A Job runs in the model's place, with the same gate, limits and undo. A ToolCall is one that a person has
        typed. That is its approval, so only a deny rule or a hook stops it.
        """
        self._check_idle()
        if isinstance(prompt, ToolCall):
            self._check_may_type()
        return self._start(prompt if isinstance(prompt, ToolCall | Job) else self._message(prompt, pictures, mentions))

    def take_up(self) -> Stream:
        """Go on with a run that was suspended or killed. What waited for an answer is asked again."""
        self._check_idle()
        if not any(isinstance(event, UserSaid) for event in self.past):
            raise TreadleError("This session has had no prompt, so there is nothing to take up.")
        return self._start(TakingUp(exact=False))

    async def suspend(self) -> None:
        """Close it, and leave the run for `take_up`. A call that is at work is cut short."""
        self._context.is_suspended = True
        await self.close()

    def steer(self, text: str, *, pictures: Sequence[bytes] = (), mentions: Sequence[str] = ()) -> bool:
        """Add a message to the next request. False if no run is working, so that it waits for the next prompt."""
        self._context.admission.admit_soon(self._message(text, pictures, mentions))
        return self.can_steer

    def interrupt(self) -> None:
        """End the run now, keeping the work so far. Does nothing between runs."""
        if self._run:
            self._run.interrupt()

    def awaits(self, request_id: str) -> bool:
        """Whether an answer to this ApprovalRequested or QuestionAsked would still count."""
        return request_id in self._context.waiting and not self._context.waiting[request_id].done()

    def answer(self, request_id: str, answer: Answer | None) -> None:
        """Answer an ApprovalRequested or a QuestionAsked. None says that nobody can. A late answer is ignored."""
        if self.awaits(request_id):
            self._context.waiting[request_id].set_result(answer)

    def renew(self, identity: Identity) -> None:
        """The same user's newer identity, which holds from the next call on. A run that waits for it goes on."""
        if not (authority := self._context.authority) or identity.user != authority.identity.user:
            raise TreadleError(f"This session does not work for {identity.user}.")
        if not self._closed:
            authority.renew(identity, self._context)

    def set_mode(self, mode: Mode) -> None:
        """Change the permission mode, from the next call on."""
        self._context.change_mode(mode)

    async def set_model(self, name: str | None = None, *, effort: str | None = None) -> None:
        """Go on with another model, or another effort. The shell and its jobs stay as they are."""
        self._check_idle()
        if self._run:
            await self._run.ended()
        context = self._context
        replaced, context.lineup = context.lineup, context.parts.lineup_for(name or context.model_name, effort)
        for model in replaced.models:
            await model.close()

    async def count_tokens(self, prompt: str = "") -> int:
        """The provider's count for the request that `prompt` would start. Nothing is generated, or logged."""
        self._check_identity()
        context = self._context
        if not isinstance(model := context.outfit.model, CountsTokens):
            raise TreadleError(f"{model.name} cannot count tokens.")
        messages, turn = context.history.messages, context.history.next_turn()
        turn = replace(turn, said=(*turn.said, context.parts.journal.clean(prompt))) if prompt.strip() else turn
        if not (turn.results or turn.texts):  # a request must end with the user's words
            turn = Turn((), (), (".",))
        return await model.count_tokens(request_with([*messages, turn], context))

    async def command(self, name: str, arguments: str = "") -> Work | Display | None:
        """Run one of `commands`. It gives something to show, or work for `run` or `stream`."""
        if not (command := command_named(name, self._context.parts.extensions)):
            raise TreadleError(f"There is no command /{name}.{suggestion(name, self.commands)}")
        self._check_identity()
        with self._alone(f"/{name}") if command.waits else nullcontext():
            if command.waits and self._run:
                await self._run.ended()
            outside = in_command.set(True)
            try:
                outcome = await command.run(arguments, self._context)
            finally:
                in_command.reset(outside)
        return Summary(outcome) if isinstance(outcome, str) and not command.sends else outcome

    async def changes(
        self, since: int | None = None, *, most_compared: int = 100, matching: str = ""
    ) -> list[NetChange]:
        """What the work from prompt number `since` on has done to each file whose path holds `matching`.

        By default, that is since the file was last accepted. The first `most_compared` files have a diff.
        """
        parts, timeline = self._context.parts, self._context.parts.journal.timeline
        way_back = timeline.way_back(since) if since and timeline.has_prompts else timeline.way_back_to_accepted()
        top = "" if matching.startswith("/") else str(parts.host.root)
        wanted = [one for one in way_back if matching in one.change.path.removeprefix(top)]
        changes: list[NetChange] = await threads.call(list, net_changes(wanted, parts.checkpoints, most_compared))
        if self._context.authority:  # somebody else may have changed a banned file during one of their commands
            return [one if self._context.may_read(one.path) else replace(one, diff=None) for one in changes]
        return changes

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

    def accept(self, path: str) -> None:
        """Say that the changes to one file so far are wanted."""
        self._check_open()
        if all(one.change.path != path for one in self._context.parts.journal.timeline.way_back_to_accepted()):
            raise TreadleError(f"This session has no change to {path} that waits to be accepted.")
        self._context.record(Accepted(path))

    async def revert(self, path: str, *, overwrite: Overwrite = None) -> Rewound:
        """Put one file back as it was last accepted, or else as it was at first. Otherwise like `rewind`."""
        return (await self._rewinder()).revert(path, overwrite=overwrite)

    async def redo(self, *, overwrite: Overwrite = None) -> Rewound:
        """Take back the latest rewind."""
        return (await self._rewinder()).redo(overwrite=overwrite, dry_run=False)

    async def close(self) -> None:
        """Interrupt any run, end every process that the session started, and release its log."""
        if self._closed:
            return
        self._closed = True
        context, parts = self._context, self._context.parts
        async with AsyncExitStack() as closing:  # each is closed even if another fails
            closing.callback(parts.journal.log.close)
            if context.folder_owner is context:
                closing.callback(parts.checkpoints.close)
                closing.push_async_callback(parts.host.close)
            models = context.lineup.models if context.main is context else context.lineup.guest_models
            for part in (*models, *parts.extensions, context.admission):
                closing.push_async_callback(part.close)  # type: ignore[attr-defined]
            if self._run:
                self._run.interrupt()
                await self._run.ended()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @contextmanager
    def _alone(self, command: str) -> Iterator[None]:
        self._check_idle()
        self._busy_with = command
        try:
            yield
        finally:
            self._busy_with = ""

    async def _rewinder(self) -> Rewinder:
        self._check_free()
        if (clearance := self._context.policy.clearance) and clearance.refusal:
            raise TreadleError(clearance.refusal, fault="forbidden")
        if self._run:
            self._run.interrupt()
            await self._run.ended()
        parts, policy = self._context.parts, self._context.policy
        objection = partial(policy.clearance.objection_to_undo, policy) if policy.clearance else None
        return Rewinder(parts.journal, parts.checkpoints, objection)

    def _check_open(self) -> None:
        if self._closed:
            raise TreadleError(f"This session is closed. Open it again with resume={self.id!r}.")

    def _check_may_type(self) -> None:
        if not self._context.parts.can_answer(ApprovalRequested):
            raise TreadleError("Nobody attends this session, so nobody can have typed the call.")
        if (clearance := self._context.policy.clearance) and not clearance.can_approve:
            raise TreadleError(f"No role of {clearance.user} allows a mode that can approve a call.", fault="forbidden")

    def _check_identity(self) -> None:
        """For what does not pass the gate."""
        if (authority := self._context.authority) and (block := authority.block):
            raise TreadleError(block.reason, fault=block.fault)

    def _check_free(self) -> None:
        self._check_open()
        if self._busy_with:
            raise TreadleError(f"This session is busy with {self._busy_with}.", fault="busy")

    def _check_idle(self) -> None:
        self._check_free()
        if self._run and self._run.is_working:
            advice = "Use steer() to add to the run, or interrupt() it."
            raise TreadleError(f"This session is still working. {advice}", fault="busy")

    def _start(self, start: Start) -> Stream:
        self._run, self._warnings = Run(self._context, start, self._warnings, previous=self._run), ()
        return Stream(self._run)

    def _message(self, text: str, pictures: Sequence[bytes], mentions: Sequence[str]) -> UserSaid:
        self._check_open()
        if not isinstance(text, str):
            raise TreadleError(f"A prompt is text, not {type(text).__name__}.")
        if not text.strip():
            raise TreadleError("The prompt is empty.")
        if len(text) > LONGEST_PROMPT:
            raise TreadleError(f"The prompt is over {LONGEST_PROMPT:,} characters. Put it in a file and name that.")
        return UserSaid(text, self._saved(pictures) if pictures else (), tuple(mentions))

    def _saved(self, pictures: Sequence[bytes]) -> tuple[Attachment, ...]:
        from treadle.engine.attaching import as_media

        return tuple(map(self._context.parts.journal.log.save, as_media(pictures)))

    def _tell_extensions(self, event: Event) -> None:
        if isinstance(event, LiveEvent):
            return
        for extension in self._context.parts.extensions:
            try:
                extension.on_event(event)
            except Exception as error:
                self._context.stop("error", f"{type(extension).__name__}.on_event failed: {describe(error)}")
