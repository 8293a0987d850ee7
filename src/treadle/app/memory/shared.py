"""The PostgreSQL store, as the settings describe it."""

import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from treadle.app.settings import Loaded
from treadle.core.encoding import decode
from treadle.core.errors import TreadleError
from treadle.core.extras import require_extra
from treadle.core.retrieval import Embedder
from treadle.core.secrets import Redactor
from treadle.store.home import project_key, treadle_home
from treadle.store.jsonfile import read_object
from treadle.store.memory import project_of

if TYPE_CHECKING:
    from treadle.store.memory.postgres import PostgresMemory


def open_shared(root: Path, loaded: Loaded, embedder: Embedder | None) -> "PostgresMemory":
    require_extra("postgres", "The setting memory.url", "psycopg")
    from treadle.store.memory.postgres import PostgresMemory

    settings = loaded.settings.memory
    project = settings.project or shared_name(root)
    return PostgresMemory(settings.url, project=project, user=settings.user, embedder=embedder)


def shared_name(root: Path) -> str:
    """Where it was cloned from, spelt the same for SSH and HTTPS. Or else a name for this copy alone."""
    top = project_of(root)
    with suppress(OSError):
        config = decode((top / ".git/config").read_bytes())
        if origin := re.search(r'(?m)^\s*\[remote "origin"\][^[]*?^\s*url\s*=\s*"?([^"\s]+)', config):
            address = re.sub(r"^(\w+://)?(.*@)?", "", origin[1].lower()).rstrip("/").removesuffix(".git")
            if ":" in origin[1] and not address.startswith("/"):  # a path means something else on each machine
                return re.sub(r":(\d+/)?", "/", address, count=1)
    return f"{socket.gethostname()}:{project_key(top)}"


def guard_password(loaded: Loaded, redactor: Redactor) -> None:
    """Only Treadle's home is hidden from the model and its commands, so no other file may hold the password."""
    redactor.learn(filter(None, (unquote(password := _password_in(loaded.settings.memory.url)), password)))
    for path in (path for path in map(Path, loaded.files) if not path.is_relative_to(treadle_home())):
        if _password_in(read_object(path).get("memory", {}).get("url", "")):
            raise TreadleError(
                f"In {path}, memory.url holds a password, which the model could read there. "
                f"Move the password to ~/.pgpass, or the setting to {treadle_home() / 'settings.json'}."
            )


def _password_in(url: str) -> str:
    found = re.search(r"://[^:/]*:(.+)@|\bpassword\s*=\s*'?([^&\s']+)", url)
    return found[1] or found[2] if found else ""
