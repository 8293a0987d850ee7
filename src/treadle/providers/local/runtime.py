"""Finds llama-server, or installs conda-forge's build of it."""

import asyncio
import itertools
import platform
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from treadle.core.errors import TreadleError, describe
from treadle.core.events import Progress
from treadle.core.protocols import Publish
from treadle.core.text import one_line
from treadle.host.http import Http
from treadle.providers.requirements import require_disk, require_modules

BUILD = 9222  # kernels.SOURCE must match it

_DISK_NEEDED = 2_000_000_000  # at its height, with the packages and perhaps a compiler


class Runtime:
    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self._env = env
        self._folder = folder
        self._prefix = folder / f"llama.cpp-{BUILD}"
        self._stamp = self._prefix / "installed"

    def ready(self) -> Path | None:
        if found := shutil.which("llama-server", path=self._env.get("PATH")):
            return Path(found)
        return self._prefix / "bin" / "llama-server" if self._stamp.exists() else None

    async def install(self, http: Http, publish: Publish) -> Path:
        require_modules("rattler")
        require_disk(self._folder, _DISK_NEEDED)
        scratch = self._folder / "setup"
        shutil.rmtree(self._prefix, ignore_errors=True)  # what an interrupted set-up left

        async def install(specs: Sequence[str], prefix: Path, label: str) -> None:
            await _install_packages(specs, prefix, scratch, self._env, lambda *share: publish(Progress(label, *share)))

        on_x86_linux = (sys.platform, platform.machine()) == ("linux", "x86_64")
        build = "cpu*" if sys.platform == "linux" else "*"
        await install([f"llama.cpp =={BUILD} {build}"], self._prefix, "Installing llama.cpp from conda-forge (once)")
        if on_x86_linux:
            from treadle.providers.local import kernels

            try:
                compiler = shutil.which("g++", path=self._env.get("PATH"))
                if compiler is None:
                    await install(["gxx 14.*"], scratch / "compiler", "Fetching a compiler, to tune it for this CPU")
                    compiler = str(scratch / "compiler" / "bin" / "g++")
                await kernels.rebuild(self._prefix, compiler, scratch, http, self._env, publish)
            except (TreadleError, OSError) as error:
                again = f"To try again, delete {self._prefix}."
                publish(Progress(f"llama.cpp is not tuned for this CPU, and will be slow: {describe(error)} {again}"))
        shutil.rmtree(scratch, ignore_errors=True)
        self._stamp.touch()
        return self._prefix / "bin" / "llama-server"


async def _install_packages(
    specs: Sequence[str], prefix: Path, cache: Path, env: Mapping[str, str], progress: Callable[..., None]
) -> None:
    import rattler

    loop = asyncio.get_running_loop()
    done, total = itertools.count(1), 0

    class Reporter:  # rattler calls only the methods that are there
        def on_transaction_operation_complete(self, operation: int) -> None:
            loop.call_soon_threadsafe(progress, next(done), total)  # called from the installer's threads

    reporter: Any = Reporter()
    progress()
    channel = env.get("TREADLE_CONDA_CHANNEL") or "conda-forge"
    try:
        gateway = rattler.Gateway(cache_dir=cache / "index")
        records = await rattler.solve([channel], specs, gateway, virtual_packages=rattler.VirtualPackage.detect())
        total = len(records)
        await rattler.install(records, prefix, cache / "packages", show_progress=False, reporter=reporter)
    except Exception as error:  # rattler's errors share no base class
        raise TreadleError(
            f"Cannot install {specs[0]} from {channel}: {one_line(str(error), 300)}. "
            "Set TREADLE_CONDA_CHANNEL to a mirror's URL, or put llama-server on PATH."
        ) from None
