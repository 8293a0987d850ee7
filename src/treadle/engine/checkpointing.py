"""Looks at the files before and after each call, and logs what the call changed."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext

from treadle.core import threads
from treadle.core.effects import WritePath
from treadle.core.errors import ToolError, describe
from treadle.core.events import FileChange, FilesChanged, Warned
from treadle.core.text import some
from treadle.engine.context import SessionContext
from treadle.policy.decide import Examined

AsUser = Callable[[], AbstractContextManager[None]]
"""Marks a stretch of a call in which what happens to the files that it names is the user's doing."""


class Checkpointing:
    """A change counts as the agent's if it happens during a command. Beside a background job, it is unsure."""

    def __init__(self, context: SessionContext) -> None:
        self._context = context
        self._checkpoints = context.parts.checkpoints
        self._open_call = ""  # the id of a call whose processes may still be changing files
        self._has_returned = False  # that call has returned, and left them in the background
        self._under_way: list[str] = []  # commands, of which each agent in the folder may have one
        self._unlogged: list[FilesChanged | Warned] = []  # while the log cannot be written
        self._one_scan_at_a_time = asyncio.Lock()  # or a scan would log an edit for a second time
        self._one_writer_at_a_time = asyncio.Lock()  # or a hook's scan would claim an edit that runs beside it

    async def begin_run(self) -> None:
        self._unlogged.clear()  # they have been recovered as strays
        if self._context.host.is_busy and self._checkpoints.has_started:
            await threads.call(self._checkpoints.scan)
            self._checkpoints.take_changes()  # between runs, they are the user's
            self._checkpoints.confirm()
            self._open_call, self._has_returned = "background", True

    async def end_run(self) -> None:
        try:
            is_known = not self._open_call or await self._collect()
        finally:
            self._open_call = ""
        self._catch_up()
        if is_known:  # or else the next run, or an undo, looks again
            self._checkpoints.settle()

    @asynccontextmanager
    async def around(self, call_id: str, call: Examined) -> AsyncIterator[AsUser]:
        paths = [effect.path for effect in call.effects if isinstance(effect, WritePath)]
        async with (
            self._one_writer_at_a_time if paths else nullcontext(),
            self._scanning(call_id) if call.may_write else nullcontext(),
            self._writing(call_id, paths) if paths else nullcontext(nullcontext) as as_user,
        ):
            with self._unsandboxed() if call.passes_the_walls else nullcontext():
                yield as_user

    @asynccontextmanager
    async def outside_sandbox(self, call_id: str, *, checkpoint: bool) -> AsyncIterator[None]:
        """For a program that is no call, and may change any file."""
        async with (
            self._one_writer_at_a_time if checkpoint else nullcontext(),
            self._scanning(call_id) if checkpoint else nullcontext(),
        ):
            # While a job is at work, its doings could pass for the user's.
            with nullcontext() if self._context.host.is_busy else self._unsandboxed():
                yield

    @contextmanager
    def _unsandboxed(self) -> Iterator[None]:
        """So that what the user has allowed is not put down to a background job in the sandbox."""
        self._context.parts.sandbox.check()
        try:
            yield
        finally:
            self._context.parts.sandbox.accept()

    @asynccontextmanager
    async def _scanning(self, call_id: str) -> AsyncIterator[None]:
        async with self._one_scan_at_a_time:
            with _or_not_run():
                await threads.call(self._checkpoints.scan, quickly=not self._open_call)
            self._log_scanned()
            self._open_call, self._has_returned = call_id, False
            self._under_way.append(call_id)
        try:
            yield
            self._context.parts.sandbox.check()
            busy = self._context.host.is_busy
            async with self._one_scan_at_a_time:
                self._open_call = call_id
                is_known = await self._collect()
        finally:
            self._under_way.remove(call_id)
        if self._under_way:
            self._open_call = self._under_way[-1]
        else:
            self._open_call = call_id if busy or not is_known else ""
        self._has_returned = is_known and not self._under_way

    @asynccontextmanager
    async def _writing(self, call_id: str, paths: Sequence[str]) -> AsyncIterator[AsUser]:
        before: dict[bytes, str] = {}

        def log() -> None:
            if before:  # not in a thread, so that an interrupt cannot lose it
                self._log(call_id, self._checkpoints.changes_since(before))
                before.clear()

        @contextmanager
        def as_user() -> Iterator[None]:
            log()
            try:
                yield
            finally:
                before.update(self._checkpoints.versions_along(paths))

        async with self._one_scan_at_a_time:
            with _or_not_run():
                # Another agent's command, at work or cut short, may have changed these very files.
                if self._open_call and not self._has_returned:
                    await threads.call(self._checkpoints.scan)
                    self._log_scanned()
                self._catch_up()
                before.update(await threads.call(self._checkpoints.versions_along, paths))
            try:
                yield as_user
            finally:
                log()

    async def _collect(self) -> bool:
        """False if the files could not be looked at."""
        try:
            await threads.call(self._checkpoints.scan)
        except Exception as error:
            self._context.record(Warned(f"The last command's changes cannot be undone yet. {describe(error)}"))
            return False
        self._log_scanned()
        return True

    def _log_scanned(self) -> None:
        # A job that is still there is likely a server, and the user may well be at work beside it.
        unsure = self._has_returned and self._context.host.is_busy
        self._log(self._open_call, self._checkpoints.take_changes(), unsure=unsure)

    def _log(self, call_id: str, changes: Sequence[FileChange], *, unsure: bool = False) -> None:
        self._unlogged += map(Warned, self._checkpoints.take_remarks())
        if call_id and changes:
            self._unlogged.append(FilesChanged(call_id, tuple(changes), unsure))
            if lost := [change.path for change in changes if change.loses_something]:
                self._unlogged.append(Warned(f"No checkpoint holds {some(lost)}, so that change cannot be undone."))
        self._catch_up()
        self._checkpoints.confirm()

    def _catch_up(self) -> None:
        while self._unlogged:
            self._context.record(self._unlogged[0])
            del self._unlogged[0]


@contextmanager
def _or_not_run() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ToolError(f"Not run, because no checkpoint could be taken. {describe(error)}") from None
