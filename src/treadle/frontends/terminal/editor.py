"""The user's own editor."""

import asyncio
import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from treadle.app.drafts import scratch_folder
from treadle.core.encoding import as_typed
from treadle.core.errors import TreadleError


async def edited(text: str) -> str:
    """The text as the user leaves it in their editor. The agent works on meanwhile."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or next(filter(shutil.which, ("nano", "vi")), "")
    if not editor:
        raise TreadleError("No editor was found. Set VISUAL or EDITOR.")
    with scratch_folder() as folder:
        path = Path(folder, "message.md")
        path.write_bytes(f"{text}\n".encode(errors="replace"))
        process = await asyncio.create_subprocess_shell(f"exec {editor} {shlex.quote(str(path))}")
        try:
            code = await process.wait()
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()
            raise
        if code:
            raise TreadleError(f"The editor {editor} ended with code {code}, so the text is as it was.")
        return as_typed(path.read_bytes()).rstrip("\n")
