"""One warm llama-server for each model, shared by every run that wants it."""

import asyncio
import hashlib
import os
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from treadle.core.errors import ModelError
from treadle.core.events import Progress
from treadle.core.protocols import Publish
from treadle.core.text import one_line
from treadle.host.http import Http, NetworkError
from treadle.host.locks import locked, try_lock
from treadle.providers.endpoint import Endpoint
from treadle.providers.requirements import require_memory
from treadle.providers.vendors import KEY_VARIABLES
from treadle.store.home import make_private_folder

IDLE_SECONDS = 600
_LOADING_SECONDS = 600


class Server:
    def __init__(self, folder: Path, program: Path, weights: Path, window: int, env: Mapping[str, str]) -> None:
        self._weights, self._env = weights, env
        self._command = [str(program), "--model", str(weights), "--ctx-size", str(window), "--host", "127.0.0.1"]
        self._command += ["--parallel", "1", "--jinja", "--no-webui", "--cache-ram", "256"]
        identity = hashlib.sha256(os.fsencode(f"{self._command} {weights.stat().st_mtime_ns}")).hexdigest()[:12]
        self._folder = folder / "servers" / identity
        self._ready_key = ""

    @asynccontextmanager
    async def lease(self, http: Http, publish: Publish) -> AsyncIterator[Endpoint]:
        """The server is up, and stays up, for as long as this is held."""
        lease = make_private_folder(self._folder) / "lease"
        async with locked(lease, shared=True):
            try:
                async with locked(self._folder / "starting"):
                    if not self._is_alive():
                        publish(Progress(f"Loading {self._weights.stem}"))
                        await self._start()
                    port, key = ((self._folder / name).read_text() for name in ("port", "key"))
                    if key != self._ready_key:  # each start has a new one
                        await self._wait_until_ready(http, f"http://127.0.0.1:{port}/health")
                        self._ready_key = key
                yield Endpoint(f"http://127.0.0.1:{port}/v1", key)
            finally:
                lease.touch()

    def _is_alive(self) -> bool:
        with open(self._folder / "alive", "ab") as alive:
            return not try_lock(alive, shared=True)

    async def _start(self) -> None:
        require_memory(self._weights.stat().st_size)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        (self._folder / "port").write_text(port)
        (self._folder / "key").write_text(os.urandom(24).hex())  # in a file, since anyone can read a command line
        idle = self._env.get("TREADLE_LOCAL_IDLE_SECONDS", "")
        warden = [sys.executable, "-I", "-S", str(Path(__file__).with_name("warden.py")), str(self._folder)]
        warden.append(idle if idle.isdecimal() and int(idle) else str(IDLE_SECONDS))
        async with locked(self._folder / "alive") as alive:
            with open(self._folder / "server.log", "wb") as log:  # noqa: ASYNC230 - an empty local file
                process = await asyncio.create_subprocess_exec(
                    *warden,
                    *(*self._command, "--port", port, "--api-key-file", "key"),
                    stdin=alive,  # the lock goes with it
                    stdout=log,
                    stderr=log,
                    cwd=self._folder,
                    env={name: value for name, value in self._env.items() if name not in KEY_VARIABLES},
                    start_new_session=True,
                )
            await process.wait()

    async def _wait_until_ready(self, http: Http, url: str) -> None:
        log = self._folder / "server.log"
        for _ in range(_LOADING_SECONDS * 10):
            with suppress(NetworkError):
                async with http.request("GET", url, patience=30) as response:
                    if response.status == 200:
                        return
            if not self._is_alive():
                lines = log.read_text(errors="replace").splitlines() or ["it said nothing"]
                cause = next((line for line in lines if "error" in line.lower()), lines[-1])
                raise ModelError(f"llama-server ended as it started: {one_line(cause, 300)}. See {log}.")
            await asyncio.sleep(0.1)
        raise ModelError(f"llama-server was not ready after {_LOADING_SECONDS} s. See {log}.")
