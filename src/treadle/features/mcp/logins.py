"""Whether a server has a login. Only then is the official SDK loaded, which takes a second."""

import asyncio
import hashlib
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.features.mcp.config import OAuth

if TYPE_CHECKING:
    from treadle.features.mcp.server import Server

# Python cannot stop a thread, so the SDK is imported in steps, and an exit waits for one at most.
_STEPS = ("pydantic.main", "mcp_types", "mcp_types.methods", "httpx2", "uvicorn", "sse_starlette", "mcp")


def is_expected(server: "Server") -> bool:
    """A server may serve strangers too, and so never ask for the token that the user has got."""
    return server.config.oauth != OAuth() or mark_of(server).exists()


def mark_of(server: "Server") -> Path:
    """An empty file, which is there while the user is logged in."""
    name = hashlib.sha256(server.config.url.encode(errors="backslashreplace")).hexdigest()[:16]
    return server.services.token_folder() / f"{name}.login"


async def load_sdk(server: "Server") -> None:
    server.services.require_sdk()
    for name in (*_STEPS, "treadle.features.mcp.oauth"):
        await asyncio.to_thread(import_module, name)
