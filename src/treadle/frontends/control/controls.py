"""Answers the program's control requests."""

import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from treadle.core.display import Shares
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError, describe
from treadle.core.messages import Json
from treadle.core.text import some, suggestion
from treadle.frontends.control.channel import Channel
from treadle.frontends.control.conversation import Conversation
from treadle.frontends.control.launch import parsed
from treadle.frontends.control.messages import VERSIONS

if TYPE_CHECKING:
    from treadle.features.mcp.server import Server

_SECONDS_FOR_SERVERS = 5


class _Arguments(Struct, rename={"server_name": "serverName"}):
    """The arguments of all kinds of request, each of which uses a few."""

    subtype: str
    mode: Literal[Mode, "manual"] | None = None
    model: str | None = None
    user_message_id: str = ""
    dry_run: bool = False
    server_name: str = ""
    enabled: bool = True
    task_id: str = ""


class Controls:
    def __init__(self, conversation: Conversation, channel: Channel) -> None:
        self._conversation, self._channel = conversation, channel
        self._handlers: dict[str, Callable[[_Arguments], Awaitable[Json]]] = {
            "interrupt": self._interrupt,
            "end_session": self._end_session,
            "set_permission_mode": self._set_permission_mode,
            "set_model": self._set_model,
            "get_context_usage": self._get_context_usage,
            "rewind_files": self._rewind_files,
            "stop_task": self._stop_task,
            "mcp_status": self._mcp_status,
            "mcp_reconnect": self._mcp_reconnect,
            "mcp_toggle": self._mcp_toggle,
        }

    async def answer(self, line: Json, *, is_first: bool) -> None:
        try:
            arguments = parsed(line.get("request"), _Arguments, "request")
            if arguments.subtype == "initialize":
                response = self._about_session(is_first=is_first)
            elif handler := self._handlers.get(arguments.subtype):
                response = await handler(arguments)
            else:
                raise TreadleError(f"Treadle does not support the control request {arguments.subtype}.")
            outcome = {"subtype": "success", "response": response}
        except Exception as error:
            outcome = {"subtype": "error", "error": describe(error)}
        self._channel.send({"type": "control_response", "response": outcome | {"request_id": line.get("request_id")}})

    def _about_session(self, *, is_first: bool) -> Json:
        if not is_first:
            raise TreadleError("`initialize` must be the first line of input.")
        conversation = self._conversation
        overview = self._conversation.session.overview
        experts = conversation.backstage.experts.values()
        return {
            "commands": conversation.commands,
            "agents": [{"name": one.name, "description": one.description} for one in experts],
            "models": [{"value": overview.model, "displayName": overview.model, "description": ""}],
            "output_style": "default",
            "available_output_styles": ["default"],
            "account": {},
            "pid": os.getpid(),
            "current_permission_mode": overview.mode,
            "hook_on_failure_supported": True,
            **VERSIONS,
        }

    async def _interrupt(self, _: _Arguments) -> Json:
        return {"still_queued": self._conversation.interrupt()}

    async def _end_session(self, _: _Arguments) -> Json:
        self._channel.hang_up()
        return {}

    async def _set_permission_mode(self, arguments: _Arguments) -> Json:
        if not arguments.mode:
            raise TreadleError("set_permission_mode needs a `mode`.")
        self._conversation.set_mode("default" if arguments.mode == "manual" else arguments.mode)
        return {"mode": self._conversation.session.overview.mode}

    async def _set_model(self, arguments: _Arguments) -> Json:
        name = "" if arguments.model == "default" else arguments.model
        await self._conversation.set_model(name or self._conversation.usual_model)
        return {}

    async def _get_context_usage(self, _: _Arguments) -> Json:
        session = self._conversation.session
        shares = await session.command("context")
        assert isinstance(shares, Shares)
        used = sum(share.amount for share in shares.shares)
        return {
            "categories": [{"name": one.label, "tokens": one.amount, "color": "inactive"} for one in shares.shares],
            "totalTokens": used,
            "maxTokens": shares.whole,
            "rawMaxTokens": shares.whole,
            "percentage": round(100 * used / shares.whole, 1),
            "model": session.overview.model,
            "isAutoCompactEnabled": self._conversation.compacts,
            **{name: [] for name in ("memoryFiles", "mcpTools", "agents", "gridRows")},
        }

    async def _rewind_files(self, arguments: _Arguments) -> Json:
        number = self._conversation.prompt_number(arguments.user_message_id)
        if arguments.dry_run and self._conversation.is_busy:  # a real one ends the turn first
            raise TreadleError("A dry run has to wait for the end of the turn.")
        rewound = await self._conversation.session.rewind(number, conversation=False, dry_run=arguments.dry_run)
        if left := [*rewound.conflicts, *rewound.lost, *rewound.failed]:
            raise TreadleError(f"These were changed by somebody else, or cannot be put back: {some(left)}.")
        return {"canRewind": True, "filesChanged": rewound.paths}

    async def _stop_task(self, arguments: _Arguments) -> Json:
        self._conversation.backstage.stop_subagent(arguments.task_id)
        return {}

    async def _mcp_status(self, _: _Arguments) -> Json:
        if servers := self._conversation.backstage.servers.values():
            from treadle.features.mcp.managing import settle

            await settle(servers, _SECONDS_FOR_SERVERS)
        return {"mcpServers": list(map(self._conversation.backstage.status_of, servers))}

    async def _mcp_reconnect(self, arguments: _Arguments) -> Json:
        server = self._server(arguments)
        await server.restart()
        return self._require_connected(server)

    async def _mcp_toggle(self, arguments: _Arguments) -> Json:
        server = self._server(arguments)
        if not arguments.enabled:
            await server.disable()
            return {}
        await server.enable()
        return self._require_connected(server)

    def _server(self, arguments: _Arguments) -> "Server":
        servers, name = self._conversation.backstage.servers, arguments.server_name
        if name not in servers:
            raise TreadleError(f"There is no MCP server {name}.{suggestion(name, servers)}")
        return servers[name]

    def _require_connected(self, server: "Server") -> Json:
        if error := self._conversation.backstage.status_of(server).get("error"):
            raise TreadleError(error)
        return {}
