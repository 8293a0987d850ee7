"""A session's sandbox, from its start to its end."""

import asyncio
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from treadle.core import threads
from treadle.core.errors import ToolError, describe
from treadle.core.protocols import Doorkeeper
from treadle.host.listeners import Way
from treadle.host.processes import Processes
from treadle.host.sandbox import Plan, environment
from treadle.host.sandbox.guard import Guard
from treadle.host.sandbox.mechanism import Mechanism, NotInstalledError, UnsettledError
from treadle.host.sandbox.ports import ShownPorts
from treadle.host.sandbox.private_folders import PrivateFolders
from treadle.host.sandbox.proxy import Proxy
from treadle.host.sandbox.survey import MOST_FOLDERS
from treadle.host.sandbox.walls import Walls

START_SECONDS = 15

_WAY_OUT = "If the task needs that, call Bash again with dangerouslyDisableSandbox, and the user will be asked."
_NO_WAY_OUT = "No command can leave the sandbox here. If the task needs that, tell the user."
_FILE_LIMITS = (
    "Commands can write only in the project and $TMPDIR, and not to git's hooks and config or to agent config. "
    "Credentials and banned files are hidden."
)
_NETWORK_LIMITS = (
    "Commands reach only their own servers, allowed domains by HTTP(S) through $HTTPS_PROXY, "
    "and the ports in the user's setting sandbox.network.localPorts."
)
_FILE_TROUBLE = r"(?i)read-only file system|permission denied|operation not permitted|resource busy|EROFS|EACCES|EPERM"
_NETWORK_TROUBLE = (
    r"(?i)network is unreachable|could not resolve|name resolution|connection refused|ECONNREFUSED|EAI_AGAIN"
    r"|(couldn't|failed to|cannot) connect"
)


