"""Plan mode's end: a plan for the user to approve, edit or refuse."""

import re
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from treadle.core.commands import Command
from treadle.core.display import Summary
from treadle.core.effects import Effect, Mode
from treadle.core.errors import ToolError
from treadle.core.events import LoggedEvent, Replied
from treadle.core.extension import Extension
from treadle.core.prompts import sections
from treadle.core.protocols import Context
from treadle.core.tool import Tool, ToolOutput

_PROMPTS = sections(__file__)
_WAYS_ON: dict[str, Mode] = {
    "Yes, and accept its edits": "acceptEdits",
    "Yes, and run commands in the sandbox too": "auto",
    "Yes, and ask before each change": "default",
}
_EDIT = "Edit the plan"
_REFUSE = "No, keep planning"
_LOOKS_LIKE_A_PLAN = r"(?im)^\s*(2[.)、]|step 2)|^\W*(the |my )?plan\b|^\W*.{0,6}(计划|方案)"


class PlanInput(Struct):
    plan: Annotated[str, Meta(min_length=1)]


class ExitPlanMode(Tool[PlanInput]):
    name = "ExitPlanMode"
    description = _PROMPTS[name]
    input_type = PlanInput
    deferred = True

    def effects(self, args: PlanInput, context: Context) -> Sequence[Effect]:
        return []

    def subject(self, args: PlanInput) -> str:
        return ""

    async def run(self, args: PlanInput, context: Context) -> ToolOutput:
        if context.mode != "plan":
            raise ToolError("Plan mode is off, so there is nothing to approve. Go on with the work.")
        if not (report := await _review(args.plan, context, is_shown=False)):
            context.stop("done", "")
        verdict = "plan not approved" if context.mode == "plan" else "plan approved"
        return ToolOutput(report or _PROMPTS["Not approved"], display=Summary(verdict))


class Plans(Extension):
    """Only for a session with a person at it."""

    def __init__(self) -> None:
        self.tools = [ExitPlanMode()]
        self.commands = [
            Command("plan", "Plan first, and change nothing until you approve", _plan, "[TASK]", sends=True)
        ]
        self._answer = ""

    def on_event(self, event: LoggedEvent) -> None:
        if isinstance(event, Replied):
            self._answer = event.reply.text

    async def before_request(self, context: Context) -> None:
        if context.mode == "plan" and any(spec.name == ExitPlanMode.name for spec in context.unlisted_tools()):
            context.note(_PROMPTS["How to end"], topic="plans")

    async def before_finish(self, context: Context) -> None:
        """Many models write the plan as their answer, and call nothing."""
        is_plan = context.mode == "plan" and re.search(_LOOKS_LIKE_A_PLAN, self._answer)
        if is_plan and (report := await _review(self._answer, context, is_shown=True)):
            context.note(report)


async def _plan(task: str, context: Context) -> str | Summary:
    context.set_mode("plan")
    return task or Summary("Plan mode is on. Describe the task.")


async def _review(proposed: str, context: Context, *, is_shown: bool) -> str:
    """What to tell the model, or nothing if it should wait for the user."""
    plan, options = proposed, [*_WAYS_ON, _EDIT, _REFUSE]
    answer = await context.ask("Go ahead with this plan?", options, about="" if is_shown else plan)
    while answer == _EDIT:
        plan = (await context.ask(_EDIT, draft=plan) or "").strip() or plan
        answer = await context.ask("Go ahead with this plan?", options, about=plan)
    edited = "" if plan.strip() == proposed.strip() else plan
    if answer in _WAYS_ON:
        context.set_mode(_WAYS_ON[answer])
        return _PROMPTS["Approved with edits"].format(plan=edited) if edited else _PROMPTS["Approved"]
    if answer in (None, "", _REFUSE):
        if edited:
            context.note(f"The user edited the plan, and has not approved it yet:\n\n{edited}")
            context.stop("done", "")
        return ""
    return _PROMPTS["Sent back"].format(answer=f"{answer}\n\n{edited}".strip())
