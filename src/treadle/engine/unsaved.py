"""What the user has typed in an editor and not saved.

A call reads it in the file's place. Before a call changes the file, it is saved as the user's own change, so undo
brings it back. Afterwards the editor is given the result.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from treadle.core import threads
from treadle.core.buffers import LARGEST_BUFFER, Buffers, distance, is_misread, plain, saved_like, text_in
from treadle.core.effects import ReadPath, WritePath
from treadle.core.errors import ToolError, TreadleError
from treadle.core.events import FileChange
from treadle.core.paths import shown
from treadle.core.shielding import to_the_end
from treadle.engine.checkpointing import AsUser
from treadle.engine.context import SessionContext, current_grant
from treadle.engine.views import text_of_version

_MOST_VERSIONS_COMPARED = 50


class _Draft(NamedTuple):
    path: Path
    saved: bytes
    content: bytes
    obstacle: str  # to saving it


class Unsaved:
    """For the files of the current call."""

    def __init__(self, buffers: Buffers, context: SessionContext) -> None:
        self._buffers, self._context, self._host = buffers, context, context.host

    async def look(self) -> list[_Draft]:
        """Lets the call see the typing. Returns that which it would change, or raises ToolError if it may not."""
        grant = self._context.grant
        paths = dict.fromkeys(Path(one.path) for one in grant.effects if isinstance(one, ReadPath | WritePath))
        written = {Path(one.path) for one in grant.effects if isinstance(one, WritePath)}
        drafts = [draft for path in paths if (draft := await self._draft(path))]
        current_grant.set(grant._replace(unsaved={draft.path: draft.content for draft in drafts}))
        if stuck := next((one for one in drafts if one.obstacle and one.path in written), None):
            raise ToolError(
                f"{shown(self._host, stuck.path)} has unsaved changes in the editor, so it was not changed. "
                f"{stuck.obstacle} Ask the user to save or reload it, and then read it again."
            )
        return [draft for draft in drafts if draft.path in written]

    @asynccontextmanager
    async def around(self, rehearse: Callable[[], Awaitable[object]], as_user: AsUser) -> AsyncIterator[None]:
        """`rehearse` raises if the call would fail, and then nothing is saved."""
        if not (drafts := await self.look()):
            yield
            return
        await rehearse()
        with as_user():
            for draft in drafts:
                self._save(draft)
        try:
            yield
        finally:  # a call that is cancelled may have made its change
            with as_user():  # who may type or save meanwhile
                await to_the_end(self._hand_all_back(drafts))

    def _save(self, draft: _Draft) -> None:
        """The file may be the newer one after all, if the editor has missed a change. So that is kept too."""
        copy, blob = self._context.new_blob()
        with blob:
            blob.write(draft.saved)
        self._host.write(draft.path, draft.content, expected=draft.saved)
        self._buffers.agreed[draft.path] = plain(text_in(draft.content) or "")
        grant, name = self._context.grant, shown(self._host, draft.path)
        current_grant.set(grant._replace(unsaved={at: one for at, one in grant.unsaved.items() if at != draft.path}))
        self._context.warn(f"Saved your changes to {name} first. What they replaced is in {copy}", routine=True)

    async def _hand_all_back(self, drafts: Sequence[_Draft]) -> None:
        """An editor does not reload a buffer that it takes to be unsaved."""
        for draft in drafts:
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
            with suppress(UnicodeError, ToolError):  # or the user has saved again, which must not fail the call
                if (mended := ours if is_same else saved_like(ours, readings[1])) != theirs:
                    self._host.write(draft.path, mended, expected=theirs)
        return is_taken

    def _on_disk(self, path: Path) -> bytes | None:
        """None unless it is text that an editor could hold."""
        with suppress(OSError, TreadleError), self._host.open(path) as file:
            content = file.read(LARGEST_BUFFER + 1)
            return content if len(content) <= LARGEST_BUFFER and text_in(content) is not None else None
        return None

    async def _draft(self, path: Path) -> _Draft | None:
        if (saved := await threads.call(self._on_disk, path)) is None:
            return None
        if (text := await self._buffers.read(path)) is None:
            return None
        changes = self._context.folder_owner.parts.journal.timeline.changes_to(str(path))
        draft: _Draft | None = await threads.call(self._compare, path, saved, text, changes)
        return draft

    def _compare(self, path: Path, saved: bytes, text: str, changes: Sequence[FileChange]) -> _Draft | None:
        """The protocol does not say whether a buffer is ahead of its file or behind it."""
        on_disk, typed = plain(text_in(saved) or ""), plain(text)
        if typed == on_disk:
            self._buffers.agreed[path] = typed
            return None
        if is_misread(text, saved) or self._on_disk(path) != saved:  # or a save has overtaken the editor's answer
            return None
        if typed in (earlier := self._earlier_texts(path, changes)):  # the editor has yet to reload it
            return None
        try:
            content, obstacle = saved_like(saved, text), ""
        except UnicodeError:
            return _Draft(path, saved, text.encode(errors="replace"), "They do not fit the file's encoding.")
        from_the_disk = distance(typed, on_disk)
        if any(distance(typed, one) < from_the_disk for one in earlier):
            obstacle = "They lack the latest change on the disk."
        elif not self._buffers.can_write:
            obstacle = "This editor cannot be given a change."
        elif not self._context.may_read(path):  # as the model could read the copy
            obstacle = "Only the user can save them, as the file is guarded."
        return _Draft(path, saved, content, obstacle)

    def _earlier_texts(self, path: Path, changes: Sequence[FileChange]) -> set[str]:
        """An empty one is from before the file was made."""
        versions = {change.before for change in changes[-_MOST_VERSIONS_COMPARED:]}
        texts = [text_of_version(version, self._context.parts.checkpoints) for version in versions]
        return {plain(text) for text in (*texts, self._buffers.agreed.get(path)) if text is not None}
