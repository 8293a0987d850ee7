"""Where a run has been sent, kept beside its record. It imports nothing of Temporal's."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from treadle.core.errors import TreadleError
from treadle.store.formats import refuse_newer
from treadle.store.home import project_folder
from treadle.store.jsonfile import read_object, update_object
from treadle.workflows.temporal.messages import Terms, Work


class Execution(Struct, frozen=True):
    """One workflow in Temporal. A run that fails and is resumed has several, one after another."""

    id: str
    sent: Work
    terms: Terms


class Posting(Struct, frozen=True):
    address: str
    queue: str = "treadle"
    remote: str = ""
    dead_after: float = 30
    out: Execution | None = None  # until its work has been brought back
    version: Literal[1] = 1


def load_posting(root: Path, run_id: str) -> Posting | None:
    stored = read_object(path := _path(root, run_id))
    refuse_newer(path, stored.get("version"), 1)
    try:
        return msgspec.convert(stored, Posting) if stored else None
    except msgspec.ValidationError as error:
        raise TreadleError(f"{path} is damaged: {error}.") from None


def save_posting(root: Path, run_id: str, posting: Posting) -> None:
    if posting.remote.startswith("http") and "@" in posting.remote:  # it may hold a key
        posting = msgspec.structs.replace(posting, remote="")
    update_object(_path(root, run_id), lambda _: msgspec.to_builtins(posting))


def _path(root: Path, run_id: str) -> Path:
    return project_folder(root) / "workflows" / f"{run_id}.temporal.json"
