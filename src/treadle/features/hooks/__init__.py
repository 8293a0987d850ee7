"""Claude Code's hooks. This module says which event each step of a session is, and what an answer does to it.

`config.py` reads them, `firing.py` runs them, and `answers.py` reads what they print.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import replace

from treadle.core import events
from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.display import Table
from treadle.core.effects import ReadPath
from treadle.core.errors import ToolError, TreadleError
from treadle.core.extension import Extension, Ruling
from treadle.core.messages import Json, Reply, ToolCall
from treadle.core.text import escape_note_tags, one_line
from treadle.core.tool import ToolOutput
from treadle.features.hooks.answers import Answer, combined, ruling_in
from treadle.features.hooks.config import Hook, read_hooks
from treadle.features.hooks.firing import HookRunner, HookServices, Occasion
from treadle.features.hooks.payloads import about_call, response_to, text_of

MOST_STOP_BLOCKS = 8

_IDLE_SECONDS = 60
_OPENING = "session start"
_OF_THE_SESSION = ("SessionStart", "SessionEnd", "UserPromptSubmit", "Notification", "StopFailure")


class Hooks(Extension):
    _stop_event = "Stop"

    def __init__(self, hooks: Sequence[Hook], faults: Sequence[str], services: HookServices) -> None:
        self._faults, self._services = faults, services
        self._runner = HookRunner(hooks, services)
        self._context: Context | None = None  # once the session has started
        self._rulings: dict[str, Ruling | None] = {}  # by the call
        self._for_this_run: list[Hook] = []
        self._batch: dict[str, Json] = {}
        self._opening = ""  # what SessionStart hooks have for the model
        self._stop_blocks = 0
        self._has_changed_files = False
        self._idle: asyncio.TimerHandle | None = None
        self.commands = [Command("hooks", "List the hooks in force", self._show)]

    @property
    def in_force(self) -> Sequence[Hook]:
        return self._runner.hooks

    def add_for_run(self, config: Any, source: str, variables: Mapping[str, str], context: Context) -> None:
        faults: list[str] = []
        hooks = list(read_hooks(config, source, variables, faults))
        self._for_this_run += hooks
        self._runner.hooks += hooks
        for fault in faults:
            context.warn(fault)

    async def before_prompt(self, text: str, context: Context) -> None:
        await self._start(context)
        answer = await self._runner.fire(Occasion("UserPromptSubmit", {"prompt": text}), context)
        if answer.block or answer.halt:
            raise TreadleError(f"A UserPromptSubmit hook blocked the prompt: {answer.block or answer.halt}")
        _tell(answer.context, context)

    async def before_request(self, context: Context) -> None:
        _tell(self._opening, context, topic=_OPENING)  # again, if a rewind has taken it back
        batch, self._batch = list(self._batch.values()), {}
        if batch:
            answer = await self._runner.fire(Occasion("PostToolBatch", {"tool_calls": batch}), context)
            _tell(answer.context, context)
            if answer.block:
                context.stop("blocked", f"A PostToolBatch hook ended the run: {answer.block}")
        while self._runner.late_context:
            _tell(self._runner.late_context.pop(0), context)

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        await self._start(context)
        answer = await self._fire_for(call, "PreToolUse", context)
        _tell(answer.context, context)
        if (ruling := ruling_in(answer, "PreToolUse")) and ruling.action == "deny":
            raise ToolError(ruling.reason)
        self._rulings[call.id] = ruling
        return call if answer.input is None else replace(call, input=answer.input)

    async def rule_on(self, call: ToolCall, question: str, context: Context) -> Ruling | None:
        if (ruling := self._rulings.pop(call.id, None)) or not question:
            return ruling
        answer = await self._fire_for(call, "PermissionRequest", context)
        if not answer.block and answer.input not in (None, about_call(call, context.host)["tool_input"]):
            context.warn("Only a PreToolUse hook can rewrite a call, so the PermissionRequest hook is not followed.")
            return None
        return ruling_in(answer, "PermissionRequest")

    async def after_tool(self, call: ToolCall, output: ToolOutput, context: Context) -> ToolOutput:
        event = "PostToolUseFailure" if output.is_error else "PostToolUse"
        writes = not all(isinstance(effect, ReadPath) for effect in context.grant.effects)
        answer = await self._fire_for(call, event, context, output, checkpoint=writes)
        if answer.output is not None:  # it may be there to hide something, so no other form of the result is kept
            output = replace(output, text=text_of(answer.output)[: context.output_limit], display=None, media=())
        if self._runner.listens_to("PostToolBatch"):
            self._batch[call.id] = self._about(call, context) | {"tool_response": output.text}
        remarks = (f"[A {event} hook says: {text}]" for text in (answer.block, answer.context) if text)
        return replace(output, text="\n".join([output.text, *remarks]))

    async def before_finish(self, context: Context) -> None:
        event = self._stop_event
        if context.has_news or not self._runner.listens_to(event):
            return  # with news, such as a child's conclusion, the model is not stopping yet
        last = next((one.text for one in reversed(context.conversation()) if isinstance(one, Reply)), "")
        fields = {"stop_hook_active": self._stop_blocks > 0, "last_assistant_message": last}
        occasion = Occasion(event, fields, self._services.subagent.get("agent_type"))
        answer = await self._runner.fire(occasion, context, checkpoint=self._has_changed_files)
        if answer.halt or not (objection := answer.block or answer.context):
            return
        self._stop_blocks += 1
        if self._stop_blocks > MOST_STOP_BLOCKS:
            context.warn(f"A {event} hook still objects after {MOST_STOP_BLOCKS} tries, so the run ends: {objection}")
        else:
            context.warn(f"A {event} hook sends the model back to work: {one_line(objection, 200)}")
            _tell(objection, context, f"The user's {event} hook says that you are not done:")

    @asynccontextmanager
    async def around_compaction(self, focus: str, by_user: bool, context: Context) -> AsyncIterator[str]:
        """Yields the focus, with what the hooks add to it."""
        trigger = "manual" if by_user else "auto"
        fields = {"trigger": trigger, "custom_instructions": focus}
        answer = await self._runner.fire(Occasion("PreCompact", fields, trigger), context)
        if answer.block:
            raise ToolError(f"A PreCompact hook blocked the compaction: {answer.block}")
        yield "\n".join(filter(None, (focus, answer.context)))
        summary = next(one.summary for one in reversed(context.past) if isinstance(one, events.Compacted))
        await self._runner.fire(
            Occasion("PostCompact", {"trigger": trigger, "compact_summary": summary}, trigger), context
        )
        await self._session_start("compact", context)

    def on_event(self, event: events.LoggedEvent) -> None:
        match event:
            case events.RunStarted():
                self._stop_blocks = 0
                self._has_changed_files = False
                self._batch, self._rulings = {}, {}
                self._stop_idling()
            case events.FilesChanged():
                self._has_changed_files = True
            case events.ApprovalRequested(call=call):
                self._notify("permission_prompt", f"Treadle needs your permission to use {call.name}")
            case events.QuestionAsked(aside=False):
                self._notify("elicitation_dialog", "Treadle has a question for you")
            case events.ToolDecided(call, allowed=False) if self._context and event.decided_by != "validation":
                fields = {"tool_name": self._name_of(call), "tool_input": call.input, "tool_use_id": call.id}
                self._announce(Occasion("PermissionDenied", fields | {"reason": event.reason}, call.name))
            case events.Result():
                self._run_ended(event)

    async def close(self) -> None:
        self._stop_idling()
        if self._context:
            await self._runner.fire(Occasion("SessionEnd", {"reason": "other"}, "other"), self._context)
        await self._runner.close()

    async def _show(self, _: str, context: Context) -> Table:
        rows = [(hook.event, hook.matcher, hook.name, hook.source) for hook in self._runner.hooks]
        return Table((*rows, *(("", "", fault, "") for fault in self._faults)))

    async def _start(self, context: Context) -> None:
        """With the first prompt, so that a session in which nothing happens costs nothing."""
        if self._context:
            return
        self._context = context
        for fault in self._faults:
            context.warn(fault)
        is_resumed = any(isinstance(event, events.UserSaid) for event in context.past)
        try:
            await self._session_start("resume" if is_resumed else "startup", context)
        except asyncio.CancelledError:
            self._context = None  # so that the next prompt tries again
            raise

    async def _session_start(self, source: str, context: Context) -> None:
        if not self._runner.listens_to("SessionStart"):
            return
        from tempfile import NamedTemporaryFile

        from treadle.features.hooks.variables import variables_set_by

        occasion = Occasion("SessionStart", {"source": source, "model": context.model_name}, source)
        with NamedTemporaryFile(prefix="treadle-env-") as script:
            answer = await self._runner.fire(occasion, context, variables={"CLAUDE_ENV_FILE": script.name})
            self._services.set_variables(await variables_set_by(script.name, self._services.run, context))
        self._opening = answer.context or self._opening
        _tell(self._opening, context, topic=_OPENING)
        if answer.block:
            context.warn(answer.block)

    async def _fire_for(
        self,
        call: ToolCall,
        event: str,
        context: Context,
        output: ToolOutput | None = None,
        *,
        checkpoint: bool = False,
    ) -> Answer:
        """Hooks for Edit and Write hold whichever way a model edits, so they see a patch a file at a time."""
        if not self._runner.listens_to(event):
            return Answer()
        answers = []
        for one in self._services.equivalents(call) or [call]:
            fields = self._about(one, context)
            if output:
                failure = {"error": output.text, "is_interrupt": False}
                fields |= failure if output.is_error else {"tool_response": response_to(fields, output.text)}
            answer = await self._runner.fire(Occasion(event, fields, one.name, one), context, checkpoint=checkpoint)
            if one is not call and answer.input not in (None, fields["tool_input"]):
                answer.block = answer.block or f"It rewrites edits, which it cannot do in a patch. Use {one.name}."
            answers.append(answer if one is call else replace(answer, input=None))
        answer = combined(answers)
        if answer.permission == "allow" and not all(one.permission for one in answers):
            answer.permission = ""  # leave for one file is no leave for the others
        return answer

    def _about(self, call: ToolCall, context: Context) -> Json:
        return about_call(call, context.host) | {"tool_name": self._name_of(call)}

    def _name_of(self, call: ToolCall) -> str:
        return self._services.names_of(call.name)[0]

    def _run_ended(self, result: events.Result) -> None:
        self._runner.hooks = [hook for hook in self._runner.hooks if not any(hook is one for one in self._for_this_run)]
        self._for_this_run = []
        if result.status == "error":
            fields = {"error": "unknown", "error_details": result.reason, "last_assistant_message": result.text}
            self._announce(Occasion("StopFailure", fields))
        if self._services.attended and self._runner.listens_to("Notification"):
            waiting = ("idle_prompt", "Treadle is waiting for your input")
            self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._notify, *waiting)

    def _stop_idling(self) -> None:
        if self._idle:
            self._idle.cancel()

    def _notify(self, kind: str, message: str) -> None:
        self._announce(
            Occasion("Notification", {"message": message, "title": "Treadle", "notification_type": kind}, kind)
        )

    def _announce(self, occasion: Occasion) -> None:
        """An event that no answer can change, so nothing waits for it."""
        if self._context and self._runner.listens_to(occasion.event):
            self._runner.in_background(self._runner.fire(occasion, self._context), self._context)


class SubagentHooks(Hooks):
    """A subagent has a start and a stop of its own, and none of the events of the user's session."""

    _stop_event = "SubagentStop"

    def __init__(self, hooks: Sequence[Hook], services: HookServices) -> None:
        super().__init__([hook for hook in hooks if hook.event not in _OF_THE_SESSION], [], services)

    async def before_prompt(self, text: str, context: Context) -> None:
        if not self._context:
            self._context = context
            occasion = Occasion("SubagentStart", {}, self._services.subagent["agent_type"])
            _tell((await self._runner.fire(occasion, context)).context, context)

    async def before_finish(self, context: Context) -> None:
        self._has_changed_files = True  # perhaps: its changes are in the log of the agent whose folder it shares
        await super().before_finish(context)


def _tell(text: str, context: Context, opening: str = "From the user's hooks:", topic: str = "") -> None:
    if text:
        context.note(f"{opening}\n{escape_note_tags(text)}", topic)
