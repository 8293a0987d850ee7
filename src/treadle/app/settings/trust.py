"""Whether the user accepts a project's own settings. Trust is kept outside the project, and tied to their content."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from treadle.app.settings.skill_places import head_of, skills_with_rights
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.store.formats import refuse_newer
from treadle.store.home import project_folder, treadle_home
from treadle.store.jsonfile import read_object, update_object

FORMAT_VERSION = 1
LARGEST_HASHED = 500_000_000  # a hook may be a compiled program


def runnable_files(root: Path) -> list[Path]:
    """What the project would have run, beside its settings: its servers, its hooks' scripts, and some skills."""
    scripts = (path for folder in (".claude", ".treadle") for path in sorted((root / folder / "hooks").rglob("*")))
    paths = (root / ".mcp.json", *scripts, *skills_with_rights(root))
    return [path for path in paths if path.is_file() and "__pycache__" not in path.parts]


def had_no_servers(root: Path) -> Path:
    """A marker: a user's session has found no .mcp.json here. No mount can keep a command from making one."""
    return project_folder(root) / "had-no-servers"


def trusted_content(root: Path, settings: Sequence[Json], *, with_servers: bool = True) -> list[Json]:
    hashes = {}
    for path in (one for one in runnable_files(root) if with_servers or one != root / ".mcp.json"):
        with suppress(OSError), open(path, "rb") as file:
            if path.stat().st_size > LARGEST_HASHED:
                raise TreadleError(f"{path} is over {LARGEST_HASHED // 10**6} MB, too large to check for trust.")
            hashes[str(path.relative_to(root))] = hashlib.file_digest(file, "sha256").hexdigest()
    for path in skills_with_rights(root):  # its prose allows nothing, and changes often
        hashes[str(path.relative_to(root))] = _digest([{"head": head_of(str(path))}])
    return [*settings, *([hashes] if hashes else [])]


def is_trusted(root: Path, config: Sequence[Json]) -> bool:
    return bool(_projects(read_object(trust_file())).get(str(root)) == _digest(config))


def set_trust(root: Path, config: Sequence[Json] | None) -> None:
    """Trust this very config, or with None, stop trusting the project."""

    def change(stored: Json) -> Json:
        others = {path: digest for path, digest in _projects(stored).items() if path != str(root)}
        return {
            "version": FORMAT_VERSION,
            "projects": others | ({} if config is None else {str(root): _digest(config)}),
        }

    update_object(trust_file(), change)
    if config is not None and (root / ".mcp.json").is_file():
        had_no_servers(root).unlink(missing_ok=True)


def trust_file() -> Path:
    return treadle_home() / "trust.json"


def _projects(stored: Json) -> Json:
    refuse_newer(trust_file(), stored.get("version"), FORMAT_VERSION)
    projects = stored.get("projects")
    return projects if isinstance(projects, dict) else {}


def _digest(config: Sequence[Json]) -> str:
    return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()
