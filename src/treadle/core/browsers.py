"""What passes between the Browser tool and the browser."""

from typing import TYPE_CHECKING, Protocol

from treadle.core.addresses import Address
from treadle.core.context import Context

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext

FILES_HOST = "treadle-files.localhost"
"""Files are served from here, under their absolute paths. Unlike a file: page, such a page cannot load one itself."""


class Traffic(Protocol):
    """Every connection that a page makes."""

    is_foreign: bool  # whether any connection has led elsewhere than to files, or to the session's own servers

    @property
    def is_asking(self) -> bool:
        """Whether a connection is waiting for the user's approval."""

    def begin_call(self, context: Context) -> None: ...

    async def clear(self, address: Address) -> None:
        """Get leave to open a page at this address, or raise ToolError."""

    def take_remarks(self) -> list[str]:
        """What has been blocked, or could not be reached."""


class Chromium(Protocol):
    """The browser's process. `start` is called at most once."""

    @property
    def traffic(self) -> Traffic: ...

    async def start(self) -> "BrowserContext": ...

    async def close(self) -> None: ...
