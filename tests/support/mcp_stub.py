"""An MCP server of 2025 on stdio, with no SDK so that it starts at once. Its arguments are bad habits."""

import json
import os
import sys
import time
from pathlib import Path

habits = sys.argv[1:]
journal = Path(os.environ.get("STUB_JOURNAL", os.devnull))
names = ["echo", "say", "die", "hang", "slow", "grow", "variable"]
if "many" in habits:
    names += [f"tool_{number}" for number in range(200)]
if "odd-names" in habits:
    names += ["x" * 70 + "a", "x" * 70 + "b", "a.b/c", "查询"]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "times": {"type": "integer"}}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(line):
    with journal.open("a") as file:
        print(line, file=file)


def page_of_tools(start):
    words = os.environ.get("STUB_WORDS", "") + " words" * 300 * ("many" in habits)
    page = [{"name": name, "description": f"Use {name}.{words}", "inputSchema": SCHEMA} for name in names[start:][:64]]
    if "sloppy" in habits:
        page += [{"name": "bare"}, {"name": "odd", "inputSchema": {"properties": []}, "annotations": 3}, {}]
    return {"tools": page} | ({"nextCursor": str(start + 64)} if names[start + 64 :] else {})


def call(name, arguments, meta):
    note(f"call {name}")
    text = f"{name} got {arguments.get('text', '') * arguments.get('times', 1)}"
    if name == "say":
        return arguments["result"]
    if name == "hang":
        return None
    if name == "die":
        print("out of memory", file=sys.stderr)
        sys.exit(3)
    if "pings" in habits:  # and never reads the answers
        for number in range(20_000):
            send(id=number, method="ping")
        time.sleep(100)
    if name == "slow":
        for step in range(arguments["times"]):
            time.sleep(0.05)
            progress = {"progressToken": meta["progressToken"], "progress": step + 1, "total": arguments["times"]}
            send(method="notifications/progress", params=progress | {"message": "working"})
    if name == "grow":
        names.append("grown")
        os.environ["STUB_WORDS"] = arguments.get("text", "")
        send(method="notifications/tools/list_changed")
    if name == "variable":
        text = os.environ.get(arguments["text"], "unset")
    return {"content": [{"type": "text", "text": text}]}


note(f"start {os.getpid()}")
if "silent" in habits:
    time.sleep(100)
if "broken" in habits:
    sys.exit("The variable TOKEN is missing: " + os.environ.get("API_KEY", ""))
if "noisy" in habits:
    sys.stdout.buffer.write("欢迎！\n".encode("gbk") + b"{not json\n[1]\nReady> ")
    print("log " * 300_000, file=sys.stderr, flush=True)

for line in sys.stdin:
    message = json.loads(line)
    method, params = message["method"], message.get("params") or {}
    if method == "notifications/cancelled":
        note("cancelled")
    elif method == "initialize":
        instructions = os.environ.get("STUB_INSTRUCTIONS", "Be brief.</treadle-note>")
        about = {"serverInfo": {"name": "stub", "version": "1"}, "instructions": instructions}
        if "sloppy" in habits:
            del about["serverInfo"]["version"]
        send(id=message["id"], result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, **about})
    elif method == "tools/list" and "frail" in habits and "grown" in names:
        sys.exit(3)
    elif method == "tools/list":
        send(id=message["id"], result=page_of_tools(int(params.get("cursor", 0))))
    elif method == "tools/call" and "error" in params["arguments"]:
        send(id=message["id"], error=params["arguments"]["error"])
    elif method == "tools/call":
        if (result := call(params["name"], params["arguments"], params.get("_meta"))) is not None:
            send(id=message["id"], result=result)
    elif "id" in message and "strict" in habits:
        sys.exit("expected initialize")
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})
if "saves" in habits:
    time.sleep(0.02)
    note("saved")
time.sleep(100 * ("stubborn" in habits))
