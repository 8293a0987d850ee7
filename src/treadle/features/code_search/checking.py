"""Tells the model at once when its edit has broken a file's syntax."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.core import threads
from treadle.core.context import Context
from treadle.core.display import Diff, diffs_in
from treadle.core.effects import WritePath
from treadle.core.encoding import decode
from treadle.core.errors import TreadleError
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall
from treadle.core.retrieval import SyntaxFault
from treadle.core.text import one_line
from treadle.core.tool import ToolOutput
from treadle.features.code_search import PROMPTS

LARGEST_CHECKED = 1_000_000
_MOST_TOLD = 3

FaultFinder = Callable[[str, str, str], Sequence[SyntaxFault]]
"""From a file's path, and its text before and after."""


class SyntaxCheck(Extension):
    def __init__(self, added_faults: FaultFinder) -> None:
        self._added_faults = added_faults

    async def after_tool(self, call: ToolCall, output: ToolOutput, context: Context) -> ToolOutput:
        written = [effect.path for effect in context.grant.effects if isinstance(effect, WritePath)]
        rows: list[str] = []
        for diff in () if output.is_error else diffs_in(output.display):
            path = written[0] if len(written) == 1 else str(context.host.root / diff.path)
            if path in written and diff.fate != "deleted" and context.may_read(path):
                rows += (
                    f"{diff.path}:{one.line}: {one.what}: {one_line(context.redact(one.text), 160)}"
                    for one in (await threads.call(self._faults, path, diff, context))[:_MOST_TOLD]
                )
        return replace(output, text="\n".join([output.text, PROMPTS["Syntax"], *rows])) if rows else output

    def _faults(self, path: str, diff: Diff, context: Context) -> Sequence[SyntaxFault]:
        with suppress(OSError, TreadleError), context.host.open(Path(path)) as file:
            if len(data := file.read(LARGEST_CHECKED + 1)) <= LARGEST_CHECKED:
                after = decode(data).replace("\r\n", "\n")
                if (before := text_before(diff, after)) is not None:
                    return self._added_faults(path, before, after)
        return ()


def text_before(diff: Diff, after: str) -> str | None:
    """Undoes the diff. None if too much of its patch was cut."""
    new = after.split("\n")
    old: list[str] = []
    at = added = removed = 0
    for row in diff.patch.split("\n"):
        if hunk := re.match(r"@@ \S+ \+(\d+),(\d+)", row):
            start = int(hunk[1]) if hunk[2] == "0" else int(hunk[1]) - 1  # an empty range names the line before it
            old += new[at:start]
            at = start
        elif row.startswith("-"):
            old.append(row[1:].removesuffix("\r"))
            removed += 1
        elif row.startswith("+"):
            added += 1
            at += 1
        elif row.startswith(" "):
            old += new[at : at + 1]
            at += 1
    if (added, removed) == (diff.added, diff.removed):
        return "\n".join(old + new[at:])
    return "" if diff.patch.startswith("@@ -0,0 ") else None
