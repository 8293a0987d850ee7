"""The gate: the only caller of a tool. `Passage.through` has the steps in order."""

import asyncio
import json
import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from treadle.core.context import Grant
from treadle.core.display import Display
from treadle.core.effects import Unknown
from treadle.core.errors import ToolError, describe, fault_of
from treadle.core.events import ToolDecided, ToolFinished
from treadle.core.extension import overriding
from treadle.core.messages import USERS_CALL, ToolCall, copy_of, is_users
from treadle.core.text import escape_note_tags, one_line, suggestion
from treadle.core.tool import Tool, ToolOutput
from treadle.engine.checkpointing import Checkpointing
from treadle.engine.connections import Connections, current_call
from treadle.engine.context import SessionContext, current_grant
from treadle.engine.permission import Amendment, Author, Permission
from treadle.engine.results import log_result, presentable
from treadle.engine.schedule import Slot
from treadle.policy.decide import Examined, Verdict

if TYPE_CHECKING:
    from treadle.engine.unsaved import Unsaved

_AFTER_A_DENIAL = "Do not try to get around this. Go on without it if you can, and tell the user what you need."
_CUT_SHORT = ToolOutput("It was stopped before its end.", is_error=True)


class Passage:
    """One call's way through the gate."""

    _tool: Tool[Any]  # with its parsed arguments, once the call has been validated
    _args: Any

    def __init__(self, call: ToolCall, author: Author, slot: Slot, context: SessionContext) -> None:
        self._call, self._author, self._slot = call, author, slot
        self._context, self._gate = context, context.gate
        # For the log, should the call get no further.
        self._stage = "validation"
        self._subject = ""

    async def through(self) -> ToolFinished:
        context = self._context
        try:
            self._validate()
            await self._hooks_before()
            examined = await self._examine()
        except Exception as error:  # a broken hook must refuse the call, never wave it through
            context.record(ToolDecided(self._call, False, self._stage, describe(error), subject=self._subject))
            return log_result(self._call, _failure(error), context)

        call = self._call
        current_call.set(call)
        current_grant.set(Grant(examined.effects, examined.sandboxed, call.id))
        verdict = await self._gate.permission.decide(call, self._author, examined, self._preview)
        if isinstance(verdict, Amendment):
            return await Passage(replace(call, input=verdict.input), "amended", self._slot, context).through()

        self._log_decision(verdict, examined)
        if verdict.action != "allow":
            return log_result(call, _denial(verdict), context)

        began, connections = time.monotonic(), self._gate.connections.foreign_count
        output = await self._run(examined)
        has_fetched = bool(examined.line) and self._gate.connections.foreign_count > connections
        foreign = self._tool.foreign or output.foreign or has_fetched or examined.reaches_out_unwatched
        output = presentable(output, call.name, examined, context, foreign=foreign)
        output = await self._hooks_after(output)
        return log_result(call, output, context, seconds=time.monotonic() - began, foreign=foreign)

    def _validate(self) -> None:
        self._tool, self._args = _parsed(self._call, self._context)
        self._subject = one_line(self._tool.subject(self._args))

    async def _hooks_before(self) -> None:
        context = self._context
        await self._wait_for_authority()
        self._stage = "hook"
        for extension in overriding("before_tool", context.outfit.hooks):
            theirs = copy_of(self._call)
            changed = await extension.before_tool(theirs, context) or theirs
            if changed != self._call and self._author != "amended":  # the user amended what hooks had rewritten
                self._call = replace(copy_of(changed), id=self._call.id)
                self._validate()
        if context.ending:
            raise ToolError(f"Not run, because the run is ending: {context.ending.reason}")

    async def _examine(self) -> Examined:
        self._stage = "validation"
        effects = self._tool.effects(self._args, self._context)
        await self._slot.claim([Unknown()] if self._tool.runs_alone else effects)
        await self._wait_for_authority()  # it may have waited long for its turn
        return await self._gate.permission.examine(self._call, effects, self._author)

    async def _wait_for_authority(self) -> None:
        if block := await self._context.held_up():
            self._stage = "role"
            raise ToolError(block.reason)

    async def _preview(self) -> Display | None:
        if unsaved := self._unsaved():
            await unsaved.look()
        return await self._tool.preview(self._args, self._context)

    def _log_decision(self, verdict: Verdict, examined: Examined) -> None:
        allowed = verdict.action == "allow"
        decided = ToolDecided(self._call, allowed, verdict.decided_by, verdict.reason, examined.effects, self._subject)
        purpose = self._tool.purpose(self._call.input)
        self._context.record(replace(decided, risk=verdict.risk, sandboxed=examined.sandboxed, purpose=purpose))

    async def _run(self, examined: Examined) -> ToolOutput:
        tool, args, context = self._tool, self._args, self._context
        try:
            async with self._gate.checkpointing.around(self._call.id, examined) as as_user:
                if tuple(tool.effects(args, context)) != examined.effects:
                    raise ToolError("A path changed while this call was waiting, so it did not run. Call it again.")
                unsaved, rehearse = self._unsaved(), partial(tool.preview, args, context)
                async with unsaved.around(rehearse, as_user) if unsaved else nullcontext():
                    return await tool.run(args, context)
        except Exception as error:
            return _failure(error)

    async def _hooks_after(self, output: ToolOutput) -> ToolOutput:
        try:
            for extension in overriding("after_tool", self._context.outfit.hooks):
                output = await extension.after_tool(copy_of(self._call), output, self._context) or output
        except Exception as error:  # the hook may be there to hide something, so the output is withheld
            text = f"The call ran, but its output was withheld: {describe(error)}"
            return replace(output, text=text, is_error=True, media=(), fault=fault_of(error))
        return output

    def _unsaved(self) -> "Unsaved | None":
        """The editor's unsaved typing. None without an editor, or in a worktree, whose files no editor has."""
        context = self._context
        if not (context.parts.buffers and context.folder_owner is context.main):
            return None
        from treadle.engine.unsaved import Unsaved

        return Unsaved(context.parts.buffers, context)


