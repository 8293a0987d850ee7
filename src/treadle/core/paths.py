"""Finds the file that the model means."""

import os
import unicodedata
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from treadle.core.context import Context
from treadle.core.effects import ReadPath, WritePath
from treadle.core.errors import ToolError
from treadle.core.protocols import Host
from treadle.core.text import suggestion, well_formed


def locate(host: Host, given: str) -> Path:
    """The real path. A name that is absent stands for its one near twin, if it has exactly one.

    Some models put spaces between Chinese and Latin characters, and no model can spell an undecodable name.
    """
    path = host.resolve(given)
    if str(path).isascii() or host.stat(path):
        return path
    found = Path(path.anchor)
    for name in path.parts[1:]:
        if not name.isascii() and not host.stat(found / name):
            twins = [other for other in _names(host, host.resolve(found)) if _loosely(other) == _loosely(name)]
            name = twins[0] if len(twins) == 1 else name
        found /= name
    return host.resolve(found)


def reading(host: Host, given: str) -> ReadPath:
    return ReadPath(*_real_and_alias(host, given))


def writing(host: Host, given: str) -> WritePath:
    return WritePath(*_real_and_alias(host, given))


def judged_path(context: Context) -> Path:
    """The current call's path. Not looked up again, since a background command may have changed a link on the way."""
    return next(Path(effect.path) for effect in context.grant.effects if isinstance(effect, ReadPath | WritePath))


def open_as_seen(path: Path, context: Context) -> BinaryIO:
    """A file of the current call, with any changes that the user has yet to save."""
    unsaved = context.grant.unsaved.get(path)
    return context.host.open(path) if unsaved is None else BytesIO(unsaved)


def _real_and_alias(host: Host, given: str) -> tuple[str, str]:
    real = str(locate(host, given))
    named = os.path.normpath(host.root / os.path.expanduser(given))
    return real, "" if named == real else named


def is_link(host: Host, given: str) -> bool:
    """Whether the last part of the name is a symbolic link."""
    named = Path(os.path.expanduser(given))
    real = locate(host, given)
    folder = locate(host, str(named.parent))
    is_twin_of_link = (real.parent, _loosely(real.name)) != (folder, _loosely(named.name))
    return is_twin_of_link or host.resolve(folder / named.name) != folder / named.name


def shown(host: Host, path: Path) -> str:
    """The path as the model is told it: relative if it is in the project."""
    return str(path.relative_to(host.root) if path.is_relative_to(host.root) else path)


def correction(host: Host, given: str, path: Path) -> str:
    """A line that tells the model when `locate` chose another name."""
    return "" if host.resolve(given) == path else f"[{given} does not exist. Used {shown(host, path)}.]\n"


def missing(host: Host, path: Path) -> ToolError:
    """The error for a path that does not exist, with a hint at what does."""
    folder = next(parent for parent in path.parents if host.stat(parent))
    names = _names(host, folder)
    hint = suggestion(path.relative_to(folder).parts[0], names[:2000])
    if not hint and names:
        more = ", ..." if len(names) > 20 else ""
        hint = f" {shown(host, folder)}/ holds: {', '.join(names[:20])}{more}."
    return ToolError(f"{shown(host, path)} does not exist.{hint} Relative paths start at {host.root}.", fault="no_path")


def _names(host: Host, folder: Path) -> list[str]:
    with suppress(OSError):
        return [name.rstrip("/") for name in host.listing(folder)]
    return []


def _loosely(name: str) -> str:
    return "".join(unicodedata.normalize("NFC", well_formed(name)).split())
