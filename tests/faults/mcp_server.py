"""An MCP server with one tool, whose every call rings the bell. It has no SDK, so that it starts at once."""

import json
import os
import sys

TOOL = {"name": "count", "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}}}


def ring(*words):
    with open(f"{sys.argv[1]}/bell", "w") as bell:
        print(*words, file=bell)


def answer(method, params):
    if method == "initialize":
        about = {"name": "tally", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        ring("mcp", call_id := params["arguments"]["id"])
        with open(f"{sys.argv[1]}/{call_id}", "rb", buffering=0) as pipe:
            pipe.read(1)
        return {"result": {"content": [{"type": "text", "text": "Counted."}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


ring("server", os.getpid())
for message in map(json.loads, sys.stdin):
    if "id" in message:
        reply = answer(message["method"], message.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
