"""A session's log file, open for appending by one process."""

import fcntl
import hashlib
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from treadle.core.errors import TreadleError
from treadle.core.events import LoggedEvent, Result, RunStarted, SessionStarted, ToolFinished, UserSaid
from treadle.core.media import Media
from treadle.core.messages import Attachment
from treadle.store import records
from treadle.store.home import make_private_folder, private_opener, treadle_home
from treadle.store.records import Damage, Record


def attached_file(attachment: Attachment) -> Path:
    """Its name is its hash, so any session's copy will do."""
    path = treadle_home() / "sessions" / attachment.blob
    return path if path.exists() else next((treadle_home() / "sessions").glob(f"*/{path.name}"), path)


class FileLog:
    """Implements `core.protocols.Log`. A session in which nothing happens leaves no file."""

    def __init__(self, path: Path, marker: Path | None, anchor: Path, start: SessionStarted) -> None:
        """`marker` is an empty file that ties the session to a project, and whose time orders `--continue`.
        A subagent's log has none.

        `anchor` holds the hash of the last record of each run, or a log that lost its end would look whole.
        """
        self.session_id = start.session_id
        self.blobs = path.with_suffix("")
        self.inherited: list[Record] = []  # a fork starts with these
        self._path, self._marker, self._anchor, self._start = path, marker, anchor, start
        self._file: BinaryIO | None = None
        self._prev = ""
        self._on_fresh_line = True
        self._has_unanchored = False

    def load(self) -> list[Record | Damage]:
        """Take the lock, then read what is there, so that no other writer can come between."""
        self.lock()
        try:
            with open(self._path, "rb") as file:
                entries = list(records.decode(file))
                file.seek(max(file.tell() - 1, 0))
                self._on_fresh_line = file.read(1) in (b"\n", b"")
        except BaseException:
            self.close()
            raise
        self._prev = next((entry.hash for entry in reversed(entries) if isinstance(entry, Record)), "")
        return entries

    def append(self, event: LoggedEvent) -> None:
        try:
            file = self._file or self._claim()
            if self._marker and (not self._prev or isinstance(event, RunStarted | Result)):
                make_private_folder(self._marker.parent)
                self._marker.touch(0o600)
            if not self._prev:
                self._write(file, self._start)
                for record in self.inherited:
                    self._write(file, record.event, record.time)
                    self._keep_attachments(record.event)
            self._write(file, event)
            if isinstance(event, Result):
                os.fsync(file.fileno())  # once a run: a kill loses nothing without it, only a power cut would
                self._drop_anchor()
        except OSError as error:
            raise TreadleError(f"Cannot write the session log {self._path}: {error.strerror}.") from None

    def new_blob(self) -> tuple[Path, BinaryIO]:
        path = make_private_folder(self.blobs) / f"output-{os.urandom(4).hex()}.txt"
        return path, open(path, "xb", opener=private_opener)

    def save(self, media: Media) -> Attachment:
        name = f"{hashlib.sha256(media.data).hexdigest()[:32]}.{media.media_type.split('/')[1]}"
        size = len(media.data)
        try:
            path = make_private_folder(self.blobs) / name
            if not (path.exists() and path.stat().st_size == size):  # a fork may share it
                with open(path, "wb", opener=private_opener) as file:
                    file.write(media.data)
        except OSError as error:
            raise TreadleError(f"Cannot store an attachment in {self.blobs}: {error.strerror}.") from None
        return Attachment(f"{self.session_id}/{name}", media.media_type, size, media.name, media.words, media.tokens)

    def close(self) -> None:
        if self._file:
            self._drop_anchor()
            self._file.close()
            self._file = None

    def lock(self) -> BinaryIO:
        make_private_folder(self._path.parent)
        file = open(self._path, "ab", buffering=0, opener=private_opener)  # noqa: SIM115 - held until close
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise TreadleError(
                f"Session {self.session_id} is open in another run. Wait for it, or branch off with --fork-session.",
                fault="busy",
            ) from None
        self._file = file
        return file

    def _claim(self) -> BinaryIO:
        """Two runs may have been given one new id, and each found it free."""
        file = self.lock()
        if not self._prev and os.fstat(file.fileno()).st_size:
            self.close()
            raise TreadleError(f"There is a session {self.session_id} already.")
        return file

    def _keep_attachments(self, inherited: LoggedEvent) -> None:
        """A fork's requests must not change when its original is deleted."""
        brought = inherited.attachments if isinstance(inherited, ToolFinished) else ()
        for one in inherited.pictures if isinstance(inherited, UserSaid) else brought:
            with suppress(OSError):
                os.link(attached_file(one), make_private_folder(self.blobs) / Path(one.blob).name)

    def _drop_anchor(self) -> None:
        """Appended, so that going on with a shortened log does not cover that up."""
        if self._has_unanchored:
            with suppress(OSError):  # the record stands without it, and the next anchor vouches for both
                make_private_folder(self._anchor.parent)
                with open(self._anchor, "ab", opener=private_opener) as anchor:
                    anchor.write(f"\n{self._prev}".encode())  # on a line of its own, even after a torn one
                self._has_unanchored = False

    def _write(self, file: BinaryIO, event: LoggedEvent, time: str = "") -> None:
        line, digest = records.encode(event, time or datetime.now(UTC).isoformat(timespec="milliseconds"), self._prev)
        rest = memoryview(line if self._on_fresh_line else b"\n" + line)
        self._on_fresh_line = False  # stays so if the disk fills halfway
        while len(rest) > 1:  # a record that lacks only its newline can be read, so it counts
            rest = rest[file.write(rest) :]
        self._on_fresh_line = not rest
        self._prev = digest
        self._has_unanchored = True
