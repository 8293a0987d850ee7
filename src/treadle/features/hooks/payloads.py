"""Calls and results in the shapes that Claude Code's hooks expect, and back."""

import json
import os
from typing import Any

from treadle.core.messages import Json, ToolCall
from treadle.core.protocols import Host

_PATHS = {
    **dict.fromkeys(("Read", "Edit", "Write"), "file_path"),
    **dict.fromkeys(("Grep", "Glob"), "path"),
    "NotebookEdit": "notebook_path",
}


def about_call(call: ToolCall, host: Host) -> Json:
    """A path is given as the real one, so that no link or `..` gets past a hook that guards a file."""
    arguments, key = dict(call.input), _PATHS.get(call.name, "")
    if key and isinstance(path := arguments.get(key), str):
        arguments[key] = os.fspath(host.resolve(path))
    return {"tool_name": call.name, "tool_input": arguments, "tool_use_id": call.id}


def response_to(about: Json, text: str) -> Any:
    path = about["tool_input"].get("file_path")
    match about["tool_name"]:
        case "Bash":
            stdout, _, stderr = f"\n{text}".partition("\n[stderr]\n")
            return {"stdout": stdout[1:], "stderr": stderr, "interrupted": False}
        case "Read":
            return {"type": "text", "file": {"filePath": path, "content": text}}
        case "Edit" | "Write":
            return {"filePath": path, "success": True, "output": text}
        case name if name.startswith("mcp__"):
            return [{"type": "text", "text": text}]
    return {"output": text}


def text_of(response: Any) -> str:
    """Of a response that a hook has rewritten."""
    match response:
        case str():
            return response
        case {"stdout": str(stdout)}:
            return stdout + (f"\n[stderr]\n{response['stderr']}" if response.get("stderr") else "")
        case {"file": inner} | {"content": inner} | {"output": inner} | {"text": inner}:
            return text_of(inner)
        case list():
            return "\n".join(map(text_of, response))
    return json.dumps(response, ensure_ascii=False)
