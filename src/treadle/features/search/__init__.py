"""Glob (`names.py`) and Grep (`contents.py`), on ripgrep or its stand-in."""

from collections.abc import Sequence

from treadle.core.context import Context
from treadle.core.effects import Effect
from treadle.core.extension import Guide
from treadle.core.paths import reading
from treadle.core.prompts import sections
from treadle.core.tool import Tool, ToolOutput
from treadle.features.search.inputs import GlobInput, GrepInput

_PROMPTS = sections(__file__)


class Glob(Tool[GlobInput]):
    name = "Glob"
    description = _PROMPTS[name]
    input_type = GlobInput

    def effects(self, args: GlobInput, context: Context) -> Sequence[Effect]:
        return [reading(context.host, args.split()[0])]

    async def run(self, args: GlobInput, context: Context) -> ToolOutput:
        from treadle.features.search.names import find_names

        return await find_names(args, context)


class Grep(Tool[GrepInput]):
    name = "Grep"
    description = _PROMPTS[name]
    input_type = GrepInput

    def effects(self, args: GrepInput, context: Context) -> Sequence[Effect]:
        return [reading(context.host, args.path)]

    async def run(self, args: GrepInput, context: Context) -> ToolOutput:
        from treadle.features.search.contents import find_contents

        return await find_contents(args, context)


class Search(Guide):
    def __init__(self) -> None:
        self.tools = [Glob(), Grep()]

    async def mentionable(self, context: Context) -> Sequence[str]:
        from treadle.features.search.names import project_files

        return await project_files(context)
