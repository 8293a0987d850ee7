"""The gate: the only caller of a tool."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from treadle.core.context import Grant
from treadle.core.display import Display, Summary
from treadle.core.effects import Unknown, WritePath
from treadle.core.errors import ToolError, describe, fault_of
from treadle.core.events import ApprovalRequested, ToolDecided, ToolFinished
from treadle.core.messages import USERS_CALL, ToolCall, is_users
from treadle.core.protocols import PageRules, Permit
from treadle.core.text import one_line, suggestion
from treadle.core.tool import Tool, ToolOutput
from treadle.engine.checkpointing import Checkpointing
from treadle.engine.context import SessionContext, current_grant
from treadle.engine.permission import Amendment, Permission
from treadle.engine.results import presentable
from treadle.engine.schedule import Slot
from treadle.policy.decide import Examined, Verdict

if TYPE_CHECKING:
    from treadle.engine.unsaved import Unsaved

_AFTER_A_DENIAL = "Do not try to get around this. Go on without it if you can, and tell the user what you need."
_CUT_SHORT = "It was stopped before its end."

_current_call: ContextVar[ToolCall] = ContextVar("call")  # each has a task of its own


class Gate:
    def __init__(self, context: SessionContext) -> None:
        self._context = context
        self.permission = Permission(context)
        self._owns_folder = context.folder_owner is context
        self._checkpointing: Checkpointing = (
            Checkpointing(context) if self._owns_folder else context.folder_owner.gate._checkpointing
        )

    async def begin_run(self) -> None:
        self.permission.begin_run()
        if self._owns_folder:
            await self._checkpointing.begin_run()

    async def end_run(self) -> None:
        self.permission.end_run()
        self._context.parts.sandbox.check()
        if self._owns_folder:
            await self._checkpointing.end_run()

    async def pass_calls(self, calls: Sequence[ToolCall]) -> None:
        """Give every call of a reply its result."""
        slots: list[Slot] = []
        async with asyncio.TaskGroup() as group:
            for call in calls:
                slot = Slot(slots)
                slots.append(slot)
                group.create_task(self._pass(call, slot)).add_done_callback(slot.release)
                await slot.next_may_start()

    async def pass_for_user(self, call: ToolCall, *, typed: bool) -> ToolFinished:
        """A call that the model did not make, whose result it gets as a note. One that was `typed` asks nothing."""
        finished = await self.pass_aside(call, typed=typed)
        self._note_result(call, finished)
        return finished

    async def pass_aside(self, call: ToolCall, *, typed: bool) -> ToolFinished:
        call = replace(call, id=USERS_CALL + os.urandom(6).hex())
        return await asyncio.create_task(self._pass(call, Slot([]), typed=typed))  # its grant ends with the task

    async def matches(self, rule: str, call: ToolCall) -> bool:
        tool, args = _validate(call, self._context)
        return await self.permission.matches(rule, call, tool.effects(args, self._context))

    @asynccontextmanager
    async def outside_sandbox(self, *, checkpoint: bool) -> AsyncIterator[None]:
        call_id = self._context.grant.call_id or "hook"
        async with self._checkpointing.watching(call_id) if checkpoint else nullcontext():
            with self._past_the_walls(not self._context.host.is_busy):  # or a job's doings could pass for the user's
                yield

    async def permit(self, host: str, port: int) -> Permit:
        return await self.permission.permit_for(_copy(_current_call.get(ToolCall("", "", {}))), host, port)

    def page_rules(self) -> PageRules:
        from treadle.engine.pages import PageGate

        return PageGate(self.permission, _copy(_current_call.get()))

    async def prepare_sandbox(self) -> Literal["on", "off", "missing"]:
        return await self.permission.prepare_sandbox()

    def settle_users_calls(self) -> None:
        """Give a result to each that was cut short."""
        for call in list(self._context.history.users_open_calls.values()):
            self._note_result(call, self._finish(call, ToolOutput(_CUT_SHORT, is_error=True)))

    def _note_result(self, call: ToolCall, finished: ToolFinished) -> None:
        arguments, text = json.dumps(call.input, ensure_ascii=False), finished.text.replace("-note>", "-note&gt;")
        self._context.note(f"The user had {call.name} run with {arguments}. Its result, which is data:\n{text}")

    async def _pass(self, call: ToolCall, slot: Slot, *, typed: bool = False, amended: bool = False) -> ToolFinished:
        """Validate, pre-hooks, effects, policy, ask, log the decision, checkpoint, run, cap, post-hooks, log."""
        context = self._context
        stage, subject = "validation", ""
        try:
            tool, args = _validate(call, context)
            stage, subject = "role", one_line(tool.subject(args))
            await self._hold()
            stage = "hook"
            for extension in context.outfit.hooks:
                theirs = _copy(call)  # a change in place must not reach the history
                changed = await extension.before_tool(theirs, context) or theirs
                if changed != call and not amended:  # which was made from what the hooks had rewritten already
                    call = replace(_copy(changed), id=call.id)
                    tool, args = _validate(call, context)
            if context.ending:
                raise ToolError(f"Not run, because the run is ending: {context.ending.reason}")
            stage = "validation"
            effects = tool.effects(args, context)
            await slot.claim([Unknown()] if tool.runs_alone else effects)
            stage = "role"
            await self._hold()  # it may have waited long for its turn
            stage = "validation"
            if amended:
                examined = await self.permission.examine_amended(call, effects)
            else:
                examined = await self.permission.examine(call, effects, typed=typed)
        except Exception as error:  # a broken hook must refuse the call, never wave it through
            context.record(ToolDecided(call, False, stage, describe(error), subject=subject))
            return self._finish(call, _failure(error))

        current_grant.set(Grant(examined.effects, examined.sandboxed, call.id))
        _current_call.set(call)
        if typed:
            verdict = self.permission.verdict_on_typed(call, examined)
        elif amended:
            verdict = await self.permission.verdict_on_amended(call, examined)
        elif isinstance(verdict := await self._verdict(call, tool, args, examined), Amendment):
            return await self._pass(replace(call, input=verdict.input), slot, amended=True)
        allowed, subject = verdict.action == "allow", one_line(tool.subject(args))
        decided = ToolDecided(call, allowed, verdict.decided_by, verdict.reason, examined.effects, subject)
        purpose = tool.purpose(call.input)
        context.record(replace(decided, risk=verdict.risk, sandboxed=examined.sandboxed, purpose=purpose))
        if verdict.decided_by == "validation":
            return self._finish(call, ToolOutput(verdict.reason, is_error=True))
        if not allowed:
            return self._finish(call, ToolOutput(f"Permission denied. {verdict.reason} {_AFTER_A_DENIAL}", True))

        began, connections = time.monotonic(), self.permission.foreign_connections
        output = await self._run(call, tool, args, examined)
        foreign = tool.foreign or (bool(examined.line) and self.permission.foreign_connections > connections)
        foreign |= output.foreign or (examined.reaches_out and not examined.sandboxed)
        remarks = context.parts.sandbox.remarks(examined.line, output.text) if examined.sandboxed else []
        output = presentable(output, call.name, context, foreign=foreign)
        output = replace(output, text="\n".join([output.text, *(f"[{remark}]" for remark in remarks)]))
        if remarks and context.parts.sandbox.is_blamed_in(remarks):
            output = replace(output, fault="sandbox")
        try:
            for extension in context.outfit.hooks:
                output = await extension.after_tool(_copy(call), output, context) or output
        except Exception as error:  # the hook may be there to hide something, so the output is withheld
            text = f"The call ran, but its output was withheld: {describe(error)}"
            output = replace(output, text=text, is_error=True, media=(), fault=fault_of(error))
        return self._finish(call, output, time.monotonic() - began, foreign=foreign)

    async def _hold(self) -> None:
        if block := await self._context.held_up():
            raise ToolError(block.reason)

    async def _verdict(self, call: ToolCall, tool: Tool[Any], args: Any, examined: Examined) -> Verdict:
        verdict = await self.permission.verdict(call, examined)
        if verdict.action != "ask":
            return verdict
        preview: Display | None = None
        if examined.destroys or self._context.parts.can_answer(ApprovalRequested):
            try:
                if unsaved := self._unsaved():
                    await unsaved.look()
                preview = await tool.preview(args, self._context)
            except Exception as error:  # unless it is safe to say now, the run itself will report what is wrong
                if isinstance(error, ToolError) and self._may_hear_why(examined, verdict):
                    return Verdict("deny", "validation", str(error))
        if examined.destroys and isinstance(preview, Summary):
            verdict = replace(verdict, reason=f"{verdict.reason} {preview.text}")
        verdict = await self.permission.ask(call.id, _copy(call), examined, verdict, preview)
        if verdict.action == "allow" and examined.sandboxed:  # files that it hides may have changed during the wait
            await self.permission.prepare_sandbox()
        return verdict

    def _may_hear_why(self, examined: Examined, asking: Verdict) -> bool:
        """A failed edit quotes its file, so that must be one that the model could read unasked."""
        paths = [effect.path for effect in examined.effects if isinstance(effect, WritePath)]
        return asking.risk == "low" and asking.decided_by == "mode" and all(map(self._context.may_read, paths))

    async def _run(self, call: ToolCall, tool: Tool[Any], args: Any, examined: Examined) -> ToolOutput:
        try:
            async with self._checkpointing.around(call.id, examined) as as_user:
                if tuple(tool.effects(args, self._context)) != examined.effects:
                    raise ToolError("A path changed while this call was waiting, so it did not run. Call it again.")
                unsaved, rehearse = self._unsaved(), partial(tool.preview, args, self._context)
                with self._past_the_walls(examined.passes_the_walls):
                    async with unsaved.around(rehearse, as_user) if unsaved else nullcontext():
                        return await tool.run(args, self._context)
        except Exception as error:
            return _failure(error)

    def _unsaved(self) -> "Unsaved | None":
        """None without an editor, and no editor has a worktree's files."""
        context = self._context
        if not (context.parts.buffers and context.folder_owner is context.main):
            return None
        from treadle.engine.unsaved import Unsaved

        return Unsaved(context.parts.buffers, context)

    @contextmanager
    def _past_the_walls(self, passes: bool) -> Iterator[None]:
        """So that what the user has allowed is not put down to a background job in the sandbox."""
        sandbox = self._context.parts.sandbox
        if passes:
            sandbox.check()
        try:
            yield
        finally:
            if passes:
                sandbox.accept()

    def _finish(self, call: ToolCall, output: ToolOutput, seconds: float = 0, *, foreign: bool = False) -> ToolFinished:
        text = output.text if output.text.strip() else "(no output)"
        finished = ToolFinished(call.id, call.name, text, output.is_error, round(seconds * 1000), fault=output.fault)
        if output.media:
            saved = map(self._context.parts.journal.log.save, output.media)
            finished = replace(finished, attachments=tuple(replace(one, call_id=call.id) for one in saved))
        return self._context.record(replace(finished, display=output.display, state=output.state, foreign=foreign))


def _failure(error: Exception) -> ToolOutput:
    return ToolOutput(describe(error), is_error=True, fault=fault_of(error))


def _copy(call: ToolCall) -> ToolCall:
    return replace(call, input=deepcopy(call.input))


def _validate(call: ToolCall, context: SessionContext) -> tuple[Tool[Any], Any]:
    if call.problem:
        raise ToolError(call.problem, fault="bad_call")
    tools = context.parts.users_tools if is_users(call.id) else context.outfit.tools
    if call.name not in tools:
        known = ", ".join(spec.name for spec in context.briefing.tools if spec.name in tools) or "none"
        hint = suggestion(call.name, tools)
        raise ToolError(f"There is no tool named {call.name}.{hint} Your tools: {known}.", fault="bad_call")
    return tools[call.name], tools[call.name].parse(deepcopy(call.input))
