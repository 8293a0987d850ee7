"""The other end: what it can do, and its text of the files."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from acp import RequestError
from acp.agent.connection import AgentSideConnection
from acp.schema import ClientCapabilities
from pydantic import ValidationError

FAILURES = (RequestError, ValidationError, ConnectionError)
"""Of a request to the editor."""

PATIENCE = 5.0  # seconds, for a file


class Editor:
    def __init__(self, connection: AgentSideConnection, offered: ClientCapabilities | None = None) -> None:
        offered = offered or ClientCapabilities()
        self.connection = connection
        self.reads_files = bool(offered.fs and offered.fs.read_text_file)
        self.writes_files = bool(offered.fs and offered.fs.write_text_file)
        self.has_forms = bool(offered.elicitation and offered.elicitation.form)
        self.has_notices = bool(offered.session and offered.session.notices)
        self.has_login_terminal = bool(offered.auth and offered.auth.terminal)
        self.agreed: dict[Path, str] = {}  # see `Buffers`


class EditorBuffers:
    """Implements `core.buffers.Buffers`, for one session."""

    session_id: str
    warn: Callable[[str], None]

    def __init__(self, editor: Editor, folder: Path) -> None:
        """`folder` is the project by the editor's name for it, which may hold a link."""
        self.can_write, self.agreed = editor.writes_files, editor.agreed
        self.is_slow = False  # and so is asked nothing more in this run
        self._editor = editor
        self._folder = folder
        self._root = folder.resolve()

    async def read(self, path: Path) -> str | None:
        if self.is_slow or not self._editor.reads_files:
            return None
        try:
            async with asyncio.timeout(PATIENCE):
                answer = await self._editor.connection.read_text_file(self.session_id, self._name(path))
        except TimeoutError:
            self.is_slow = True
            self.warn("The editor is slow to answer, so files are read from the disk until the next prompt.")
            return None
        except FAILURES:  # as for a file outside its project
            return None
        return answer.content

    async def write(self, path: Path, text: str) -> bool:
        with suppress(TimeoutError, *FAILURES):
            async with asyncio.timeout(3 * PATIENCE):  # it may run a formatter
                await self._editor.connection.write_text_file(self.session_id, self._name(path), text)
            return True
        return False

    def _name(self, path: Path) -> str:
        return str(self._folder / path.relative_to(self._root) if path.is_relative_to(self._root) else path)
