"""Agrees with a server on a version of the protocol, and learns what it can do."""

import asyncio
from typing import Any

from msgspec import Struct

from treadle.core.errors import ToolError
from treadle.core.messages import Json
from treadle.core.version import __version__
from treadle.features.mcp.client.channel import META, STATELESS, Channel
from treadle.features.mcp.client.messages import UNSUPPORTED_VERSION, Call, RpcError, read_as
from treadle.features.mcp.server import LostError

LOG_LEVEL = "info"

_WITH_A_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_SECONDS_TO_PROBE = 10
_CLIENT = {"name": "treadle", "version": __version__}


class Feature(Struct, frozen=True, rename="camel"):
    list_changed: bool | None = None
    subscribe: bool | None = None


class Capabilities(Struct, frozen=True):
    tools: Feature | None = None
    prompts: Feature | None = None
    resources: Feature | None = None
    logging: Any = None


class Hello(Struct, rename={"server_info": "serverInfo", "meta": "_meta"}):
    capabilities: Capabilities = Capabilities()
    instructions: str | None = None
    server_info: Any = None
    meta: Json | None = None

    @property
    def about(self) -> Json:
        about = self.server_info or (self.meta or {}).get(f"{META}serverInfo")
        return {key: str(about.get(key, "")) for key in ("name", "version")} if isinstance(about, dict) else {}


async def negotiate(channel: Channel, *, handshake: bool) -> Hello:
    """With `handshake`, the older way is tried first."""
    if not handshake and (hello := await _probe(channel)):
        return hello
    try:
        return await _shake_hands(channel)
    except RpcError as error:  # a server that is slow to start may have taken the probe after all
        if error.code == UNSUPPORTED_VERSION and (hello := await _probe(channel)):
            return hello
        raise


async def _probe(channel: Channel, *, may_repeat: bool = True) -> Hello | None:
    """An older server may refuse this in any way, or say nothing."""
    channel.version = STATELESS
    channel.envelope = {
        f"{META}protocolVersion": STATELESS,
        f"{META}clientInfo": _CLIENT,
        f"{META}clientCapabilities": _capabilities(channel),
    }
    try:
        async with asyncio.timeout(_SECONDS_TO_PROBE):
            found = await channel.request("server/discover", {})
        if STATELESS in read_as(list[str], found.get("supportedVersions")):
            channel.envelope[f"{META}logLevel"] = LOG_LEVEL
            return read_as(Hello, found)
    except RpcError as error:
        if may_repeat and error.code == UNSUPPORTED_VERSION and _names_ours(error.data):
            return await _probe(channel, may_repeat=False)
    except (LostError, TimeoutError):
        pass
    return None


def _names_ours(refusal: Any) -> bool:
    """The protocol has a client try again with a version that the server names."""
    return isinstance(refusal, dict) and isinstance(named := refusal.get("supported"), list) and STATELESS in named


async def _shake_hands(channel: Channel) -> Hello:
    channel.version, channel.envelope = "", {}
    wish = {"protocolVersion": _WITH_A_HANDSHAKE[0], "capabilities": _capabilities(channel), "clientInfo": _CLIENT}
    answer = await channel.request("initialize", wish)
    if (version := answer.get("protocolVersion", _WITH_A_HANDSHAKE[0])) not in _WITH_A_HANDSHAKE:
        raise ToolError(f"It speaks version {version} of the protocol, which Treadle does not know.")
    channel.version, hello = version, read_as(Hello, answer)
    await channel.send(Call("notifications/initialized", {}))
    return hello


def _capabilities(channel: Channel) -> Json:
    if not channel.is_two_way:
        return {}
    asking: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}} if channel.server.services.can_ask else {}
    return {"roots": {"listChanged": True}, **asking}
