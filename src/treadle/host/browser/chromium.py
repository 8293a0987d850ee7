"""Starts the browser through Playwright, whose driver ends it as soon as Treadle's end of their pipe closes."""

import asyncio
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from playwright.async_api import BrowserContext, Error, async_playwright

from treadle.core.errors import ToolError
from treadle.core.text import one_line
from treadle.host.browser.traffic import BrowserProxy

_START_SECONDS = 60
_CLOSE_SECONDS = 5
_PROXY = "treadle-proxy.invalid"
_FLAGS = (
    # No name or address but the proxy's resolves, so nothing can go round it.
    f"--host-resolver-rules=MAP {_PROXY} 127.0.0.1, MAP * ~NOTFOUND",
    # Pages get the proxy through their context. The browser's own calls to its maker get one that leads nowhere.
    "--proxy-server=http://nowhere.invalid",
    "--autofill-server-url=http://nowhere.invalid:1/",  # it is told of each form, unless its port is a banned one
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-auto-reload",
    "--disable-gpu",
    "--allow-insecure-localhost",
)
_PASSED = ("LANG", "LC_", "TZ", "LD_LIBRARY_PATH", "FONTCONFIG_")


class HeadlessChromium:
    """Implements `core.browsers.Chromium`."""

    def __init__(self, program: str, traffic: BrowserProxy, env: Mapping[str, str], *, sandbox: bool) -> None:
        self.traffic = traffic
        self.has_sandbox = sandbox and os.geteuid() != 0  # as root, it cannot start with one
        self.program, self.version = program, ""
        self._env = env
        self._closing = AsyncExitStack()

    async def start(self) -> BrowserContext:
        port = await self.traffic.start()
        self._closing.push_async_callback(self.traffic.close)
        env = self._private_env()
        playwright = await (driver := async_playwright()).start()
        _hush_death_of(driver)
        self._closing.push_async_callback(playwright.stop)
        try:
            browser = await playwright.chromium.launch(
                executable_path=self.program,
                args=_FLAGS,
                env={**env},
                chromium_sandbox=self.has_sandbox,
                handle_sigint=False,  # Ctrl-C interrupts a run, and the session goes on
                timeout=_START_SECONDS * 1000,
            )
            self.version = browser.version
            return await browser.new_context(
                proxy={"server": f"http://{_PROXY}:{port}", "bypass": "<-loopback>"}, accept_downloads=False
            )
        except Error as error:
            raise ToolError(f"{self.program} could not start: {_cause(error.message)}") from None

    async def close(self) -> None:
        """Playwright kills a browser that does not end by itself, but need not be waited for."""
        with suppress(TimeoutError, Error):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._closing.aclose()

    def _private_env(self) -> dict[str, str]:
        """With a home of its own, which has the user's fonts, and none of their certificates or settings."""
        home = Path(tempfile.gettempdir(), f"treadle-{os.urandom(6).hex()}")
        home.mkdir(0o700)
        self._closing.callback(shutil.rmtree, home, ignore_errors=True)
        lock = os.open(home, os.O_RDONLY)  # once that is gone, as after a kill, a sandbox sweeps the folder away
        self._closing.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_SH)
        (home / ".fonts").mkdir()
        for number, fonts in enumerate((".fonts", ".local/share/fonts")):
            (home / f".fonts/{number}").symlink_to(Path.home() / fonts)
        for opener in ("xdg-open", "xdg-email"):  # or a link such as mailto: would start one of the user's programs
            (home / opener).symlink_to(shutil.which("true") or "/usr/bin/true")
        env = {name: value for name, value in self._env.items() if name.startswith(_PASSED)}
        # The browser's start script must not find its programs in a folder that commands can write to.
        return env | {"HOME": str(home), "PATH": f"{home}:{os.defpath}"}


def _hush_death_of(driver: Any) -> None:
    """Playwright puts that news in a future that it never reads, and asyncio would print it over the screen."""
    with suppress(AttributeError):  # it is private, so another version may differ
        driver._client._transport.on_error_future.add_done_callback(lambda news: news.cancelled() or news.exception())


def _cause(message: str) -> str:
    if re.search("(?i)sandboxing failed|no usable sandbox", message):
        return "its own sandbox does not work here. Install the system's package, or set browser.sandbox to false."
    complaints = re.findall(r"\[err\] (.+)", message)
    return one_line(complaints[-1] if complaints else message.partition("\n")[0].partition(": ")[2], 300)
