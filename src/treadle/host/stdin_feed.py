"""Writes to the standard input of a process while it runs."""

import asyncio
import os
from contextlib import suppress


class Feed:
    """Owns the writing end of a pipe, and never blocks on it."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._loop = asyncio.get_running_loop()
        self._unsent = bytearray()
        self._drained = asyncio.Event()
        self._is_open = True
        self._is_ending = False
        self._has_lost_some = False

    async def write(self, data: bytes) -> None:
        if not self._is_open or self._is_ending:
            raise BrokenPipeError("The process takes no more input.")
        self._unsent += data
        self._drained.clear()
        self._flush()
        await self._drained.wait()
        if self._has_lost_some:
            raise BrokenPipeError("The process takes no more input.")

    def end(self) -> None:
        """Close the pipe once all that was written is in it."""
        self._is_ending = True
        if not self._unsent:
            self.close()

    def close(self) -> None:
        if self._is_open:
            self._is_open, self._has_lost_some = False, bool(self._unsent)
            self._loop.remove_writer(self._descriptor)
            os.close(self._descriptor)
            self._drained.set()

    def _flush(self) -> None:
        try:
            with suppress(BlockingIOError):
                del self._unsent[: os.write(self._descriptor, self._unsent)]
        except BrokenPipeError:
            self.close()
            return
        if self._unsent:
            self._loop.add_writer(self._descriptor, self._flush)
        elif self._is_ending:
            self.close()
        else:
            self._loop.remove_writer(self._descriptor)
            self._drained.set()
