"""Small JSON files that people edit and several processes share."""

import fcntl
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from treadle.core.encoding import read_text
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.spelling import Trail
from treadle.store.home import make_private_folder, private_opener

LARGEST = 10_000_000

_HINTS = {  # by what stands where the parser stopped
    r"[“”‘’']": "Use straight double quotes.",
    r"[：，｛｝【】［］\xa0\u3000]": "A mark or a space here is not the ASCII one.",
    r"//|/\*|#": "JSON has no comments.",
    r",?\s*[\]}]": "No comma may follow the last item.",
    r"```": "Take away the Markdown fence.",
    r"\\": "Write each backslash twice.",
}


def parse_object(text: str, source: str) -> Json:
    try:
        value = json.loads(text) if text.strip() else {}
    except json.JSONDecodeError as error:
        place = f"{source}, line {error.lineno}, column {error.colno}"
        raise TreadleError(f"{place}: not JSON: {error.msg}.{_hint(text, error.pos)}") from None
    except (RecursionError, ValueError):
        raise TreadleError(f"{source} holds a value that is too deep or too long.") from None
    if not isinstance(value, dict):
        raise TreadleError(f"{source}, line 1: expected a JSON object, in braces.")
    return value


def _hint(text: str, position: int) -> str:
    rest = text[position : position + 100]
    if rest.startswith(("]", "}")) and not text[:position].rstrip().endswith(","):
        return ""
    return next((f" {hint}" for sign, hint in _HINTS.items() if re.match(sign, rest)), "")


def read_object(path: Path) -> Json:
    """A missing file is an empty object."""
    return parse_object(_text_in(path), str(path))


def _text_in(path: Path) -> str:
    """It may be a pipe, as from `<(...)`, but one that has no writer is not waited for."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            os.set_blocking(file.fileno(), True)
            if not (text := read_text(file, LARGEST)) and path.is_fifo():
                raise TreadleError("It is a pipe that nothing has written to.")
            return text
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise TreadleError(f"Cannot read {path}: {error.strerror}.") from None
    except TreadleError as error:
        raise TreadleError(f"Cannot read {path}. {error}") from None


def place_in(source: str, trail: Trail) -> str:
    """The source, with the line of that part if it is a file. It is read again, so a sound file pays nothing."""
    with suppress(TreadleError, OSError, ValueError, LookupError, RecursionError):
        if os.path.isabs(source) and os.path.isfile(source):
            status = os.stat(source)
            line = _lines_in(source, status.st_ctime_ns, status.st_size)[trail]
            return f"{source}, line {line}"
    return source


@lru_cache(maxsize=1)  # for a file with many faults
def _lines_in(source: str, *version: int) -> dict[Trail, int]:
    lines: dict[Trail, int] = {}
    trail: list[str | int] = []
    line, is_at_start = 1, True  # of a member or an item
    for token in re.findall(r'"(?>[^"\\]+|\\.)*+"|[\w.+-]+|[\[\]{},\n]', _text_in(Path(source))):
        if token == "\n":
            line += 1
        elif token in "]}":
            trail.pop()
        elif token == ",":
            is_at_start = True
        else:
            if is_at_start and trail:
                trail[-1] = trail[-1] + 1 if isinstance(trail[-1], int) else json.loads(token)
                lines[tuple(trail)] = line
            if is_at_start := token in "[{":
                trail.append(-1 if token == "[" else "")
    return lines


def update_object(path: Path, change: Callable[[Json], Json]) -> None:
    """Lock, read again, change and replace, so that no other writer's change is lost.

    A link is followed. A file that cannot be parsed raises, and is left as it is.
    """
    path = path.resolve()
    draft = path.with_name(f".{path.name}.draft")
    folder = os.open(make_private_folder(path.parent), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # the folder, since the file itself is replaced
        content = json.dumps(change(read_object(path)), indent=2, ensure_ascii=False) + "\n"
        with open(draft, "wb", opener=private_opener) as file:
            file.write(content.encode(errors="backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(folder)
