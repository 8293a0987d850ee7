"""The local model: set it up if need be, lease its server, and ask it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from msgspec.structs import replace

from treadle.core.errors import NoModelError
from treadle.core.events import Progress
from treadle.core.messages import Reply, Request
from treadle.core.protocols import Publish
from treadle.host.http import Http
from treadle.host.locks import locked
from treadle.providers.endpoint import Endpoint
from treadle.providers.hub import Hub
from treadle.providers.local.runtime import Runtime
from treadle.providers.local.server import Server
from treadle.providers.local.weights import Weights
from treadle.providers.local.wire import ConstrainedWire
from treadle.providers.profiles import Profile
from treadle.providers.streaming import StreamingModel
from treadle.providers.wires.chat import ChatWire
from treadle.providers.wires.wire import Wire
from treadle.store.home import make_private_folder, treadle_home

_IDLE_SECONDS = 600  # a CPU can take this long over a full window, or over another run's request


class LocalModel:
    """Implements `core.protocols.Model`."""

    def __init__(self, name: str, profile: Profile, env: Mapping[str, str], *, may_download: bool) -> None:
        self._folder = treadle_home() / "local"
        self._env, self._window = env, profile.window
        self._weights, self._runtime = Weights(name, self._folder), Runtime(self._folder, env)
        if not may_download and not (self._weights.ready() and self._runtime.ready()):
            raise NoModelError(
                "No model is set up. Either set a key, such as ANTHROPIC_API_KEY, OPENAI_API_KEY or DEEPSEEK_API_KEY, "
                "or pass --model local to download a small model (a few GB) that needs none."
            )
        self.name = f"local/{self._weights.name}".rstrip("/")
        self._http = Http(env)
        self._server: Server | None = None
        self.wire: Wire = (ConstrainedWire if profile.steps_by_schema else ChatWire)("local", self.name, profile)
        self._chat = StreamingModel(self.wire, Endpoint("", ""), env, idle_seconds=_IDLE_SECONDS)

    async def reply(self, request: Request, publish: Publish) -> Reply:
        async with self.served(publish) as server:
            return replace(await server.reply(request, publish), model=self.name)

    @asynccontextmanager
    async def served(self, publish: Publish) -> AsyncIterator[StreamingModel]:
        self._server = self._server or await self._set_up(publish)
        async with self._server.lease(self._http, publish) as endpoint:
            self._chat.endpoint = endpoint
            yield self._chat

    async def close(self) -> None:
        await self._chat.close()
        await self._http.close()

    async def _set_up(self, publish: Publish) -> Server:
        program, weights = self._runtime.ready(), self._weights.ready()
        if not (program and weights):
            lock = make_private_folder(self._folder) / "setup.lock"
            async with locked(lock, waiting=lambda: publish(Progress("Waiting for another run's set-up"))):
                program = self._runtime.ready() or await self._runtime.install(self._http, publish)
                weights = self._weights.ready() or await self._weights.fetch(Hub(self._http, self._env), publish)
        self.name = f"local/{self._weights.name}"
        return Server(self._folder, program, weights, self._window, self._env)
