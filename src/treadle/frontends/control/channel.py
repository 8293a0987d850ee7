"""Stdin and stdout, and the requests that wait for the program's answer."""

import asyncio
import os
import queue
import stat
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.frontends.control.lines import LONGEST_IN, decoded, encoded, fits, fitted
from treadle.frontends.streams import claim_streams

_SECONDS_FOR_LAST_WORDS = 1


class UndeliveredError(TreadleError):
    """A request never reached the program."""


class Channel:
    """Each way has a thread, since a program that stops reading must not hold up a signal or an interrupt."""

    def __init__(self) -> None:
        self.on_hang_up: Callable[[], None] = lambda: None
        self._loop = asyncio.get_running_loop()
        self._incoming: asyncio.Queue[Json | TreadleError | None] = asyncio.Queue()
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._waiting: dict[str, asyncio.Future[Json]] = {}
        self._has_ended = False
        self._hung_up = asyncio.Event()
        self._drained = asyncio.Event()
        self._input, self._output = claim_streams()
        for descriptor in (self._input, self._output):
            os.set_blocking(descriptor, True)
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True).start()
        if stat.S_ISFIFO(os.fstat(self._output).st_mode):  # which counts as readable once its reader has gone
            self._loop.add_reader(self._output, self.hang_up)

    async def receive(self) -> Json | TreadleError | None:
        """The next line that answers no request, or what is wrong with it. None at the end."""
        return None if self._hung_up.is_set() else await self._incoming.get()

    def send(self, fields: Json) -> None:
        self._outgoing.put(fitted(fields))

    async def ask(self, request: Json) -> Json:
        """Raises TreadleError if the program's callback fails. A request is never cut, since it may be sent back."""
        request_id = str(uuid.uuid4())
        if self._has_ended:
            raise self._unanswerable()
        if not fits(line := encoded({"type": "control_request", "request_id": request_id, "request": request})):
            raise UndeliveredError("It is over 1 MiB, which is too long to put to the program. Use smaller parts.")
        self._waiting[request_id] = self._loop.create_future()
        self._outgoing.put(line)
        try:
            return await self._waiting[request_id]
        except asyncio.CancelledError:
            self.send({"type": "control_cancel_request", "request_id": request_id})
            raise
        finally:
            del self._waiting[request_id]

    def tell(self, request: Json) -> None:
        """A request whose answer nobody waits for, which can still be made once the input has ended."""
        self.send({"type": "control_request", "request_id": str(uuid.uuid4()), "request": request})

    def hang_up(self) -> None:
        """The program has gone, or wants us gone."""
        if not self._hung_up.is_set():
            self._hung_up.set()
            self._loop.remove_reader(self._output)
            self.on_hang_up()
            self._end_input()

    async def drain(self) -> None:
        self._outgoing.put(None)
        waits = [asyncio.create_task(event.wait()) for event in (self._drained, self._hung_up)]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(waits[:1], timeout=_SECONDS_FOR_LAST_WORDS)

    def _unanswerable(self) -> UndeliveredError:
        """The work must not go on without the program's guards."""
        self.hang_up()
        return UndeliveredError("The program has closed Treadle's input, so it cannot answer.")

    def _take(self, line: Json | TreadleError) -> None:
        match line:
            case {"type": "control_response", "response": {"request_id": str(request_id)} as response}:
                if not (answer := self._waiting.get(request_id)) or answer.done():
                    return
                if response.get("subtype") == "success":
                    answer.set_result(body if isinstance(body := response.get("response"), dict) else {})
                else:
                    answer.set_exception(TreadleError(f"The program's callback failed: {response.get('error')}"))
            case _:
                self._incoming.put_nowait(line)

    def _end_input(self) -> None:
        self._has_ended = True
        self._incoming.put_nowait(None)
        for answer in self._waiting.values():
            error = self._unanswerable()
            if not answer.done():
                answer.set_exception(error)

    def _read(self) -> None:
        with suppress(OSError), open(self._input, "rb") as lines:
            while line := lines.readline(LONGEST_IN):
                if len(line) == LONGEST_IN:
                    self._in_loop(self._take, TreadleError(f"A line of input is over {LONGEST_IN // 10**6} MB."))
                    while line and not line.endswith(b"\n"):
                        line = lines.readline(1 << 20)
                elif line.strip():
                    self._in_loop(self._take, decoded(line))
        self._in_loop(self._end_input)

    def _write(self) -> None:
        try:
            while (line := self._outgoing.get()) is not None:
                rest = memoryview(line + b"\n")
                while rest:
                    rest = rest[os.write(self._output, rest) :]
        except OSError:
            self._in_loop(self.hang_up)
        self._in_loop(self._drained.set)

    def _in_loop(self, function: Callable[..., None], *arguments: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(function, *arguments)
