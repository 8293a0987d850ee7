"""JSON-RPC with the editor, on stdin and stdout."""

import asyncio
import json
import os
import select
from collections.abc import Callable

import msgspec

from treadle.core.framing import Frames, FramingError, framed
from treadle.core.messages import Json
from treadle.frontends.lsp.messages import Id, Message

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
NO_SUCH_METHOD = -32601
INVALID_PARAMS = -32602
NOT_INITIALIZED = -32002
CANCELLED = -32800

_CHUNK = 1 << 16


class Channel:
    def __init__(self) -> None:
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._frames = Frames()
        self._out = os.dup(1)
        os.dup2(2, 1)  # so that nothing else can write to the editor

    async def listen(self, take: Callable[[Message], None]) -> None:
        """Until the editor leaves, or `end` is called. Raises FramingError."""
        loop = asyncio.get_running_loop()
        try:
            loop.add_reader(0, self._read, take)
        except PermissionError:  # a file cannot be waited for
            while not self._ended.done():
                self._read(take)
                await asyncio.sleep(0)
        try:
            await self._ended
        finally:
            loop.remove_reader(0)

    def end(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

    def answer(self, request: Id, result: object) -> None:
        self._send({"id": request, "result": result})

    def refuse(self, request: Id | None, code: int, reason: str) -> None:
        self._send({"id": request, "error": {"code": code, "message": reason}})

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    def _read(self, take: Callable[[Message], None]) -> None:
        try:
            data = os.read(0, _CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.end()
        try:
            for body in self._frames.feed(data):
                if not self._ended.done() and (message := self._decoded(body)):
                    take(message)
        except FramingError as error:
            if not self._ended.done():
                self._ended.set_exception(error)

    def _decoded(self, body: bytes) -> Message | None:
        try:
            return msgspec.convert(_parsed(body), Message)
        except msgspec.ValidationError as error:
            self.refuse(None, INVALID_REQUEST, str(error))
        except (ValueError, RecursionError):
            self.refuse(None, PARSE_ERROR, "The message is not JSON.")
        return None

    def _send(self, message: Json) -> None:
        message["jsonrpc"] = "2.0"
        try:
            data = framed(msgspec.json.encode(message))
        except UnicodeError:
            data = framed(json.dumps(message).encode())
        while data:
            try:
                data = data[os.write(self._out, data) :]
            except BlockingIOError:
                select.select([], [self._out], [])
            except OSError:
                self.end()
                return


def _parsed(body: bytes) -> object:
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError):  # a buffer can hold stray bytes, and each counts in a column
        return json.loads(body.decode(errors="surrogateescape"))
