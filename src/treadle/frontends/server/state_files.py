"""The JSON files that hold the server's own state. Only one server writes them, and it knows what they should hold."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from treadle.core.errors import TreadleError
from treadle.frontends.server.refusals import RefusalError
from treadle.store.formats import NewerFormatError, refuse_newer
from treadle.store.home import make_private_folder, private_opener

T = TypeVar("T")

FORMAT_VERSION = 1  # of each file, under the key "v"


class StateError(RefusalError):
    """The message names no file, since a team's user may read it."""

    def __init__(self, message: str) -> None:
        super().__init__("fault", message)


def store(path: Path, value: object) -> None:
    """Write the file atomically."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        make_private_folder(path.parent)
        with open(draft, "wb", opener=private_opener) as file:
            file.write(json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise StateError(f"The server cannot write its state: {error.strerror}.") from None


def load(path: Path, kind: type[T]) -> T | None:
    """None if it is absent or unreadable. A damaged one is set aside, but not one that a newer Treadle may read."""
    try:
        stored = json.loads(path.read_bytes())
        refuse_newer(path, stored.get("v") if isinstance(stored, dict) else None, FORMAT_VERSION)
        return msgspec.convert(stored, kind)
    except NewerFormatError as error:
        logging.getLogger("treadle").warning("%s It is left out.", error)
    except FileNotFoundError:
        pass
    except (OSError, msgspec.ValidationError) as error:
        logging.getLogger("treadle").warning("%s is left out: %s", path, error)
    except (ValueError, RecursionError) as error:
        logging.getLogger("treadle").warning("%s is damaged, and set aside: %s", path, error)
        with suppress(OSError):
            path.replace(path.with_suffix(".damaged"))
    return None


def is_newer(path: Path) -> bool:
    with suppress(OSError, ValueError, RecursionError, LookupError, TypeError):
        return bool(json.loads(path.read_bytes())["v"] > FORMAT_VERSION)
    return False


@contextmanager
def only_warning(about: str) -> Iterator[None]:
    """For a write that nobody waits for. The next one makes up for it."""
    try:
        yield
    except TreadleError as error:
        logging.getLogger("treadle").warning("%s: %s", about, error)
