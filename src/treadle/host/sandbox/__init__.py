"""The sandbox: one for a session, started by its first command.

Start at `running.py`. `survey.py` works out the `Walls`, and a `Mechanism` (bubblewrap, Landlock or Seatbelt)
enforces them. `proxy.py` is the way to the network, and `guard.py` cleans up after a command.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from treadle.core.protocols import Doorkeeper
from treadle.core.secrets import Redactor
from treadle.policy.rules import Rule

if TYPE_CHECKING:
    from treadle.host.sandbox.running import RunningSandbox


class Plan(Struct, frozen=True, kw_only=True):
    """What the settings ask of a sandbox. All paths are absolute."""

    folders: Sequence[str]  # the project, then the others that commands may write to
    home: str
    state: str  # Treadle's own folder
    temp: str
    cache: str
    outputs: Sequence[str]  # the session's saved outputs, then other read-only parts of `state`
    credentials: Sequence[str]
    config: Sequence[str]  # settings, hooks and the like, wherever they are
    bans: Sequence[Rule]  # deny rules about paths
    local_ports: Sequence[int]  # this machine's ports that commands may reach
    env: dict[str, str]
    kept_variables: list[str]  # passed to commands, though they look secret
    redactor: Redactor
    is_read_only: bool = False  # whether even the `folders` are read-only
    is_for_a_user: bool = False  # who is not the owner of this machine
    shown: Sequence[str] = ()  # read-only folders inside those that are hidden from that user
    role_bans: Callable[[], Sequence[Rule]] = tuple  # as the user's roles are now


class LazySandbox:
    """Implements `core.protocols.Sandbox`."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.running: RunningSandbox | None = None

    async def prepare(self, doorkeeper: Doorkeeper) -> bool:
        from treadle.host.sandbox.running import RunningSandbox

        self.running = self.running or RunningSandbox(self.plan, doorkeeper)
        return await self.running.prepare()

    def check(self) -> None:
        if self.running:
            self.running.check()

    def accept(self) -> None:
        if self.running:
            self.running.accept()

    def remarks(self, command: str, output: str) -> list[str]:
        return self.running.remarks(command, output) if self.running else []

    def is_blamed_in(self, remarks: Sequence[str]) -> bool:
        return self.running is not None and self.running.is_blamed_in(remarks)

    def real_name(self, path: str) -> str:
        """Where a path that a command names lies outside the sandbox. It differs only for a private /tmp."""
        return self.running.real_name(path) if self.running else path