class RunningSandbox:
    def __init__(self, plan: Plan, doorkeeper: Doorkeeper) -> None:
        self.env: Mapping[str, str] = {}
        self.mechanism: Mechanism | None = None
        self.failures: list[str] = []  # why each better mechanism is not in use
        self.walls = Walls()
        self._plan, self._doorkeeper = plan, doorkeeper
        self._processes: Processes | None = None
        self._remarks: dict[str, None] = {}
        self._guard = Guard(plan, self._tell_both)
        self._folders = PrivateFolders(plan)
        self._ports: ShownPorts | None = None
        self._proxy = Proxy(doorkeeper, plan.env, self._remark, is_for_a_user=plan.is_for_a_user)
        self._one_at_a_time = asyncio.Lock()
        self._advice = _NO_WAY_OUT if plan.is_for_a_user else _WAY_OUT
        self._role_bans = plan.role_bans()
        self._guard.survey.ban([*plan.bans, *self._role_bans])
        self._has_probed = False
        self._may_have_written = False

    @property
    def is_busy(self) -> bool:
        return self._processes is not None and self._processes.is_busy

    @property
    def _is_in_use(self) -> bool:
        return self._processes is not None and (self._processes.is_busy or self._processes.has_services)

    async def prepare(self) -> bool:
        async with self._one_at_a_time:
            if not self._has_probed:
                await self._probe()
            elif self.mechanism:
                self.check()
                has_other_bans = self._follow_the_roles()
                self.accept()
                alive = self._processes and not self._processes.broken and not has_other_bans
                if not (alive and await self.mechanism.update(self.walls, is_busy=self._is_in_use)):
                    await self._restart(self.mechanism)
        return self.mechanism is not None

    def admit(self) -> Processes:
        """The keeper, for a process that is about to start."""
        if not self._processes or self._processes.broken:
            raise ToolError("The sandbox is not running, so the command did not run. Try again.")
        self._may_have_written = True
        if self._ports and not self._plan.is_for_a_user:  # on a shared machine, a port is open to everybody
            self._ports.watch()
        return self._processes

    def way_to(self, port: int) -> Way | None:
        """To a server in the sandbox, if one listens on the port."""
        if not self._processes or self._processes.broken:
            return None
        if self._ports:
            return partial(self._ports.connect, port) if port in self._ports.listening() else None
        return self._processes.own_ports.way_to(port) if port != self._proxy.port else None

    def accept(self) -> None:
        if self.mechanism:
            self.walls = self._guard.watch()

    def check(self) -> None:
        if self._may_have_written:
            self._may_have_written = self._is_in_use
            self._guard.check()

    def remarks(self, command: str, output: str) -> list[str]:
        remarks, self._remarks = list(self._remarks), {}
        end = output[-4_000:]
        if remarks:
            is_blocked = any("blocked" in remark or "not allow" in remark for remark in remarks)
            return [*remarks[:10], self._advice] if is_blocked else remarks[:10]
        for trouble, limits in ((_FILE_TROUBLE, _FILE_LIMITS), (_NETWORK_TROUBLE, _NETWORK_LIMITS)):
            if re.search(trouble, end):
                return [f"The sandbox may be the cause. {limits} {self._advice}"]
        if "/tmp/" in command and "No such file" in end and self.real_name("/tmp") != "/tmp":
            way = "" if self._plan.is_for_a_user else " Use Read for a file in the real one."
            return [f"The sandbox has a /tmp of its own.{way}"]
        return []

    def is_blamed_in(self, remarks: Sequence[str]) -> bool:
        return remarks[-1].endswith(self._advice)

    def real_name(self, path: str) -> str:
        return self.mechanism.real_name(path, self.walls) if self.mechanism else path

    async def close(self) -> None:
        await self._stop()
        self.check()
        await threads.call(self._folders.clean_up)

    def _follow_the_roles(self) -> bool:
        """Returns whether the roles' bans have changed. A wall can be taken down only by a restart."""
        before, self._role_bans = self._role_bans, self._plan.role_bans()
        if before != self._role_bans:
            self._guard.survey.ban([*self._plan.bans, *self._role_bans])
        return before != self._role_bans

    async def _probe(self) -> None:
        self._folders.make()
        environment.set_up(self._plan)
        self.walls = await threads.call(self._guard.watch)
        if self._guard.survey.size >= MOST_FOLDERS:
            self._doorkeeper.warn(
                f"Past the nearest {MOST_FOLDERS:,} folders, the sandbox guards no banned file or .git."
            )
        is_surprising = False
        for kind in _mechanisms():
            try:
                await self._start(mechanism := kind(self._plan, self._remark))
            except UnsettledError:
                await self._stop()
                raise
            except (OSError, ToolError, NotInstalledError) as error:
                self.failures.append(f"{kind.name} cannot start: {describe(error).rstrip('.')}.")
                is_surprising |= not isinstance(error, NotInstalledError)
                await self._stop()
            else:
                self.mechanism = mechanism
                break
        self._has_probed = True
        if not self.mechanism:
            choice = "Each command that does more than read needs approval, unless you set sandbox.enabled to false."
            if self._plan.is_for_a_user:
                choice = "A session that works for a user can run no command."
            self._doorkeeper.warn(f"There is no sandbox. {' '.join(self.failures)} {choice}")
        elif is_surprising:
            self._doorkeeper.warn(f"{' '.join(self.failures)} The sandbox uses {self.mechanism.name} instead.")

    async def _start(self, mechanism: Mechanism) -> None:
        await self._stop()
        processes = self._processes = Processes(mechanism.launcher(self.walls), on_idle=self.check)
        try:
            async with asyncio.timeout(START_SECONDS):
                await self._proxy.start(processes, self._plan.local_ports if mechanism.has_namespaces else ())
                await mechanism.confine(processes, self.walls, self._proxy.port)
        except BaseException as error:
            processes.kill()
            if isinstance(error, TimeoutError):
                raise ToolError(f"it gave no answer in {START_SECONDS} s") from None
            raise
        self.env = environment.variables(self._plan, self._proxy.port, has_own_tmp=mechanism.has_namespaces)
        if mechanism.has_namespaces:
            self._ports = ShownPorts(processes, {self._proxy.port, *self._plan.local_ports}, self._remark)

    async def _restart(self, mechanism: Mechanism) -> None:
        if self.is_busy:
            self._remark("The sandbox had to restart, which ended all background commands. Start them again.")
        await self._start(mechanism)

    async def _stop(self) -> None:
        await self._proxy.close()
        if self._ports:
            await self._ports.close()
        if self._processes:
            await self._processes.close()

    def _remark(self, text: str) -> None:
        if len(self._remarks) < 100:
            self._remarks[text] = None

    def _tell_both(self, text: str) -> None:
        self._remark(text)
        self._doorkeeper.warn(text)


def _mechanisms() -> Iterator[type[Mechanism]]:
    if sys.platform == "darwin":
        from treadle.host.sandbox.seatbelt import Seatbelt

        yield Seatbelt
    else:
        from treadle.host.sandbox.bubblewrap import Bubblewrap

        yield Bubblewrap
        from treadle.host.sandbox.landlock import Landlock

        yield Landlock
