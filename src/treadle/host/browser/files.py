"""Answers a page's request for a file, as Read would."""

import mimetypes
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from treadle.core import threads
from treadle.core.effects import ReadPath
from treadle.core.errors import ToolError, describe
from treadle.core.paths import reading
from treadle.core.protocols import Host
from treadle.host.sandbox.exchanges import Exchange

LARGEST = 100_000_000

# No other site may embed a file or learn its path, and an edit shows at once.
_HEADERS = {
    "cross-origin-resource-policy": "same-origin",
    "x-frame-options": "sameorigin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


async def serve_file(exchange: Exchange, host: Host, may_load: Callable[[ReadPath], bool]) -> None:
    """Raises ToolError for a file that the page may not have."""
    if exchange.header("sec-fetch-site") not in ("none", "same-origin"):
        raise ToolError("Blocked a request for a file from a page that is not one itself.")
    named = unquote(exchange.target.partition("?")[0], errors="surrogateescape")
    file = reading(host, f"{named}index.html" if named.endswith("/") else named)
    if named == "/favicon.ico":  # the browser's own idea
        exchange.answer("204 No Content", b"")
    elif not may_load(file):
        raise ToolError(f"Blocked the file {named}. A page gets only what Read would show without asking.")
    else:
        try:
            content = await threads.call(_content, host, Path(file.path))
        except (OSError, ToolError) as error:
            exchange.answer("404 Not Found", describe(error).encode(errors="replace"))
        else:
            exchange.answer("200 OK", content, _HEADERS | {"content-type": _type_of(file.alias or file.path, content)})


def _content(host: Host, path: Path) -> bytes:
    with host.open(path) as file:
        if len(content := file.read(LARGEST + 1)) > LARGEST:
            raise ToolError(f"{path} is over {LARGEST // 10**6} MB.")
    return content


def _type_of(name: str, content: bytes) -> str:
    """The browser works out any other charset, but guesses UTF-8 only for a file: address."""
    media_type = mimetypes.guess_type(name)[0] or "text/plain"
    with suppress(UnicodeDecodeError):
        content.decode()
        return f"{media_type}; charset=utf-8" if media_type.startswith("text/") else media_type
    return media_type
