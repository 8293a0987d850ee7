"""Adds and removes MCP servers. Claude Code's own files are only ever read."""

import os
from pathlib import Path

from treadle.app import settings
from treadle.app.features.mcp import RecordFile
from treadle.app.settings.mcp_sources import PROJECT_FILE
from treadle.app.settings.stored_rules import settings_file
from treadle.core.errors import TreadleError
from treadle.core.events import Always
from treadle.core.messages import Json
from treadle.core.text import suggestion
from treadle.features.mcp.config import parse
from treadle.store.jsonfile import read_object, update_object


def add_server(root: Path, scope: str, name: str, entry: Json) -> Path:
    path = _files(root)[scope]
    if not name.strip():
        raise TreadleError("The server needs a name.")
    if "mcpServers" in entry:
        raise TreadleError('Give only the entry under the server\'s name, like {"command": ...}, without `mcpServers`.')
    if "${" not in str(entry.get("url")):  # the variable may be set only later
        parse(entry, os.environ)

    def change(stored: Json) -> Json:
        if name in (servers := _servers(stored, path)):
            raise TreadleError(f"{path} already has a server {name}. Remove that first.")
        return stored | {"mcpServers": servers | {name: entry}}

    is_new = not path.exists()
    update_object(path, change)
    if is_new and scope == "project":
        path.chmod(0o644)
    return path


def remove_server(root: Path, scope: str | None, name: str) -> Path:
    files = {one: path for one, path in _files(root).items() if scope in (one, None)}
    holding = {one: path for one, path in files.items() if name in _servers(read_object(path), path)}
    if len(holding) > 1:
        raise TreadleError(f"{name} is in the scopes {' and '.join(holding)}. Choose one with --scope.")
    if not holding:
        known = settings.load(root, None, {}, trust=True).servers
        if scope and name in known:
            raise TreadleError(f"{name} is not in the scope {scope}. It is set in {known[name].source}.")
        if name in known:
            raise TreadleError(f"{name} is set in {known[name].source}. Remove it there.")
        raise TreadleError(f"There is no MCP server {name}.{suggestion(name, known)}")
    [path] = holding.values()

    def change(stored: Json) -> Json:
        return stored | {"mcpServers": {one: entry for one, entry in _servers(stored, path).items() if one != name}}

    update_object(path, change)
    RecordFile(root, name).path.unlink(missing_ok=True)
    return path


def _files(root: Path) -> dict[str, Path]:
    own, everywhere = settings_file(root, Always.PROJECT), settings_file(root, Always.EVERYWHERE)
    return {"local": own, "project": root / PROJECT_FILE, "user": everywhere}


def _servers(stored: Json, path: Path) -> Json:
    if not isinstance(servers := stored.get("mcpServers", {}), dict):
        raise TreadleError(f"In {path}, `mcpServers` is not an object.")
    return servers
