"""One configured server: what it offers, its state, and the connection that comes and goes."""

import asyncio
import contextvars
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from treadle.core.context import Context
from treadle.core.errors import ToolError, TreadleError, describe
from treadle.core.messages import Json
from treadle.core.text import one_line, some
from treadle.features.mcp import config as configs
from treadle.features.mcp.naming import full_names
from treadle.features.mcp.offers import Definition, Offer, Record
from treadle.features.mcp.services import AppServices

if TYPE_CHECKING:
    from treadle.features.mcp.active_call import ActiveCall
    from treadle.features.mcp.client.connection import Connection

T = TypeVar("T")
State = Literal["pending", "connected", "failed", "needs-auth", "disabled"]

SECONDS_TO_START = 30
SECONDS_OF_SILENCE = 600
JUST_CHANGED = "The server has just changed this tool, so it did not run. Call it again."

_RETRY_AFTER = (1, 2, 4, 8, 16)  # seconds
_STEADY_SECONDS = 60  # a connection that lasts this long earns its retries again
_FRESH_SECONDS = 2  # for so long, a failure to start is reported without another try
_SECONDS_TO_CLOSE = 0.5
_SECONDS_FOR_REFUSALS = 2  # for the other requests of a forgotten session to be refused too
_MOST_LOGINS = 2  # for one request: the first, and one for more scopes
_KEPT_LINES = 50
_NEEDS_LOGIN = "It needs a login."


class LoginNeededError(ToolError):
    def __init__(self, challenge: Any = None) -> None:
        super().__init__(_NEEDS_LOGIN)
        self.challenge = challenge


class LostError(ToolError):
    """The connection ended during a request."""


class StartTimeoutError(ToolError):
    """The server did not connect in time."""


class SessionExpiredError(ToolError):
    """The server no longer knows the session, and has done nothing."""


