"""For outside text that arrives with the prompt, such as a webhook's, and not as the result of a call."""

from treadle.core.context import Context
from treadle.core.events import Triggered
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall
from treadle.engine.context import SessionContext


def count_outside_text(context: Context) -> None:
    """Mark the session as having read outside text. That is logged, so it holds after a restart too."""
    assert isinstance(context, SessionContext)
    if not context.has_read_foreign_text:
        context.main.record(Triggered())


class FromOutside(Extension):
    """Has the session count as having read outside text before it does anything."""

    async def before_request(self, context: Context) -> None:
        count_outside_text(context)

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        count_outside_text(context)
        return call
