"""A second sandbox, for programs that run the project's code without anybody having approved it."""

import os
from pathlib import Path

from msgspec.structs import replace

from treadle.core.protocols import Permit
from treadle.host.machine import Machine
from treadle.host.sandbox import LazySandbox, Plan


class SealedMachine(Machine):
    """Its sandbox has no network, and can write only to the commands' cache and a temp folder of its own.

    It implements `core.protocols.Doorkeeper` too.
    """

    def __init__(self, root: Path, plan: Plan) -> None:
        """The `plan` is that of the commands' sandbox."""
        temp = f"{os.path.dirname(plan.temp)}/treadle-{os.urandom(6).hex()}"
        self._sealed = LazySandbox(replace(plan, temp=temp, local_ports=(), is_read_only=True))
        super().__init__(root, plan.env, self._sealed)

    async def prepare(self) -> bool:
        """Start the sandbox, or fit it to the files as they now are. False if none can start."""
        return await self._sealed.prepare(self)

    async def permit(self, host: str, port: int) -> Permit:
        return Permit(False, "This sandbox has no network.", False)

    def warn(self, text: str) -> None:
        """The commands' sandbox has the same things to say."""
