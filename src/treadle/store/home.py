"""Where state lives."""

import hashlib
import os
import re
from pathlib import Path


def treadle_home() -> Path:
    return Path(os.environ.get("TREADLE_HOME") or "~/.treadle").expanduser().resolve()


def project_key(root: Path) -> str:
    """A folder name for a project: readable, and unique through a hash of its real path."""
    name = re.sub(r"[^\w.-]", "_", root.name)[:40]
    return f"{name}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"


def project_folder(root: Path) -> Path:
    return treadle_home() / "projects" / project_key(root)


def checkpoint_store() -> Path:
    return treadle_home() / "checkpoints.db"


def make_private_folder(folder: Path) -> Path:
    """Create `folder`, and any missing parent, for the owner only."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def private_opener(path: str, flags: int) -> int:
    """For `open(..., opener=)`: a new file is readable by its owner only."""
    return os.open(path, flags, 0o600)
