"""The protocol's methods. Each finds its session, and turns a failure into an error that says what to do."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, RequestError, schema
from acp.agent.connection import AgentSideConnection

from treadle.app.agent import Agent, loaded_of, with_options
from treadle.app.language import choose_language, tr
from treadle.app.settings.mcp_sources import Entry
from treadle.core import threads
from treadle.core.errors import NoModelError, TreadleError, describe, fault_of
from treadle.core.shielding import shielded
from treadle.core.text import harmless
from treadle.core.version import __version__
from treadle.frontends.acp.chat import Chat
from treadle.frontends.acp.editor import Editor, EditorBuffers
from treadle.frontends.acp.messages import Block
from treadle.store.sessions import Sessions

Server = schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer | schema.McpServerStdio

_LOGIN = "login"
_PAGE = 50
_AUTH_REQUIRED = -32000
_NOT_FOUND = -32002
_FAILED = -32603


class Bridge:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._chats: dict[str, Chat] = {}
        self._closing: dict[str, asyncio.Task[None]] = {}

    def on_connect(self, connection: AgentSideConnection) -> None:
        self._editor = Editor(connection)

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        self._editor = Editor(self._editor.connection, client_capabilities)
        sessions = schema.SessionCapabilities(
            list=schema.SessionListCapabilities(),
            resume=schema.SessionResumeCapabilities(),
            close=schema.SessionCloseCapabilities(),
            additional_directories=schema.SessionAdditionalDirectoriesCapabilities(),
        )
        login = schema.TerminalAuthMethod(id=_LOGIN, name=tr("Store a provider's key"), args=["--login"])
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="treadle", title="Treadle", version=__version__),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=sessions,
            ),
            auth_methods=[login] if self._editor.has_login_terminal else [],
        )

    async def authenticate(self, method_id: str, **_: Any) -> None:
        """Each session looks for its key afresh, so there is nothing to keep."""
        with _explained():
            if method_id != _LOGIN:
                raise TreadleError("To store a key, run `treadle acp --login` in a terminal.")

    async def new_session(self, **request: Any) -> schema.NewSessionResponse:
        request.pop("session_id", None)  # the SDK mixes in whatever `_meta` holds
        with _explained():
            chat = await self._open(None, **request)
            return schema.NewSessionResponse(session_id=chat.session.id, **chat.choices.state())

    async def load_session(self, **request: Any) -> schema.LoadSessionResponse:
        with _explained():
            chat = await self._open(**request)
            await chat.feed.replay()
            return schema.LoadSessionResponse(**chat.choices.state())

    async def resume_session(self, **request: Any) -> schema.ResumeSessionResponse:
        with _explained():
            return schema.ResumeSessionResponse(**(await self._open(**request)).choices.state())

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _explained():
            listed: schema.ListSessionsResponse = await threads.call(_page, cwd, cursor or "0")
            return listed

    async def close_session(self, session_id: str, **_: Any) -> None:
        with _explained():
            await self._close(self._chat(session_id))

    async def prompt(self, session_id: str, prompt: Sequence[Block], **_: Any) -> schema.PromptResponse:
        with _explained():
            return schema.PromptResponse(stop_reason=await self._chat(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self._chats:
            self._chats[session_id].cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        await self.set_config_option("mode", session_id, mode_id)

    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        with _explained():
            chat = self._chat(session_id)
            await chat.choices.choose(config_id, str(value), later=chat.is_working)
            await chat.feed.sent()
            return schema.SetSessionConfigOptionResponse(config_options=[*chat.choices.options()])

    async def close(self) -> None:
        """Each session is closed even if another fails."""
        closing = [*self._closing.values(), *map(self._close, list(self._chats.values()))]
        for outcome in await asyncio.gather(*closing, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    def _chat(self, session_id: str) -> Chat:
        if session_id not in self._chats:
            raise TreadleError(f"The session {session_id} is not open. Load it first.", fault="no_session")
        return self._chats[session_id]

    async def _close(self, chat: Chat) -> None:
        """It goes on to the end even if the request is cancelled."""
        del self._chats[chat.session.id]
        self._closing[chat.session.id] = task = asyncio.create_task(chat.close())
        task.add_done_callback(lambda _: self._closing.pop(chat.session.id))
        await shielded(task)

    async def _free(self, session_id: str) -> None:
        """A log can be open only once, and an editor need not wait for one request before it sends the next."""
        while session_id in self._chats or session_id in self._closing:
            if session_id in self._chats:
                await self._close(self._chats[session_id])
            else:
                await asyncio.wait([self._closing[session_id]])

    async def _open(
        self,
        session_id: str | None,
        cwd: str,
        mcp_servers: Sequence[Server] | None,
        additional_directories: Sequence[str] | None,
        **_: Any,
    ) -> Chat:
        """The settings are read afresh, so a key or trust that has been given since holds."""
        root, options = _folder(cwd), self._options
        if session_id is not None and Sessions(root).find(session_id) != session_id:
            raise TreadleError(f"There is no session {session_id}.", fault="no_session")
        folders = [*options.get("add_dirs", ()), *map(_folder, additional_directories or ())]
        agent = Agent(**{**options, "cwd": root, "add_dirs": folders})
        loaded = loaded_of(agent)
        choose_language(loaded.settings.language)
        servers = {one.name: Entry("the editor", _entry(one)) for one in mcp_servers or ()}
        is_strict = bool(servers and options.get("strict_mcp_config"))
        if not is_strict:  # where both name a server, the entry that was written for Treadle wins
            loaded = loaded.with_servers({**servers, **loaded.servers}, only=True)
        if session_id:
            await self._free(session_id)
        buffers = EditorBuffers(self._editor, Path(cwd))
        agent = with_options(agent, loaded=loaded, buffers=buffers if self._editor.reads_files else None)
        chat = Chat(self._editor, agent.session(session_id, attended=True), loaded, root, buffers)
        self._chats[chat.session.id] = chat
        if is_strict:
            chat.warnings.append("The editor's MCP servers are left out, because of --strict-mcp-config.")
        return chat


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except NoModelError as error:
        advice = "To store a key, run `treadle acp --login` in a terminal."
        raise RequestError(_AUTH_REQUIRED, harmless(tr(f"{error} {advice}"))) from None
    except Exception as error:
        if os.environ.get("TREADLE_DEBUG") and fault_of(error) == "crash":
            raise
        code = _NOT_FOUND if fault_of(error) == "no_session" else _FAILED
        raise RequestError(code, harmless(tr(describe(error)))) from None


def _folder(name: str) -> Path:
    if not os.path.isabs(name) or "\0" in name:
        raise TreadleError(f"{name!r} is not an absolute path.")
    return Path(name).resolve()


def _entry(server: Server) -> dict[str, Any]:
    """In the form of .mcp.json."""
    if isinstance(server, schema.McpServerStdio):
        return {"command": server.command, "args": server.args, "env": {one.name: one.value for one in server.env}}
    if isinstance(server, schema.AcpMcpServer):  # which is reported as a kind that cannot be used
        return {"type": server.type}
    return {"type": server.type, "url": server.url, "headers": {one.name: one.value for one in server.headers}}


def _page(cwd: str | None, cursor: str) -> schema.ListSessionsResponse:
    if not (cursor.isdecimal() and len(cursor) < 10):
        raise TreadleError(f"{cursor!r} is not a cursor from an earlier page.")
    stored, end = Sessions(_folder(cwd or "/")), int(cursor) + _PAGE
    ids, listed = stored.ids(everywhere=not cwd), []
    for one in (stored.describe(name) for name in ids[end - _PAGE : end] if not stored.owner(name)):
        updated = datetime.fromtimestamp(one.updated, UTC).isoformat(timespec="seconds")
        if folder := cwd or one.cwd:  # under the editor's own name for it, which may be a link
            listed.append(schema.SessionInfo(session_id=one.id, cwd=folder, title=one.title, updated_at=updated))
    return schema.ListSessionsResponse(sessions=listed, next_cursor=str(end) if ids[end:] else None)
