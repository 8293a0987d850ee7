"""Where MCP servers are configured. An entry is taken whole from the highest place that names its server."""

import errno
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from treadle.core.encoding import as_typed
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.spelling import slips_in, unknown_key
from treadle.core.text import suggestion
from treadle.store.jsonfile import parse_object, place_in, read_object

if TYPE_CHECKING:
    from treadle.app.settings.layers import Layer, SettingsSource

PROJECT_FILE = ".mcp.json"
_LARGEST_CLAUDE_FILE = 500_000_000  # Claude Code has kept its history there, with pasted pictures


class Entry(NamedTuple):
    source: str
    values: Any


def configured_servers(
    root: Path, layers: "Sequence[Layer]", warnings: list[str], *, trusted: bool, personal: bool
) -> dict[str, Entry]:
    """As in Claude Code: the user's for this project, then the project's, then the user's for everywhere."""
    claudes_file = Path.home() / ".claude.json"
    everywhere, here = _claude_codes(claudes_file, root, warnings) if personal else ({}, {})
    shared = read_object(root / PROJECT_FILE) if trusted else {}
    warnings += _misnamed(shared, str(root / PROJECT_FILE))
    from_layers = [(layer.source, layer.values) for layer in layers]
    first_local = next((place for place, layer in enumerate(layers) if layer.base == root), len(layers))
    places = [
        (str(claudes_file), everywhere),
        *from_layers[:first_local],
        (str(root / PROJECT_FILE), shared),
        (str(claudes_file), here),
        *from_layers[first_local:],
    ]
    servers = {name: entry for source, values in places for name, entry in _entries(source, values)}
    off = [*_names(here, "disabledMcpServers")]
    for name in (name for _, values in places for name in _names(values, "disabledMcpjsonServers")):
        off += [name] if name in servers and servers[name].source.endswith(PROJECT_FILE) else []
    return {name: entry for name, entry in servers.items() if name not in off}


def given_servers(configs: "Sequence[SettingsSource]") -> dict[str, Entry]:
    """Each is a file, JSON text or a mapping, in the form of .mcp.json."""
    servers: dict[str, Entry] = {}
    for config in configs:
        source = "--mcp-config"
        if isinstance(config, str) and config.lstrip().startswith("{"):
            values = parse_object(config, source)
        elif isinstance(config, str | Path):
            source = os.path.abspath(os.path.expanduser(config))
            if not os.path.exists(source):
                raise TreadleError(f"--mcp-config takes JSON or a file, and there is no file {source}.")
            values = read_object(Path(source))
        else:
            values = dict(config)
        if "mcpServers" not in values:
            advice = next(_misnamed(values, source), 'Write {"mcpServers": {"NAME": {"command": ...}}}.')
            raise TreadleError(f"{source} has no servers. {advice}")
        servers.update(_entries(source, values))
    return servers


def slips_in_servers(servers: Mapping[str, Entry]) -> Iterator[str]:
    for name, (source, values) in servers.items():
        from treadle.features.mcp.config import Config

        yield from slips_in(values, Config, partial(place_in, source), ("mcpServers", name))


def _misnamed(values: Json, source: str) -> Iterator[str]:
    """Such as VS Code's `servers`."""
    for key in values if "mcpServers" not in values else ():
        if hint := suggestion(key, ["mcpServers"]):
            yield unknown_key(place_in(source, (key,)), key) + hint


def _entries(source: str, values: Json) -> Iterator[tuple[str, Entry]]:
    if not isinstance(servers := values.get("mcpServers") or {}, dict):
        where = place_in(source, ("mcpServers",))
        raise TreadleError(f"In {where}, `mcpServers` is wrong: it must be an object, with a server under each name.")
    return ((name, Entry(source, entry)) for name, entry in servers.items())


def _names(values: Json, key: str) -> list[str]:
    names = values.get(key)
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _claude_codes(path: Path, root: Path, warnings: list[str]) -> tuple[Json, Json]:
    """Its servers for everywhere, and its section for this project. The rest, often megabytes, is skipped."""

    def section(raw: str | bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
        return msgspec.json.decode(raw, type=dict[str, msgspec.Raw])

    try:
        if path.stat().st_size > _LARGEST_CLAUDE_FILE:
            raise OSError(errno.EFBIG, f"It is over the limit of {_LARGEST_CLAUDE_FILE // 10**6} MB")
        if path.is_fifo() or path.is_char_device():
            return {}, {}
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return {}, {}
    except OSError as error:
        warnings.append(f"Cannot read {path}: {error.strerror}. Its MCP servers are left out.")
        return {}, {}
    try:
        whole = section(as_typed(data))
        projects = section(whole.get("projects", b"{}"))
        top = next((folder for folder in (root, *root.parents) if os.path.lexists(folder / ".git")), root)
        here = msgspec.json.decode(projects.get(str(root)) or projects.get(str(top)) or b"{}", type=Json)
        msgspec.convert(here.get("mcpServers"), Json | None)
        return {"mcpServers": msgspec.json.decode(whole.get("mcpServers", b"{}"), type=Json | None)}, here
    except (ValueError, RecursionError) as error:  # the file is Claude Code's, so it stops no run
        warnings.append(f"Cannot read {path}: {str(error).rstrip('.')}. Its MCP servers are left out.")
        return {}, {}
