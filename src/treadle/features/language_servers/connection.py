"""JSON-RPC with a language server, which may say anything, too much, or nothing."""

import asyncio
import itertools
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from treadle.core.errors import ToolError, TreadleError
from treadle.core.framing import Frames, FramingError, framed
from treadle.core.messages import Json
from treadle.core.protocols import Service
from treadle.core.text import one_line, well_formed

MOST_BYTES = 50_000_000  # between one edit and the next

_KEPT_OF_STDERR = 4_000
_NO_SUCH_METHOD = -32601


class ServerError(TreadleError):
    """The server is of no more use."""


class RefusalError(ServerError):
    """The server has answered one request with an error."""

    def __init__(self, code: object, message: object) -> None:
        super().__init__(f"It answered: {one_line(str(message), 300)}")
        self.code = code


class Connection:
    def __init__(self, handle: Callable[[str, Any], Any]) -> None:
        """`handle` gets the server's notifications and requests. It raises LookupError for a method that it lacks."""
        self.failure: ServerError | None = None
        self.outputs = {1: self._on_stdout, 2: self._on_stderr}
        self._handle = handle
        self._frames = Frames()
        self._ids = itertools.count(1)
        self._answers: dict[int, Json] = {}
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._news = asyncio.Event()
        self._stderr = b""
        self._bytes_left = MOST_BYTES
        self._service: Service | None = None
        self._tasks: list[asyncio.Task[None]] = []

    def attach(self, service: Service) -> None:
        """To the process that was given the `outputs`."""
        self._service = service
        self._tasks = [asyncio.create_task(self._send_all(service)), asyncio.create_task(self._watch(service))]

    def notify(self, method: str, params: Json) -> None:
        self._bytes_left = MOST_BYTES
        self._send({"method": method, "params": params})

    async def request(self, method: str, params: Json) -> Any:
        number = next(self._ids)
        self._answers[number] = {}
        self._send({"id": number, "method": method, "params": params})
        await self.until(lambda: bool(self._answers[number]))
        answer = self._answers.pop(number)
        if isinstance(error := answer.get("error"), dict):
            raise RefusalError(error.get("code"), error.get("message"))
        return answer.get("result")

    async def until(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        """Wait for a message that makes it true. False if the time runs out first."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (self.failure or condition()):
                    self._news.clear()
                    await self._news.wait()
        if self.failure:
            raise self.failure
        return condition()

    def close(self, failure: ServerError | None = None) -> None:
        if self.failure:
            return
        self.failure = failure or ServerError("It was stopped.")
        self._news.set()
        for task in self._tasks:
            task.cancel()
        if self._service:
            self._service.stop()

    def _send(self, message: Json) -> None:
        body = well_formed(json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False)).encode()
        self._outbox.put_nowait(framed(body))

    async def _send_all(self, service: Service) -> None:
        with suppress(BrokenPipeError):  # _watch will say why
            while True:
                await service.write(await self._outbox.get())

    async def _watch(self, service: Service) -> None:
        try:
            ending = f"It exited with code {await service.wait()}."
        except ToolError as error:
            ending = str(error)
        lines = [line for line in self._stderr.decode(errors="replace").splitlines() if line.strip()]
        telling = [line for line in lines if re.match(r"(?i)\s*(\w*error|panic|fatal)\b", line)] or lines
        self.close(ServerError(f"{ending} {one_line(telling[-1], 300)}" if telling else ending))

    def _on_stdout(self, data: bytes) -> None:
        if not self._has_room_for(data):
            return
        try:
            for body in self._frames.feed(data):
                with suppress(ValueError, TypeError, AttributeError, LookupError, RecursionError):  # it is malformed
                    self._take(json.loads(body.decode(errors="replace")))
        except FramingError:
            self.close(ServerError("What it prints is not the Language Server Protocol."))
        except ServerError as error:
            self.close(error)
        self._news.set()

    def _on_stderr(self, data: bytes) -> None:
        if self._has_room_for(data):
            self._stderr = (self._stderr + data)[-_KEPT_OF_STDERR:]

    def _has_room_for(self, data: bytes) -> bool:
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            self.close(ServerError(f"It sent over {MOST_BYTES // 10**6} MB for one edit."))
        return not self.failure

    def _take(self, message: Json) -> None:
        if "method" not in message:
            if message["id"] in self._answers:
                self._answers[message["id"]] = message
        elif "id" not in message:
            self._handle(message["method"], message.get("params"))
        else:
            try:
                self._send({"id": message["id"], "result": self._handle(message["method"], message.get("params"))})
            except (LookupError, TypeError):
                self._send({"id": message["id"], "error": {"code": _NO_SUCH_METHOD, "message": "Not supported"}})
