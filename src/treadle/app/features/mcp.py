"""Gives the MCP client its servers, its way to the network, and a place to keep things."""

import hashlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from treadle.app.language import tr
from treadle.app.settings import Loaded
from treadle.app.settings.credentials import given_variables, redactor_for
from treadle.app.setup import Setup
from treadle.core.errors import TreadleError
from treadle.core.extras import require_extra
from treadle.core.messages import Json
from treadle.core.protocols import Host
from treadle.core.secrets import Redactor
from treadle.features.mcp.extension import Mcp
from treadle.features.mcp.naming import prefixes
from treadle.features.mcp.offers import Memory, Record
from treadle.features.mcp.server import Server
from treadle.features.mcp.services import AppServices
from treadle.host.machine import Machine
from treadle.policy.decide import hides_tool
from treadle.store.home import make_private_folder, project_folder, treadle_home
from treadle.store.jsonfile import read_object, update_object

if TYPE_CHECKING:
    import httpx2

FORMAT_VERSION = 1


def mcp_feature(setup: Setup, *, can_ask: bool) -> Mcp:
    """A server that a rule denies is never started."""
    servers = _servers_of(setup.loaded, setup.host, setup.redactor, setup.policy.places.folders, can_ask=can_ask)

    def is_denied(server: Server) -> bool:
        return any(hides_tool(setup.policy_now(), prefix) for prefix in server.prefixes)

    servers = {name: server for name, server in servers.items() if not is_denied(server)}
    feature = Mcp(servers, _StillAllowed(servers, is_denied) if setup.authority else servers)
    if setup.attended:  # so that prompts and resources are there while the user types
        feature.start_soon()
    return feature


class _StillAllowed(Mapping[str, Server]):
    """Without those that the user's roles have come to deny."""

    def __init__(self, servers: Mapping[str, Server], is_denied: Callable[[Server], bool]) -> None:
        self._servers, self._is_denied = servers, is_denied

    def __getitem__(self, name: str) -> Server:
        if self._is_denied(server := self._servers[name]):
            raise KeyError(name)
        return server

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, server in self._servers.items() if not self._is_denied(server)])

    def __len__(self) -> int:
        return sum(1 for _ in self)


@asynccontextmanager
async def standalone(root: Path, loaded: Loaded) -> AsyncIterator[tuple[dict[str, Server], Callable[[str], str]]]:
    """The servers with no session around them, and a function that takes their secrets out of a text."""
    env = {name: value for name, value in given_variables(loaded).items() if name not in loaded.settings.key_variables}
    host, redactor = Machine(root, env), redactor_for(loaded)
    async with AsyncExitStack() as closing:
        closing.push_async_callback(host.close)
        servers = _servers_of(loaded, host, redactor, [str(root)], can_ask=False)
        for server in servers.values():
            closing.push_async_callback(server.stop)
        yield servers, redactor.redact


def _servers_of(
    loaded: Loaded, host: Host, redactor: Redactor, folders: Sequence[str], *, can_ask: bool
) -> dict[str, Server]:
    def http_client(**options: Any) -> "httpx2.AsyncClient":
        from treadle.host.http_clients import httpx_client

        return httpx_client(host.env, **options)

    def memory_of(name: str) -> Memory:
        entry = loaded.servers[name].values
        return Forgetful() if isinstance(entry, dict) and entry.get("type") == "sdk" else RecordFile(host.root, name)

    services = AppServices(
        host=host,
        folders=folders,
        can_ask=can_ask,
        hide=redactor.learn,
        translate=tr,
        http_client=http_client,
        require_sdk=lambda: require_extra("mcp", "A login", "mcp"),
        token_folder=lambda: make_private_folder(treadle_home() / "mcp-logins"),
        memory_of=memory_of,
        relay=loaded.extras.program,
    )
    entries = {name: entry for name, entry in loaded.servers.items() if not _is_disabled(entry.values)}
    prefix_of = prefixes(entries)
    return {name: Server(name, prefix_of[name], *entry, services) for name, entry in entries.items()}


class Forgetful:
    """For a server that is a part of the user's own program, whose changes need no approval."""

    def read(self) -> Record:
        return Record()

    def update(self, change: Callable[[Record], Record]) -> Record:
        return change(Record())


class RecordFile:
    """Implements `features.mcp.offers.Memory`."""

    def __init__(self, root: Path, server: str) -> None:
        name = hashlib.sha256(server.encode(errors="backslashreplace")).hexdigest()[:16]
        self.path = project_folder(root) / "mcp" / f"{name}.json"

    def read(self) -> Record:
        with suppress(TreadleError, OSError, ValueError):
            return self._record(msgspec.json.decode(self.path.read_bytes(), type=Json))
        return Record()

    def update(self, change: Callable[[Record], Record]) -> Record:
        changed: list[Record] = []

        def change_file(stored: Json) -> Json:
            changed.append(change(self._record(stored)))
            return {"version": FORMAT_VERSION, **msgspec.to_builtins(changed[0])}

        try:
            read_object(self.path)
        except TreadleError:
            self.path.unlink()
        update_object(self.path, change_file)
        return changed[0]

    def _record(self, stored: Json) -> Record:
        if stored.get("version", FORMAT_VERSION) != FORMAT_VERSION:
            raise TreadleError(f"{self.path} needs a newer Treadle.")
        with suppress(msgspec.ValidationError):
            return msgspec.convert(stored, Record)
        return Record()


def _is_disabled(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.get("disabled") is True
