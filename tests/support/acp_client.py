"""An editor on the ACP SDK's client. It keeps what it is sent as plain JSON, and has buffers."""

import asyncio
import inspect
import socket
from contextlib import asynccontextmanager
from pathlib import Path

import acp
from acp import schema

from treadle.frontends.acp.stdio import talk
from treadle.testing import ScriptedModel

FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}
FORMS = {"elicitation": {"form": {}}}


def as_json(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def link(path, part=""):
    return {"type": "resource_link", "uri": Path(path).as_uri() + part, "name": Path(path).name}


def embedded(uri, text):
    return {"type": "resource", "resource": {"uri": uri, "text": text}}


class Editor:
    """`answers` are for the requests to the user in turn: an option's id, a form's content, None, or a function."""

    def __init__(self):
        self.updates, self.asked, self.answers = [], [], []
        self.buffers, self.read_paths, self.written = {}, [], []
        self.on_read = self.on_write = self.on_save = None

    async def connect(self, writer, reader, can):
        self.agent = acp.connect_to_agent(self, writer, reader, use_unstable_protocol=True)
        self.hello = await self.agent.initialize(1, schema.ClientCapabilities.model_validate(can or {}))

    async def new(self, cwd=".", servers=()):
        self.opened = await self.agent.new_session(cwd=str(Path.cwd() / cwd), mcp_servers=list(servers))
        self.id = self.opened.session_id
        return self.id

    async def send(self, *blocks, to=None):
        blocks = [{"type": "text", "text": one} if isinstance(one, str) else one for one in blocks]
        async with asyncio.timeout(60):
            return (await self.agent.prompt(session_id=to or self.id, prompt=blocks)).stop_reason

    def of(self, kind):
        return [one for one in self.updates if one["sessionUpdate"] == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(one["content"].get("text", "") for one in self.of(kind))

    @property
    def cards(self):
        """Each as it now stands."""
        cards = {}
        for one in self.updates:
            if one["sessionUpdate"] == "tool_call":
                assert one["toolCallId"] not in cards
                cards[one["toolCallId"]] = dict(one)
            elif one["sessionUpdate"] == "tool_call_update":
                cards[one["toolCallId"]] |= one
        return list(cards.values())

    async def session_update(self, session_id, update, **_):
        self.updates.append(as_json(update) | {"session": session_id})

    async def request_permission(self, tool_call, options, **_):
        answer = await self._answer(as_json(tool_call) | {"options": {one.option_id: one for one in options}})
        return {"outcome": {"outcome": "selected", "optionId": answer} if answer else {"outcome": "cancelled"}}

    async def create_elicitation(self, message, mode, **_):
        answer = await self._answer(as_json(mode) | {"message": message})
        return {"action": "cancel"} if answer is None else {"action": "accept", "content": answer}

    async def _answer(self, request):
        self.asked.append(request)
        answer = self.answers.pop(0)
        answer = answer() if callable(answer) else answer
        return await answer if inspect.isawaitable(answer) else answer

    async def read_text_file(self, path, **_):
        """Like a simple editor, it takes every file for UTF-8."""
        self.read_paths.append(path)
        if self.on_read:
            await self.on_read()
        return {"content": self.buffers.get(path) or Path(path).read_text("utf-8", "replace")}

    async def write_text_file(self, path, content, **_):
        self.written.append(content)
        if self.on_write:
            await self.on_write()
        Path(path).write_bytes((self.on_save or str)(content).encode())
        self.buffers.pop(path, None)


@asynccontextmanager
async def editor_with(steps=None, *, can=None, opens=True, **options):
    """The agent is in this process, at the other end of a socket. `options` are Agent's."""
    editor, (ours, theirs) = Editor(), socket.socketpair()
    editor.model = None if steps is None else ScriptedModel(steps)
    talking = asyncio.create_task(talk({"model": editor.model} | options, *await asyncio.open_connection(sock=theirs)))
    reader, writer = await asyncio.open_connection(sock=ours)
    try:
        await editor.connect(writer, reader, can)
        if opens:
            await editor.new()
        yield editor
    finally:
        await editor.agent.close()
        writer.close()
        await asyncio.wait_for(talking, 60)
