"""The transports to a server on this machine."""

from treadle.core.errors import ToolError
from treadle.features.mcp.client.channel import Channel, Listener
from treadle.features.mcp.client.messages import Answer, Call, Message, encoded
from treadle.features.mcp.process import ServerProcess
from treadle.features.mcp.server import LostError, Server


class Pipes(Channel):
    """A message a line, on a process's standard input and output."""

    def __init__(self, server: Server, listener: Listener, process: ServerProcess) -> None:
        super().__init__(server, listener)
        self._process = process

    async def open(self) -> None:
        self.spawn(self._read())

    async def send(self, message: Message) -> None:
        await self._process.send(encoded(message))

    async def _read(self) -> None:
        try:
            async for line in self._process.lines():
                self.receive(line)
        except ToolError as ending:
            raise LostError(str(ending)) from None


class Relayed(Channel):
    """To a server inside the program that drives the session."""

    is_two_way = False

    async def open(self) -> None:
        if not (relay := self.server.services.relay):
            raise ToolError('Only a program on the Agent SDK can have a server of the type "sdk".')
        self._relay = relay

    async def send(self, message: Message) -> None:
        reply = await self._relay(self.server.name, {"params": {}} | message.as_json)
        if isinstance(message, Call) and message.id is not None:
            self.take(Answer(message.id, reply.get("result"), reply.get("error")))
