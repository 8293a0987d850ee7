"""What every transport has in common: each request finds its answer, or learns why none will come."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any, NoReturn, Protocol

from msgspec.structs import replace

from treadle.core.encoding import decode
from treadle.core.errors import ToolError, TreadleError, describe
from treadle.core.messages import Json
from treadle.features.mcp.client.messages import INTERNAL_ERROR, Answer, Call, Message, RpcError, messages_in
from treadle.features.mcp.server import LostError, Server

STATELESS = "2026-07-28"  # the first version of the protocol that has no handshake
META = "io.modelcontextprotocol/"
CLOSED = "The connection closed."

_SECONDS_TO_LINGER = 1  # for a response to end after its answer, so that its connection can be used again
_MOST_WAITING = 1_000  # of the server's requests, whose answers are not yet sent
_NEVER_CANCELLED = ("initialize", "server/discover")

_numbers = count(1)  # an in-process server outlives a connection, and refuses a number that is in use


class Listener(Protocol):
    """Takes what a server says unasked."""

    def hear(self, notification: Call) -> None: ...

    async def answer(self, request: Call) -> Json: ...


class Channel(ABC):
    is_two_way = True
    """Whether the server can send anything but answers."""

    def __init__(self, server: Server, listener: Listener) -> None:
        self.server, self.listener = server, listener
        self.version = ""  # of the protocol
        self.envelope: Json = {}  # the `_meta` of every request
        self._outcomes: dict[str, asyncio.Future[Json | TreadleError]] = {}
        self._watchers: dict[str, Callable[[Json], None]] = {}
        self._answering: dict[str, asyncio.Task[None]] = {}
        self._waiting = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._loss: TreadleError | None = None
        self._is_lost = asyncio.Event()

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def send(self, message: Message) -> None:
        """For a request, this may go on until the answer has been received. If it raises, the request fails."""

    async def aclose(self) -> None:
        self.lose(LostError(CLOSED))
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def request(self, method: str, params: Json, watch: Callable[[Json], None] | None = None) -> Json:
        """`watch` gets the request's progress, or word that a subscription has begun."""
        if self._loss:
            raise self._loss
        key = str(number := next(_numbers))
        meta = self.envelope | ({"progressToken": number} if watch and self.is_two_way else {})
        outcome = self._outcomes[key] = asyncio.Future[Json | TreadleError]()
        if watch:
            self._watchers[key] = watch
        sending = self.spawn(self._ask(Call(method, params | ({"_meta": meta} if meta else {}), number)))
        try:
            result = await outcome
        except asyncio.CancelledError:
            sending.cancel()
            if method not in _NEVER_CANCELLED and not self._loss:
                self.spawn(self._tell(Call("notifications/cancelled", {"requestId": number})))
            raise
        finally:
            del self._outcomes[key]
            self._watchers.pop(key, None)
        if not sending.done():
            asyncio.get_running_loop().call_later(_SECONDS_TO_LINGER, sending.cancel)
        if isinstance(result, TreadleError):
            raise result
        return result

    def awaits(self, request: Call) -> bool:
        return (outcome := self._outcomes.get(str(request.id))) is not None and not outcome.done()

    def receive(self, data: bytes, request: Call | None = None) -> None:
        """An answer in the response to `request` is that request's, whatever id the server has given it."""
        if not (messages := messages_in(data)):
            self.server.write_log(decode(data[:2_000]))
        for message in messages:
            is_stray = isinstance(message, Answer) and str(message.id) not in self._outcomes
            self.take(replace(message, id=request.id) if request and is_stray else message)

    def take(self, message: Message) -> None:
        match message:
            case Answer(id=None):
                self.server.write_log(str(message.outcome()))
            case Answer():
                self._settle(message.id, message.outcome())
            case Call(id=None):
                self._hear(message)
            case Call() if self._waiting >= _MOST_WAITING:
                self.lose(LostError(f"It has over {_MOST_WAITING:,} requests waiting for an answer."))
            case Call():
                self._start_answering(message)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Work that ends with the connection. If it fails, the connection ends with it."""

        def finish(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.lose(error if isinstance(error, TreadleError) else LostError(describe(error)))

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finish)
        return task

    def lose(self, cause: TreadleError) -> None:
        self._loss = self._loss or cause
        self._is_lost.set()
        for key in self._outcomes:
            self._settle(key, self._loss)

    async def until_lost(self) -> NoReturn:
        await self._is_lost.wait()
        raise self._loss or LostError(CLOSED)

    def _settle(self, number: int | str | None, result: Json | TreadleError) -> None:
        if (outcome := self._outcomes.get(str(number))) and not outcome.done():
            outcome.set_result(result)

    async def _ask(self, request: Call) -> None:
        try:
            await self.send(request)
        except Exception as error:
            self._settle(request.id, error if isinstance(error, TreadleError) else ToolError(describe(error)))

    async def _tell(self, message: Message) -> None:
        with suppress(TreadleError):  # nobody waits for it
            await self.send(message)

    def _hear(self, notification: Call) -> None:
        match notification.method.removeprefix("notifications/"), notification.params:
            case "cancelled", {"requestId": number} if task := self._answering.get(str(number)):
                task.cancel()
            case "progress", {"progressToken": number} if watch := self._watchers.get(str(number)):
                watch(notification.params)
            case "subscriptions/acknowledged", {"_meta": dict(meta)}:
                if watch := self._watchers.get(str(meta.get(f"{META}subscriptionId"))):
                    watch(notification.params)
            case _:
                self.listener.hear(notification)

    def _start_answering(self, request: Call) -> None:
        def finish(_: object) -> None:
            self._waiting -= 1

        self._waiting += 1
        task = self._answering[str(request.id)] = self.spawn(self._answer(request))
        task.add_done_callback(finish)

    async def _answer(self, request: Call) -> None:
        try:
            answer = Answer(request.id, await self.listener.answer(request))
        except Exception as error:
            code = error.code if isinstance(error, RpcError) else INTERNAL_ERROR
            answer = Answer(request.id, error={"code": code, "message": describe(error)})
        finally:
            self._answering.pop(str(request.id), None)
        try:
            await self.send(answer)
        except TreadleError as error:  # the call that needs this answer would wait in vain
            raise LostError(str(error)) from None
