"""Plan mode's end: a plan for the user to approve, edit or refuse."""

import re
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.effects import Effect, Mode
from treadle.core.errors import ToolError
from treadle.core.events import LoggedEvent, Replied
from treadle.core.extension import Extension
from treadle.core.prompts import sections
from treadle.core.tool import Tool, ToolOutput

_PROMPTS = sections(__file__)
_WAYS_ON: dict[str, Mode] = {
    "Yes, and accept its edits": "acceptEdits",
    "Yes, and run commands in the sandbox too": "auto",
    "Yes, and ask before each change": "default",
}
EDIT = "Edit the plan"
_REFUSE = "No, keep planning"
_PLAIN_YES = r"(?i)(y|yes|ok|okay|go|go ahead|是|是的|好|好的|可以)[.!。！]?"
# A heading that says so, or a numbered list of things to do.
_LOOKS_LIKE_A_PLAN = (
    r"(?im)^\W*(\w+\W+){0,3}plan\b\W*(:|$)|^\W*.{0,6}(计划|方案)\W*(：|$)|^\W*(\d[.)、]|step \d)\W*"
    r"((add|change|create|delete|edit|fix|implement|make|move|remove|rename|replace|update|write)\b"
    r"|添加|新增|修改|创建|删除|更新|实现|替换|修复)"
)


class PlanInput(Struct):
    plan: Annotated[str, Meta(min_length=1)]


class ExitPlanMode(Tool[PlanInput]):
    name = "ExitPlanMode"
    description = _PROMPTS[name]
    input_type = PlanInput
    deferred = runs_alone = True

    def effects(self, args: PlanInput, context: Context) -> Sequence[Effect]:
        return []

    def subject(self, args: PlanInput) -> str:
        return ""

    async def run(self, args: PlanInput, context: Context) -> ToolOutput:
        if context.mode != "plan":
            raise ToolError("Plan mode is off, so there is nothing to approve. Go on with the work.")
        report = await _review(args.plan, context, is_shown=False)
        verdict = "plan not approved" if context.mode == "plan" else "plan approved"
        return ToolOutput(report, display=Summary(verdict))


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
        if context.mode == "plan" and ExitPlanMode.name in context.unlisted_names():
            context.note(_PROMPTS["How to end"], topic="plans")

    async def before_finish(self, context: Context) -> None:
        """Many models write the plan as their answer, and call nothing."""
        if context.mode == "plan" and re.search(_LOOKS_LIKE_A_PLAN, self._answer):
            context.note(await _review(self._answer, context, is_shown=True))


async def _plan(task: str, context: Context) -> str | Summary:
    context.set_mode("plan")
    return task or Summary("Plan mode is on. Describe the task.")


async def _review(proposed: str, context: Context, *, is_shown: bool) -> str:
    """Returns what to tell the model. A refusal with no remark ends the run."""
    plan, options = proposed, [*_WAYS_ON, EDIT, _REFUSE]
    answer = await context.ask("Go ahead with this plan?", options, about="" if is_shown else plan, own=True)
    while answer == EDIT:
        plan = (await context.ask(EDIT, draft=plan) or "").strip() or plan
        answer = await context.ask("Go ahead with this plan?", options, about=plan, own=True)
    edits = "" if plan.strip() == proposed.strip() else _PROMPTS["Edited"].format(plan=plan)
    if answer is not None and (answer in _WAYS_ON or re.fullmatch(_PLAIN_YES, answer)):
        if answer in _WAYS_ON or context.mode == "plan":  # a plain yes keeps a mode that was chosen meanwhile
            context.set_mode(_WAYS_ON.get(answer, "default"))
        verdict = _PROMPTS["Approved"]
    elif answer and answer != _REFUSE:
        verdict = _PROMPTS["Sent back"].format(answer=answer)
    else:
        context.stop("done", "")
        verdict = _PROMPTS["Not approved"]
    return f"{verdict}\n\n{edits}".strip()
