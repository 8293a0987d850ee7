"""Lets extensions refuse the user's messages before they are logged."""

import asyncio
from typing import TYPE_CHECKING

from treadle.core.errors import TreadleError, describe
from treadle.core.events import UserSaid
from treadle.core.extension import overriding

if TYPE_CHECKING:
    from treadle.engine.context import SessionContext


class Admission:
    def __init__(self, context: "SessionContext") -> None:
        self._context = context
        self._judges = overriding("before_prompt", context.parts.extensions)
        self._latest: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        """Whether no extension looks at messages."""
        return not self._judges

    async def admit(self, message: UserSaid) -> str:
        """Log the message, or return why it is refused."""
        try:
            for extension in self._judges:
                await extension.before_prompt(message.text, self._context)
        except TreadleError as refusal:
            return str(refusal) or "The prompt was refused."
        self._context.record(message)
        return ""

    def admit_soon(self, message: UserSaid) -> None:
        """For a message that steers. Those that come later wait their turn."""
        if self.is_open:
            self._context.record(message)
        else:
            self._latest = asyncio.create_task(self._admit_after(self._latest, message))

    async def settled(self) -> None:
        while self._latest and not self._latest.done():
            await asyncio.wait([self._latest])

    async def close(self) -> None:
        if self._latest:
            self._latest.cancel()

    async def _admit_after(self, earlier: asyncio.Task[None] | None, message: UserSaid) -> None:
        if earlier:
            await earlier
        try:
            refusal = await self.admit(message)
        except Exception as error:
            refusal = describe(error)
        if refusal:
            self._context.warn(f"Your message was not sent. {refusal}")
