"""What a session's log does not know yet. It is stored first, so that a kill or a full disk costs undo nothing."""

import os
from collections.abc import Callable, Container, Iterable, Iterator

import msgspec

from treadle.core.events import FileChange
from treadle.host import drafts
from treadle.store.versions import Versions


class Intent(msgspec.Struct):
    """Files that a process is about to write."""

    writer: str
    paths: list[bytes]
    before: dict[bytes, str]  # empty for an undo, whose plan is in the log


def keep(versions: Versions, session: str, stray: list[FileChange] | Intent) -> None:
    if stray:
        versions.add_strays(session, msgspec.msgpack.encode(stray))


def share(versions: Versions, root: bytes, but: Container[str], changes: list[FileChange]) -> None:
    """All sessions in a folder have one listing. So what a scan finds may be news to another, if that gets killed."""
    for session in versions.unsettled_in(root):
        if session not in but:
            keep(versions, session, changes)


def killed_in(versions: Versions, root: bytes) -> list[str]:
    return [session for session, pid in versions.unsettled_in(root).items() if not _is_alive(pid)]


def recover(
    versions: Versions, session: str, save: Callable[[Iterable[bytes]], dict[bytes, str]]
) -> Iterator[FileChange]:
    """Oldest first. It also removes the drafts that a killed process has left."""
    for stray in map(msgspec.msgpack.Decoder(list[FileChange] | Intent).decode, versions.strays(session)):
        if isinstance(stray, Intent):
            drafts.sweep(stray.writer, stray.paths)
            now = (FileChange.of(name, stray.before[name], version) for name, version in save(stray.before).items())
            yield from (change for change in now if change.before != change.after)
        else:
            yield from stray


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return pid > 0
