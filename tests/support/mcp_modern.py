"""An MCP server of 2026-07-28, on the official SDK."""

from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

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


server.run()
