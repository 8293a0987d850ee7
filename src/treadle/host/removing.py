"""Removes what a command has left behind."""

import os
import shutil
from pathlib import Path


def remove_path(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it is there. No link is followed."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:  # Go, for one, leaves folders that cannot be written to
        path.chmod(0o700)
        for parent, names, _ in os.walk(path):
            for folder in (Path(parent, name) for name in names):
                if not folder.is_symlink():
                    folder.chmod(0o700)
        shutil.rmtree(path)