class Server:
    def __init__(self, name: str, prefix: str, source: str, entry: Any, services: AppServices) -> None:
        self.name, self.prefix, self.source, self.services = name, prefix, source, services
        self.state: State = "pending"
        self.fault = ""
        self.log: deque[str] = deque(maxlen=_KEPT_LINES)
        self.active_calls: list[ActiveCall] = []
        self.followed: set[str] = set()  # resources that have been read
        self.updated: set[str] = set()  # those of them that have changed since
        self.program = ""  # found once, so that nothing that is put on PATH later can take its place
        self.start_seconds = configs.seconds_in(services.host.env, "MCP_TIMEOUT", SECONDS_TO_START)
        self.overlong: dict[str, int] = {}  # the kinds of list that were cut short, with how many items were kept
        self.about: Json = {}  # its name and version, once it has connected
        self._entry = entry
        self._memory = services.memory_of(name)
        self._connection: Connection | None = None
        self._challenge: Any = None
        self._task: asyncio.Task[None] | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._retries = 0
        self._waited_in_vain_at = -math.inf
        self._settled = asyncio.Event()
        self._reopening = asyncio.Lock()
        self._adopt(self._memory.read())
        try:
            self.config, self.is_valid = configs.parse(entry, services.host.env), True
        except TreadleError as error:
            self.config, self.is_valid = configs.Config(), False
            self._fail(self._with_clues(f"{error} It is set in {source}."))
        services.hide(self.config.secrets())

    @property
    def offer(self) -> Offer:
        return self._record.offer or Offer()

    @property
    def is_known(self) -> bool:
        return self._record.offer is not None

    @property
    def is_starting(self) -> bool:
        return self.state == "pending"

    @property
    def is_listed(self) -> bool:
        """A program waits for its own servers before the first request, which can then list their tools."""
        return self.config.type == "sdk"

    @property
    def redefined(self) -> list[Definition]:
        return [tool for tool in self.offer.tools if tool.name in self._record.approved]

    @property
    def approved_instructions(self) -> str:
        return self._record.instructions

    @property
    def has_new_instructions(self) -> bool:
        return self.offer.instructions != self.approved_instructions

    @property
    def prefixes(self) -> tuple[str, str]:
        """The prefix of its tools that the model is told, and the prefix with the server's name as it is written."""
        return self.prefix, f"mcp__{self.name}__"

    def alias_of(self, name: str) -> str:
        """A hook, or a model that has read a server's instructions, may call a tool by its own name."""
        if name in self.tools:
            return name
        own_names = {name.removeprefix(prefix) for prefix in self.prefixes if name.startswith(prefix)}
        return next((alias for alias, tool in self.tools.items() if tool.name in own_names), name)

    def own_name_of(self, alias: str) -> str:
        tool = self.tools.get(alias)
        return f"mcp__{self.name}__{tool.name if tool else alias.removeprefix(self.prefix)}"

    def approved_form(self, tool: Definition) -> Definition:
        return self._record.approved.get(tool.name, tool)

    def approve(self, tools: Sequence[Definition], instructions: str | None = None) -> None:
        self._remember(lambda record: record.approving(tools, instructions))

    def take_offer(self, offer: Offer) -> None:
        if offer != self._record.offer:
            self._remember(lambda record: record.offering(offer))

    def write_log(self, line: str) -> None:
        self.log.append(one_line(line, 500))

    def start(self) -> None:
        if self.is_valid and self.state != "disabled" and (self._task is None or self._task.done()):
            self.state = "pending"
            self._settled.clear()
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())  # it outlives any call

    async def settle(self) -> None:
        """Start it if need be, and wait until it has connected or failed."""
        if time.monotonic() - self._waited_in_vain_at > _FRESH_SECONDS:
            self.start()
            await self._settled.wait()
            self._waited_in_vain_at = -math.inf if self._connection else time.monotonic()
        await self._settled.wait()

    async def restart(self) -> None:
        await self.stop()
        self._retries = 0
        self.start()
        await self._settled.wait()

    async def stop(self) -> None:
        while self._task and self._task.cancel():  # a second time, if a goodbye goes unanswered
            await asyncio.wait([self._task], timeout=_SECONDS_TO_CLOSE)
        if self._retry:
            self._retry.cancel()
        if self.state in ("pending", "connected"):
            self._fail("It was stopped.")

    async def disable(self) -> None:
        await self.stop()
        self._fail("It is turned off for this session.", "disabled")

    async def enable(self) -> None:
        if self.state == "disabled":
            self.state = "failed"
            await self.restart()

    async def log_in(self, show: Callable[[str], None]) -> None:
        """`show` gets the address that is opened in the browser."""
        await self._prepare_login()
        from treadle.features.mcp.oauth import log_in

        await log_in(self, self._challenge, show)
        await self.restart()

    async def log_out(self) -> None:
        await self._prepare_login()
        from treadle.features.mcp.oauth import log_out

        await self.stop()
        await log_out(self)
        self._fail(_NEEDS_LOGIN, "needs-auth")

    async def request(self, context: Context, work: Callable[["Connection", "ActiveCall"], Awaitable[T]]) -> T:
        """A request is sent again only when the server has refused it unread."""
        logins, has_restarted = 0, False
        while True:
            async with self._reopening:
                await self.settle()
            connection = self._connection
            try:
                return await self._request_once(connection, context, work)
            except SessionExpiredError:
                if has_restarted:
                    raise
                has_restarted = True
                await self._reopen(connection)
            except LoginNeededError as need:
                self._challenge = need.challenge or self._challenge
                question = f"Log in to the MCP server {self.name}?"
                if logins == _MOST_LOGINS or await context.ask(question, ["Yes", "No"], own=True) != "Yes":
                    raise self._failure(_NEEDS_LOGIN) from None
                logins += 1
                await self.log_in(lambda address: context.warn(f"Log in at {address}"))

    def report(self, fault: str = "") -> str:
        text = f"The MCP server {self.name} failed. {fault or self.fault}"
        if text.endswith(_NEEDS_LOGIN):
            text += f" Run `treadle mcp login {self.name}`, or `/mcp login {self.name}`."
        return text

    def _failure(self, cause: str = "") -> ToolError:
        return ToolError(self.report(cause), fault="server")

    async def _reopen(self, forgotten: "Connection | None") -> None:
        """Once for all the requests that ran side by side. One that is cut off instead cannot be sent again."""
        async with self._reopening:
            if self._connection is forgotten:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_FOR_REFUSALS):
                        while self.active_calls:
                            await self.active_calls[0].ended.wait()
                await self.restart()

    async def _request_once(
        self,
        connection: "Connection | None",
        context: Context,
        work: Callable[["Connection", "ActiveCall"], Awaitable[T]],
    ) -> T:
        from treadle.features.mcp.active_call import ActiveCall

        if not connection:
            raise LoginNeededError if self.state == "needs-auth" else self._failure()
        usual = configs.seconds_in(self.services.host.env, "MCP_TOOL_TIMEOUT", SECONDS_OF_SILENCE)
        seconds = self.config.timeout / 1000 if self.config.timeout else usual
        deadline = asyncio.timeout(seconds)
        self.active_calls.append(active_call := ActiveCall(context, deadline, seconds))
        try:
            async with deadline:
                return await work(connection, active_call)
        except TimeoutError:
            raise self._failure(f"It said nothing for {seconds:g} s, so the request was cancelled.") from None
        except LostError as loss:
            if self._task and self.state == "connected":  # the cause is on its way
                await asyncio.wait([self._task], timeout=_SECONDS_TO_CLOSE)
            cause = self.fault if self.state == "failed" else str(loss)
            raise ToolError(
                f"{self.report(cause)}\nThe request may have taken effect, and is not sent again.", fault="server"
            ) from None
        finally:
            active_call.end()
            self.active_calls.remove(active_call)

    async def _run(self) -> None:
        connected_at = 0.0

        def take(connection: "Connection") -> None:
            nonlocal connected_at
            connected_at = time.monotonic()
            self._connection = connection
            self.state, self.fault = "connected", ""
            self._settled.set()

        try:
            await self._connect(take)
        except LoginNeededError as need:
            self._challenge = need.challenge
            self._fail(str(need), "needs-auth")
        except Exception as error:
            self._fail(self._with_clues(describe(error)))
            if connected_at or self.config.url:  # a program that cannot start will not do better by itself
                self._retry_later(is_steady=bool(connected_at) and time.monotonic() - connected_at > _STEADY_SECONDS)
        finally:
            self._connection = None

    async def _connect(self, take: Callable[["Connection"], None]) -> None:
        """Goes on for as long as the connection does. A program gets a second start for the other protocol era."""
        from treadle.features.mcp.client.connection import run_connection
        from treadle.features.mcp.process import ServerProcess, find_program

        if self.config.type != "stdio":
            await run_connection(self, None, take, handshake=self.config.type in ("sse", "sdk"))
        self.program = self.program or find_program(self.config, self.services.host)
        last_time = self.offer.needs_handshake
        for handshake in (last_time, not last_time):
            self.log.clear()
            process = ServerProcess(self.write_log)
            await process.start(self.program, self.config, self.services.host)
            try:
                await run_connection(self, process, take, handshake=handshake)
            except asyncio.CancelledError:
                if self._connection:
                    await process.let_finish()
                raise
            except ToolError as error:  # some exit at a request that they do not know
                if handshake != last_time or self._connection or isinstance(error, StartTimeoutError):
                    raise
            finally:
                process.stop()

    async def _prepare_login(self) -> None:
        from treadle.features.mcp.logins import load_sdk

        if not self.config.url:
            raise TreadleError(f"{self.name} is not a remote server, so it has no login.")
        await load_sdk(self)

    def _with_clues(self, fault: str) -> str:
        if self.log and not self.config.url:
            fault += "".join(f"\n{line}" for line in ("Its last output:", *list(self.log)[-8:]))
        if unset := configs.unset_variables(self._entry, self.services.host.env):
            fault += f"\nThese variables are not set: {some(unset)}."
        return fault

    def _fail(self, fault: str, state: State = "failed") -> None:
        self.state, self.fault = state, fault
        self._settled.set()

    def _retry_later(self, *, is_steady: bool) -> None:
        self._retries = 0 if is_steady else self._retries
        if self._retry:
            self._retry.cancel()
        if self._retries < len(_RETRY_AFTER):
            self._retry = asyncio.get_running_loop().call_later(_RETRY_AFTER[self._retries], self.start)
            self._retries += 1

    def _remember(self, change: Callable[[Record], Record]) -> None:
        record = change(self._record)
        with suppress(TreadleError, OSError):  # the session can do without
            record = self._memory.update(change)
        self._adopt(record)

    def _adopt(self, record: Record) -> None:
        self._record = record
        tool_names = full_names(self.prefix, (tool.name for tool in self.offer.tools))
        prompt_names = full_names(self.prefix, (prompt.name for prompt in self.offer.prompts))
        self.tools = {tool_names[tool.name]: tool for tool in self.offer.tools}
        self.prompts = {prompt_names[prompt.name]: prompt for prompt in self.offer.prompts}
