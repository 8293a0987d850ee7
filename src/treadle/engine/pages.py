"""The gate, as a page in a browser meets it."""

from treadle.core.effects import ReadPath
from treadle.core.messages import copy_of
from treadle.core.protocols import Permit
from treadle.engine.connections import Connections, current_call

MOST_HOSTS = 300


class PageGate:
    """Implements `core.protocols.PageRules` for one call. A page can flood neither the user nor the log."""

    def __init__(self, connections: Connections) -> None:
        self._connections, self._call = connections, copy_of(current_call.get())
        self._hosts: set[tuple[str, int]] = set()

    async def permit(self, host: str, port: int, *, own: bool = False) -> Permit:
        if len(self._hosts) >= MOST_HOSTS and (host, port) not in self._hosts and not own:
            return Permit(False, f"The page wants more than {MOST_HOSTS} hosts.", False)
        self._hosts.add((host, port))
        return await self._connections.permit_page(self._call, host, port, own=own)

    def may_load(self, file: ReadPath) -> bool:
        return self._connections.page_may_load(file)
