"""Has the small model name a session, while the work on its first prompt goes on."""

import asyncio
import re
from contextlib import suppress

from treadle.core.context import Context
from treadle.core.errors import TreadleError
from treadle.core.events import Titled, UserSaid
from treadle.core.extension import Extension
from treadle.core.protocols import Model
from treadle.core.text import one_line
from treadle.engine.consulting import aside, ask_aside
from treadle.engine.context import SessionContext

_SYSTEM = (
    "You name conversations with a coding agent. Reply with a title for the request that follows: at most six words, "
    "in the request's language, with no quotes. Do not carry the request out."
)
_LONGEST_REQUEST = 2_000
_LONGEST_TITLE = 80
_LABEL = r"(?i)^\W*(title|标题)\**[:：]\**"
_WRAPPING = ' "“”「」#*'


class Titles(Extension):
    def __init__(self) -> None:
        self._has_looked = False
        self._task: asyncio.Task[None] | None = None

    async def before_request(self, context: Context) -> None:
        assert isinstance(context, SessionContext)
        if self._has_looked or not (small := context.lineup.small):
            return
        self._has_looked, past = True, context.past
        prompt = next((event.text for event in past if isinstance(event, UserSaid)), "")
        if not any(isinstance(event, Titled) for event in past):
            self._task = asyncio.create_task(_name(prompt, small.model, context))

    async def close(self) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])


async def _name(prompt: str, model: Model, context: SessionContext) -> None:
    with suppress(TreadleError, OSError):  # the first prompt does as a title
        reply = await ask_aside(model, aside(_SYSTEM, prompt[:_LONGEST_REQUEST], context), "title", context)
        first_line = re.sub(_LABEL, "", reply.text).strip().partition("\n")[0]
        if title := one_line(first_line.strip(_WRAPPING), _LONGEST_TITLE):
            context.record(Titled(title))
