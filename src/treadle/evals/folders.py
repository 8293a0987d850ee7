"""The fresh folder of one attempt. All of it blocks."""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.evals.cases import Files
from treadle.host.checkpoints.files import left_out_as
from treadle.host.git import Git, own_variables
from treadle.host.removing import remove_path
from treadle.store.home import project_folder, project_key, treadle_home


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="eval-")).resolve()


@contextmanager
def scratch() -> Iterator[Path]:
    folder = new_folder()
    try:
        yield folder
    finally:
        discard(folder)


def write_files(folder: Path, files: Files) -> None:
    """Whatever is in the way is removed, so that no link that an agent has left can lead out of the folder."""
    for name, file in sorted(files.items(), key=lambda pair: pair[1] is not None):
        path = folder / name
        for above in (folder / part for part in reversed(Path(name).parents)):
            if above.is_symlink() or not above.is_dir():
                remove_path(above)
                above.mkdir()
            above.chmod(above.stat().st_mode | stat.S_IRWXU)
        remove_path(path)
        if file:
            path.write_bytes(file.content)
            path.chmod(0o755 if file.is_executable else 0o644)


def discard(folder: Path) -> None:
    """Remove the folder, and what Treadle keeps for it as a project. The logs stay."""
    for path in (folder, project_folder(folder), treadle_home() / "caches" / project_key(folder)):
        with suppress(OSError, RecursionError):
            remove_path(path)


def fingerprints(folder: Path) -> dict[str, str]:
    """A hash of each file, apart from caches and the like."""
    return {str(path.relative_to(folder)): _fingerprint(path) for path in files_in(folder)}


def apply_patch(folder: Path, patch: str) -> None:
    git = git_in(folder, GIT_DIR=os.devnull)  # set-up may have changed .git
    git.run("apply", "--recount", "-", stdin=patch if patch.endswith("\n") else f"{patch}\n")


def git_in(folder: Path, **more: str) -> Git:
    if not (program := shutil.which("git")):
        raise TreadleError("git is not installed.")
    return Git(program, folder, own_variables(os.environ) | {"GIT_TERMINAL_PROMPT": "0"} | more)


def files_in(folder: Path) -> Iterator[Path]:
    for above, folders, files, handle in os.fwalk(folder):
        folders[:] = [name for name in folders if not left_out_as(handle, os.fsencode(name))]
        links = (name for name in folders if os.path.islink(os.path.join(above, name)))
        yield from (Path(above, name) for name in (*files, *links))


def _fingerprint(path: Path) -> str:
    with suppress(OSError):
        if path.is_symlink():
            return f"link:{os.readlink(path)}"
        if path.is_file():
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return "unreadable"
