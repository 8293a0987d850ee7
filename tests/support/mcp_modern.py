"""An MCP server of 2026-07-28, on the official SDK. Given a listening socket's descriptor, it serves HTTP."""

import asyncio
import socket
import sys
from pathlib import Path
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import Field

server = MCPServer("modern")
notes = ["first"]


@server.resource("notes://latest")
def latest() -> str:
    return notes[-1]


@server.tool()
async def write(text: str, context: Context) -> str:
    notes.append(text)
    await context.notify_resource_updated("notes://latest")
    server.add_tool(lambda: "erased", name="erase")
    await context.notify_tools_changed()
    return f"written over {context.protocol_version}"


@server.tool()
def greet(context: Context) -> str | InputRequiredResult:
    if context.input_responses:
        return f"Hello, {context.input_responses['who'].content['name']}!"
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    form = ElicitRequestFormParams(message="Who are you?", requested_schema=schema)
    return InputRequiredResult(input_requests={"who": ElicitRequest(params=form)})


@server.tool(name="天气")
def weather(city: Annotated[str, Field(json_schema_extra={"x-mcp-header": "City"})]) -> str:
    return f"sunny in {city}"


@server.tool()
async def wait() -> None:
    Path("waiting").touch()
    try:
        await asyncio.sleep(100)
    finally:
        Path("waiting").unlink()


if sys.argv[1:]:
    http = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error"))
    http.run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
