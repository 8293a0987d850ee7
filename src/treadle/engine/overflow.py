"""What to make of a request that the provider has refused for its length."""

from treadle.core.errors import ContextFullError
from treadle.core.events import Overflowed
from treadle.core.messages import attachments_in
from treadle.core.window import tokens_in_briefing, tokens_in_message
from treadle.engine.context import SessionContext

_SMALLEST_GUESS = 8_000


def overflow(refusal: ContextFullError, context: SessionContext) -> Overflowed:
    """The window may count the room for the reply too, so what can be sent is less than both it and this request."""
    estimate = tokens_in_briefing(context.briefing) + sum(map(tokens_in_message, context.history.messages))
    tokens = refusal.tokens or max(context.window.used, estimate, refusal.window)
    is_guess = not (refusal.tokens or refusal.window)
    size = context.window.size
    has_files = bool(attachments_in(context.history.messages))
    if not (is_guess and (has_files or tokens < _SMALLEST_GUESS)):  # or bytes are the likelier cause
        size = min(refusal.window or size, max(tokens, _SMALLEST_GUESS))
    return Overflowed(context.model_name, tokens, size, context.outfit.window, is_guess)


def why_nothing_fits(context: SessionContext) -> str:
    fixed = tokens_in_briefing(context.briefing)
    *older, newest = map(tokens_in_message, context.conversation())
    if fixed >= max(newest, sum(older)):
        cause = f"The system prompt, instructions and tools alone take about {fixed:,} tokens."
        cause += " Shorten them, and start a new session."
    elif newest >= sum(older):
        cause = f"The latest message alone takes about {newest:,} tokens. Put long text in a file, and name that."
    else:
        cause = "Try /compact, or start a new session."
    return f"The request does not fit the model's context window. {cause}"
