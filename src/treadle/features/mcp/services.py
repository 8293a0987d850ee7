"""What the app gives the client."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from treadle.core.messages import Json
from treadle.core.protocols import Host
from treadle.features.mcp.offers import Memory

if TYPE_CHECKING:
    import httpx2

Relay = Callable[[str, Json], Awaitable[Json]]
"""Takes a server's name and a message to the program that the server lives in, and brings back the answer."""


class AppServices(Struct, frozen=True, kw_only=True):
    host: Host
    folders: Sequence[str]  # which servers are told are the roots
    can_ask: bool
    hide: Callable[[Iterable[str]], None]  # takes secrets
    translate: Callable[[str], str]  # for our own words among a server's, which a screen cannot tell apart
    http_client: "Callable[..., httpx2.AsyncClient]"
    require_sdk: Callable[[], None]  # raises TreadleError, with the command that installs it
    token_folder: Callable[[], Path]
    memory_of: Callable[[str], Memory]  # takes a server's name
    relay: Relay | None = None
