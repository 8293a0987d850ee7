"""Picks the hooks for an event, runs them side by side, and logs each."""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field, to_builtins

from treadle.core.context import Context
from treadle.core.errors import describe
from treadle.core.events import HookRan, Progress
from treadle.core.identity import Identity
from treadle.core.messages import Json, ToolCall
from treadle.features.hooks import handlers
from treadle.features.hooks.answers import Answer, Printed, combined, read_answer
from treadle.features.hooks.config import Hook

MOST_IN_BACKGROUND = 64

_QUIET_SECONDS = 1
_GRACE_SECONDS = 5  # for those in the background, when the session ends

_in_a_hook: ContextVar[bool] = ContextVar("in_a_hook", default=False)  # whose own call must not set off more


class HookServices(Struct, frozen=True, kw_only=True):
    """What the app lends to hooks."""

    transcript: str
    project: str  # the user's own folder, even for a subagent in a worktree, which could rewrite a script there
    attended: bool
    record: Callable[[HookRan], object]
    publish: Callable[[Progress], None]
    post: handlers.Post
    run: handlers.Run
    shell_folder: Callable[[Context], str]
    set_variables: Callable[[Mapping[str, str]], None]  # for later commands
    equivalents: Callable[[ToolCall], Sequence[ToolCall]]  # calls of Claude Code's tools that one of ours amounts to
    names_of: Callable[[str], Sequence[str]]  # a tool, which has several if it is an MCP server's; hooks get the first
    subagent: Json = field(default_factory=dict)  # which one it is, for each payload


class Occasion(NamedTuple):
    event: str
    fields: Json
    subject: str | None = None  # what matchers are held against; with None, they are ignored
    call: ToolCall | None = None


class HookRunner:
    def __init__(self, hooks: Sequence[Hook], services: HookServices) -> None:
        self.hooks = list(hooks)
        self.late_context: list[str] = []  # from those in the background
        self._services = services
        self._background: set[asyncio.Task[Any]] = set()

    def listens_to(self, event: str) -> bool:
        return any(hook.event == event for hook in self.hooks) and not _in_a_hook.get()

    async def fire(
        self, occasion: Occasion, context: Context, *, checkpoint: bool = False, variables: Mapping[str, str] = {}
    ) -> Answer:
        """`checkpoint` is for where hooks are known to change files."""
        waited_for = []
        for hook in await self._due(occasion, context):
            if hook.handler.in_background:
                self.in_background(self._run_late(hook, occasion, context), context)
            else:
                waited_for.append(hook)
        if not waited_for:
            return Answer()
        async with context.outside_sandbox(checkpoint=checkpoint):
            answers = await asyncio.gather(*(self._run(hook, occasion, variables, context) for hook in waited_for))
        answer = combined(answers)
        if answer.halt:
            context.stop("blocked", f"A {occasion.event} hook ended the run: {answer.halt}")
        return answer

    def in_background(self, work: Coroutine[Any, Any, Any], context: Context) -> None:
        if len(self._background) >= MOST_IN_BACKGROUND:
            work.close()
            context.warn(f"{MOST_IN_BACKGROUND} hooks are running in the background, so one more is skipped.")
            return
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def close(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._background and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait(self._background, timeout=left)
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    async def _due(self, occasion: Occasion, context: Context) -> list[Hook]:
        """A hook that several files name runs once."""
        due: list[Hook] = []
        for hook in list(self.hooks) if self.listens_to(occasion.event) else ():
            is_twin = any((one.handler, one.variables) == (hook.handler, hook.variables) for one in due)
            if not is_twin and await self._applies(hook, occasion, context):
                due.append(hook)
        self.hooks = [hook for hook in self.hooks if not (hook.handler.once and hook in due)]
        return due

    async def _applies(self, hook: Hook, occasion: Occasion, context: Context) -> bool:
        if hook.event != occasion.event:
            return False
        if occasion.subject is not None and not any(map(hook.matches, self._names_of(occasion.subject))):
            return False
        if rule := hook.handler.condition:
            return occasion.call is not None and await context.matches(rule, occasion.call)
        return True

    def _names_of(self, subject: str) -> Sequence[str]:
        return ("Agent", "Task") if subject == "Agent" else self._services.names_of(subject)  # its older name

    async def _run_late(self, hook: Hook, occasion: Occasion, context: Context) -> None:
        answer = await self._run(hook, occasion, {}, context)
        self.late_context += filter(None, (answer.context, answer.block))

    async def _run(self, hook: Hook, occasion: Occasion, variables: Mapping[str, str], context: Context) -> Answer:
        _in_a_hook.set(True)  # each has a task of its own
        began = time.monotonic()
        label = hook.handler.status_message or f"Waiting for the hook `{hook.name}`"
        notice = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._services.publish, Progress(label))
        if hook.handler.in_background:
            notice.cancel()
        try:
            async with asyncio.timeout(hook.seconds) as deadline:
                answer = read_answer(await self._carry_out(hook, occasion, variables, context), hook.event)
        except TimeoutError:
            answer = Answer(failure=f"It took over {hook.seconds:g} s, and was stopped.")
        except Exception as error:
            answer = Answer(failure=describe(error))
        finally:
            notice.cancel()
        if answer.failure and hook.blocks_by_failing(timed_out=deadline.expired()):
            answer.block = answer.block or f"It failed. {answer.failure}"
        duration_ms = round((time.monotonic() - began) * 1000)
        call_id = occasion.call.id if occasion.call else ""
        self._services.record(HookRan(hook.event, hook.name, hook.source, _outcome(answer), duration_ms, call_id))
        if answer.failure:
            context.warn(f"The {hook.event} hook `{hook.name}` failed. {answer.failure}")
        if answer.message:
            context.warn(answer.message)
        return answer

    async def _carry_out(self, hook: Hook, occasion: Occasion, extra: Mapping[str, str], context: Context) -> Printed:
        payload = {
            "session_id": context.session_id,
            "transcript_path": self._services.transcript,
            "cwd": self._services.shell_folder(context),
            "permission_mode": context.mode,
            "hook_event_name": hook.event,
            **self._services.subagent,
            **_identity(context.identity, hook),
            **occasion.fields,
        }
        if hook.callback:
            return Printed(0, json.dumps(await hook.callback(payload)))
        match hook.handler.type:
            case "http":
                return await handlers.run_http(hook.handler, payload, self._services.post, context)
            case "prompt":
                return await handlers.run_prompt(hook.handler, payload, context)
            case "agent":
                return await handlers.run_agent(hook.handler, payload, context)
            case "mcp_tool":
                return await handlers.run_mcp_tool(hook.handler, payload, context)
        variables = {"CLAUDE_PROJECT_DIR": self._services.project, **hook.variables, **extra}
        return await handlers.run_command(hook.handler, payload, variables, self._services.run, context.host)


def _identity(identity: Identity | None, hook: Hook) -> Json:
    """A model gets no claims, since all that it is shown is logged."""
    if not identity:
        return {}
    told: Json = {"user": identity.user, "roles": list(identity.roles)}
    if hook.handler.type in ("command", "http"):
        told["claims"] = to_builtins(dict(identity.claims), enc_hook=str)
    return {"identity": told}


def _outcome(answer: Answer) -> Literal["passed", "blocked", "failed"]:
    if answer.block or answer.halt:
        return "blocked"
    return "failed" if answer.failure else "passed"
