"""apply_patch, the way of editing that GPT models are trained on.

A patch goes through `parsing.py`, `placing.py` and `splicing.py`, which `planning.py` drives. They load on first use.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.display import Display
from treadle.core.effects import Effect
from treadle.core.messages import Json
from treadle.core.paths import reading, writing
from treadle.core.prompts import sections
from treadle.core.text import some
from treadle.core.tool import Tool, ToolOutput
from treadle.features.files.seen import SeenFiles

if TYPE_CHECKING:
    from treadle.features.files.patches.parsing import Patch
    from treadle.features.files.patches.planning import Plan


class PatchInput(Struct, dict=True):
    input: str

    @cached_property
    def patch(self) -> "Patch":
        from treadle.features.files.patches.parsing import parse

        return parse(self.input)


class ApplyPatch(Tool[PatchInput]):
    name = "apply_patch"
    description = sections(__file__)[name]
    input_type = PatchInput
    deferred = True

    def __init__(self, seen: SeenFiles) -> None:
        self._seen = seen

    def parse(self, arguments: Json) -> PatchInput:
        if "patch" in arguments and not arguments.get("input"):  # its name in some other agents
            arguments = {"input": arguments["patch"]}
        return super().parse(arguments)

    def effects(self, args: PatchInput, context: Context) -> Sequence[Effect]:
        # What is moved can be read in its new place, so a move needs leave to read it in the old.
        moved = (reading(context.host, section.name) for section in args.patch.sections if section.move_to)
        return [*(writing(context.host, name) for name in args.patch.names), *moved]

    def subject(self, args: PatchInput) -> str:
        return some(args.patch.names)

    async def preview(self, args: PatchInput, context: Context) -> Display:
        diffs: Display = await threads.call((await self._plan(args, context)).whole_diffs)
        return diffs

    async def run(self, args: PatchInput, context: Context) -> ToolOutput:
        plan = await self._plan(args, context)  # afresh: a file may have changed while somebody saw the preview
        return plan.apply()  # not in a thread, so that no interrupt can come between two files

    async def _plan(self, args: PatchInput, context: Context) -> "Plan":
        from treadle.features.files.patches.planning import Plan

        plan: Plan = await threads.call(Plan, args.patch, self._seen, context)
        return plan
