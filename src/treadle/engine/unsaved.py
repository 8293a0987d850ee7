"""What the user has typed in an editor and not saved.

A call reads it in the file's place. Before a call changes the file, it is saved, so the checkpoint holds it and undo
brings it back. Afterwards the editor is given the result.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.core import threads
from treadle.core.buffers import LARGEST_BUFFER, Buffers, distance, is_misread, plain, saved_like, text_in
from treadle.core.effects import Effect, ReadPath, WritePath
from treadle.core.errors import ToolError, TreadleError
from treadle.core.events import FileChange
from treadle.core.paths import shown
from treadle.engine.context import SessionContext
from treadle.engine.views import text_of_version

_MOST_VERSIONS_COMPARED = 50


class _Draft(NamedTuple):
    path: Path
    saved: bytes
    content: bytes
    obstacle: str  # to saving it


class Unsaved:
    """For the files of one call."""

    def __init__(self, buffers: Buffers, context: SessionContext) -> None:
        self._buffers, self._context, self._host = buffers, context, context.host
        self._drafts: list[_Draft] = []
        self._to_change: list[_Draft] = []

    @property
    def contents(self) -> dict[Path, bytes]:
        return {draft.path: draft.content for draft in self._drafts}

    @property
    def needs_saving(self) -> bool:
        return bool(self._to_change)

    async def look(self, effects: Sequence[Effect]) -> None:
        """Raises ToolError if the call would change a file whose typing cannot be saved."""
        written = {Path(one.path) for one in effects if isinstance(one, WritePath)}
        for path in dict.fromkeys(Path(one.path) for one in effects if isinstance(one, ReadPath | WritePath)):
            if await threads.call(self._on_disk, path) is None or (text := await self._buffers.read(path)) is None:
                continue
            changes = self._context.folder_owner.parts.journal.timeline.changes_to(str(path))
            self._drafts += filter(None, [await threads.call(self._draft, path, text, changes)])
        self._to_change = [draft for draft in self._drafts if draft.path in written]
        for draft in (one for one in self._to_change if one.obstacle):
            raise ToolError(
                f"{shown(self._host, draft.path)} has unsaved changes in the editor, so it was not changed. "
                f"{draft.obstacle} Ask the user to save or reload it, and then read it again."
            )

    def save(self) -> None:
        """The file may be the newer one after all, if the editor has missed a change. So that is kept too."""
        for draft in self._to_change:
            copy, blob = self._context.new_blob()
            with blob:
                blob.write(draft.saved)
            self._host.write(draft.path, draft.content, expected=draft.saved)
            self._drafts.remove(draft)
            name = shown(self._host, draft.path)
            self._context.warn(f"Saved your changes to {name} first. What they replaced is in {copy}", routine=True)

    async def hand_back(self) -> None:
        """An editor does not reload a buffer that it takes to be unsaved."""
        if not self._to_change:
            return
        handing = asyncio.create_task(self._hand_all_back())
        try:
            await asyncio.shield(handing)
        except asyncio.CancelledError:
            await asyncio.wait([handing])  # or the editor would save after the checkpoint's last look
            raise

    async def _hand_all_back(self) -> None:
        for draft in self._to_change:
            ours = self._on_disk(draft.path)
            if ours is not None and not await self._hand_back(draft, ours):
                name = shown(self._host, draft.path)
                self._context.warn(f"The editor does not have the change to {name}, which is only on the disk.")

    async def _hand_back(self, draft: _Draft, ours: bytes) -> bool:
        wanted, now = text_in(ours) or "", await self._buffers.read(draft.path)
        if now is None or plain(now) not in (plain(wanted), plain(text_in(draft.content) or "")):
            return False  # the user has typed on
        is_taken = await self._buffers.write(draft.path, wanted.replace("\r\n", "\n"))
        theirs = self._on_disk(draft.path)
        if theirs is not None and theirs != ours:  # its formatting stands, but not its encoding or line breaks
            readings = (theirs.decode(errors="replace"), text_in(theirs) or "")
            is_same = any(plain(one) == plain(wanted) for one in readings)
            with suppress(UnicodeError):
                if (mended := ours if is_same else saved_like(ours, readings[1])) != theirs:
                    self._host.write(draft.path, mended, expected=theirs)
        return is_taken

    def _on_disk(self, path: Path) -> bytes | None:
        """None unless it is text that an editor could hold."""
        with suppress(OSError, TreadleError), self._host.open(path) as file:
            content = file.read(LARGEST_BUFFER + 1)
            return content if len(content) <= LARGEST_BUFFER and text_in(content) is not None else None
        return None

    def _draft(self, path: Path, text: str, changes: Sequence[FileChange]) -> _Draft | None:
        if (saved := self._on_disk(path)) is None:
            return None
        on_disk, typed = text_in(saved) or "", plain(text)
        if typed == plain(on_disk) or is_misread(text, saved):
            return None
        earlier = list(self._texts([change.before for change in changes[-_MOST_VERSIONS_COMPARED:]]))
        if typed in earlier:  # the editor has yet to reload it
            return None
        try:
            content, obstacle = saved_like(saved, text), ""
        except UnicodeError:
            return _Draft(path, saved, text.encode(errors="replace"), "They do not fit the file's encoding.")
        is_our_version = earlier and plain(on_disk) in self._texts([changes[-1].after])
        if is_our_version and distance(typed, earlier[-1]) < distance(typed, on_disk):
            obstacle = "They lack the latest change on the disk."
        elif not self._buffers.can_write:
            obstacle = "This editor cannot be given a change."
        return _Draft(path, saved, content, obstacle)

    def _texts(self, versions: Sequence[str]) -> Iterator[str]:
        texts = (text_of_version(version, self._context.parts.checkpoints) for version in versions if version)
        return (plain(text) for text in texts if text is not None)
