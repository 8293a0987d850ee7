"""Counts the served runs that lie one inside the other, since Treadle may find itself among its MCP servers."""

import os
from collections.abc import Sequence
from urllib.parse import urlsplit

from msgspec.structs import replace

from treadle.app.settings import Loaded
from treadle.app.settings.credentials import given_variables
from treadle.app.settings.mcp_sources import Entry
from treadle.core.addresses import scope_of
from treadle.core.errors import TreadleError
from treadle.features.mcp import config

DEEPEST = 2
DEPTH_VARIABLE, DEPTH_HEADER = "TREADLE_MCP_DEPTH", "Treadle-Mcp-Depth"


def depth_of(header: str = "") -> int:
    marks = (header.strip(), os.environ.get(DEPTH_VARIABLE, "").strip())
    return max(int(mark[:4]) if mark.isdecimal() else 0 for mark in marks)


def at_depth(loaded: Loaded, depth: int, own_hosts: Sequence[str]) -> Loaded:
    """Whatever the session starts is told. Of remote servers, only those that could be this one are."""
    env = given_variables(loaded)

    def marked(entry: Entry) -> Entry:
        try:
            server = config.parse(entry.values, env)
            host = urlsplit(server.url).hostname
            own_names = {urlsplit(one if "//" in one else f"//{one}").hostname for one in own_hosts}
        except (TreadleError, ValueError):  # the session reports it
            return entry
        if not host or (scope_of(host) == "public" and host not in own_names):
            return entry
        headers = {**(entry.values.get("headers") or {}), DEPTH_HEADER: str(depth)}
        return entry._replace(values=entry.values | {"headers": headers})

    settings = replace(loaded.settings, env={**loaded.settings.env, DEPTH_VARIABLE: str(depth)})
    return replace(loaded, settings=settings, servers={name: marked(one) for name, one in loaded.servers.items()})