class Gate:
    """Starts a Passage for each call, in a task of its own so that its grant ends with it. Holds what they share."""

    def __init__(self, context: SessionContext) -> None:
        self._context = context
        self._owns_folder = context.folder_owner is context
        self.permission = Permission(context)
        self.connections = Connections(context)
        self.checkpointing: Checkpointing = (
            Checkpointing(context) if self._owns_folder else context.folder_owner.gate.checkpointing
        )

    async def begin_run(self) -> None:
        self.connections.begin_run()
        if self._owns_folder:
            await self.checkpointing.begin_run()

    async def end_run(self) -> None:
        self.permission.end_run()
        self._context.parts.sandbox.check()
        if self._owns_folder:
            await self.checkpointing.end_run()

    async def pass_calls(self, calls: Sequence[ToolCall]) -> None:
        """Give every call of a reply its result."""
        slots: list[Slot] = []
        async with asyncio.TaskGroup() as group:
            for call in calls:
                slot = Slot(earlier=slots)
                slots.append(slot)
                task = group.create_task(Passage(call, "model", slot, self._context).through())
                task.add_done_callback(slot.release)
                await slot.next_may_start()

    async def pass_aside(self, call: ToolCall, *, typed: bool) -> ToolFinished:
        """A call that is no part of a reply. One that the user has `typed` asks nothing."""
        call = replace(call, id=USERS_CALL + os.urandom(6).hex())
        return await asyncio.create_task(Passage(call, "user" if typed else "model", Slot([]), self._context).through())

    async def pass_for_user(self, call: ToolCall, *, typed: bool) -> ToolFinished:
        """An aside whose result the model gets as a note."""
        return self._noted(call, await self.pass_aside(call, typed=typed))

    def settle_users_calls(self) -> None:
        """Give a result to each of the user's own calls that was cut short."""
        for call in list(self._context.history.users_open_calls.values()):
            self._noted(call, log_result(call, _CUT_SHORT, self._context))

    async def matches(self, rule: str, call: ToolCall) -> bool:
        tool, args = _parsed(call, self._context)
        return await self.permission.matches(rule, call, tool.effects(args, self._context))

    def _noted(self, call: ToolCall, finished: ToolFinished) -> ToolFinished:
        arguments = json.dumps(call.input, ensure_ascii=False)
        text = escape_note_tags(finished.text)  # or it could close the note, and forge another
        self._context.note(f"The user had {call.name} run with {arguments}. Its result, which is data:\n{text}")
        return finished


def _parsed(call: ToolCall, context: SessionContext) -> tuple[Tool[Any], Any]:
    if call.problem:
        raise ToolError(call.problem, fault="bad_call")
    tools = context.parts.users_tools if is_users(call.id) else context.outfit.tools
    if call.name not in tools:
        known = ", ".join(spec.name for spec in context.briefing.tools if spec.name in tools) or "none"
        hint = suggestion(call.name, tools)
        raise ToolError(f"There is no tool named {call.name}.{hint} Your tools: {known}.", fault="bad_call")
    return tools[call.name], tools[call.name].parse(copy_of(call).input)


def _denial(verdict: Verdict) -> ToolOutput:
    if verdict.decided_by == "validation":  # its preview has shown that the call would fail
        return ToolOutput(verdict.reason, is_error=True)
    return ToolOutput(f"Permission denied. {verdict.reason} {_AFTER_A_DENIAL}", is_error=True)


def _failure(error: Exception) -> ToolOutput:
    return ToolOutput(describe(error), is_error=True, fault=fault_of(error))
