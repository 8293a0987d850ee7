"""A memory as a Markdown file. A person may leave out any of the fields at its top, or all of them."""

from datetime import UTC, datetime
from pathlib import Path

from treadle.core.encoding import read_text
from treadle.core.errors import TreadleError
from treadle.core.front_matter import split_front_matter
from treadle.core.memory import KINDS, Memory, Scope
from treadle.store.memory.checking import storable

FORMAT_VERSION = 1
LARGEST = 1_000_000


def as_markdown(memory: Memory) -> bytes:
    fields = f'format: {FORMAT_VERSION}\nkind: {memory.kind}\nsource: "{memory.source}"\ndate: "{memory.date}"'
    return f"---\n{fields}\n---\n\n{memory.text}\n".encode()


def read_memory(path: Path, key: str, scope: Scope) -> Memory | None:
    """None if the file is missing or says nothing."""
    try:
        if not path.is_file():
            return None
        with open(path, "rb") as file:
            text, changed = read_text(file, LARGEST), path.stat().st_mtime
    except FileNotFoundError:
        return None
    except OSError as error:
        raise TreadleError(f"Cannot read {path}: {error.strerror}.") from None
    except TreadleError as error:
        raise TreadleError(f"Cannot read {path}. {error}") from None
    found, body = split_front_matter(storable(text))
    fields = {name.lower(): value for name, value in found.items() if isinstance(value, str)}
    if (version := fields.get("format", "")[:9]).isdecimal() and int(version) > FORMAT_VERSION:
        raise TreadleError(f"{path} is in format {version}, which needs a newer Treadle.")
    kind = next((kind for kind in KINDS if kind == fields.get("kind", "").lower()), KINDS[0])
    date = fields.get("date") or datetime.fromtimestamp(changed, UTC).isoformat(timespec="seconds")
    return Memory(body.strip(), key, scope, kind, fields.get("source", "a file"), date) if body.strip() else None
