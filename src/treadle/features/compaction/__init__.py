"""Keeps a long conversation inside the model's window, and lets the model get back what that took out.

Start at `compacting.py`. `ledger.py` numbers what the log holds, for the pointers that the History tool follows.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from treadle.core import threads
from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.display import Display
from treadle.core.effects import Effect
from treadle.core.errors import ToolError
from treadle.core.extension import Extension
from treadle.core.prompts import sections
from treadle.core.tool import Tool, ToolOutput, about

if TYPE_CHECKING:
    from treadle.features.compaction.ledger import Ledger

Strategy = Literal["summary", "window", "selective"]
Around = Callable[[str, bool, Context], AbstractAsyncContextManager[str]]
"""Runs hooks around a compaction, given the focus and whether the user asked.

It yields the focus to use, or raises ToolError to refuse.
"""


class CompactionSettings(Struct, rename="camel"):
    enabled: bool = True
    """With `false`, only `/compact` does it."""
    strategy: Strategy | None = None
    """By default `summary`, or for the local model `selective`."""
    threshold: Annotated[float, Meta(ge=0.01, le=0.95)] = 0.6
    """The share of the window at which it starts."""


class HistoryInput(Struct):
    query: Annotated[str, about("Words to find")] = ""
    entry: Annotated[int, about("An entry's number, to see all of it", ge=0)] = 0
    offset: Annotated[int, about("Characters of the entry to skip", ge=0)] = 0


class History(Tool[HistoryInput]):
    name = "History"
    description = sections(__file__)[name]
    input_type = HistoryInput
    deferred = True

    def __init__(self, ledger: "Callable[[Context], Ledger]") -> None:
        self._ledger = ledger

    def effects(self, args: HistoryInput, context: Context) -> Sequence[Effect]:
        return []

    def subject(self, args: HistoryInput) -> str:
        return f"#{args.entry}" if args.entry else args.query

    async def run(self, args: HistoryInput, context: Context) -> ToolOutput:
        from treadle.features.compaction.history_search import search, show_entry

        entries = self._ledger(context).entries
        if args.entry:
            room = min(context.output_limit - 500, context.window.size // 2)
            return ToolOutput(show_entry(entries, args.entry, args.offset, room))
        if not args.query.strip():
            raise ToolError("Give a query, or the number of an entry.")
        others = [entry for entry in entries if not (entry.call and entry.call.name == self.name)]
        return ToolOutput(await threads.call(search, others, args.query))


class Compaction(Extension):
    def __init__(self, settings: CompactionSettings, around: Around | None = None) -> None:
        self._settings = settings
        self._around: Around = around or (lambda focus, *_: nullcontext(focus))
        self._cached_ledger: Ledger | None = None
        self.tools = [History(self._ledger)]
        self.commands = [
            Command("compact", "Make room in the context window", self._compact, "[FOCUS]", waits=True),
            Command("context", "Show what fills the context window", self._show),
        ]

    async def before_request(self, context: Context) -> None:
        window = context.window
        if self._settings.enabled and (window.is_overrun or window.used >= self._settings.threshold * window.size):
            from treadle.features.compaction.compacting import compact

            try:
                await compact(
                    self._strategy(context), self._settings.threshold, self._ledger(context), context, self._around
                )
            except ToolError as refusal:
                context.warn(str(refusal))

    def _ledger(self, context: Context) -> "Ledger":
        from treadle.features.compaction.ledger import Ledger

        self._cached_ledger = (self._cached_ledger or Ledger()).caught_up(context.past)
        return self._cached_ledger

    def _strategy(self, context: Context) -> Strategy:
        """A small model takes minutes over a summary, and may only copy the transcript."""
        return self._settings.strategy or ("selective" if context.briefing.style == "small" else "summary")

    async def _compact(self, focus: str, context: Context) -> str | None:
        from treadle.features.compaction.compacting import compact

        strategy = "summary" if focus else self._strategy(context)
        if await compact(strategy, self._settings.threshold, self._ledger(context), context, self._around, focus):
            return None
        return "There is too little to compact."

    async def _show(self, _: str, context: Context) -> Display:
        from treadle.features.compaction.shares import shares_of_window

        return shares_of_window(context, self._settings.threshold if self._settings.enabled else 0)
