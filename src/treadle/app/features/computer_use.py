"""Gives the Browser tool its browser, and the Desktop tool its display."""

from functools import partial
from typing import TYPE_CHECKING

from treadle.app.settings import Loaded
from treadle.app.settings.credentials import given_variables
from treadle.app.setup import Setup
from treadle.core.errors import TreadleError
from treadle.core.extension import Extension
from treadle.features.browser import Browser
from treadle.host.machine import Machine

if TYPE_CHECKING:
    from treadle.core.screens import Screen
    from treadle.host.browser.chromium import HeadlessChromium


def computer_features(setup: Setup) -> list[Extension]:
    extensions: list[Extension] = [
        Browser(setup.loaded.settings.browser, partial(new_browser, setup.host, setup.loaded))
    ]
    if setup.loaded.settings.desktop.enabled:
        from treadle.features.desktop.tool import Desktop

        display = display_of(setup.loaded)
        extensions.append(Desktop(display, partial(open_screen, display)))
    return extensions


def new_browser(machine: Machine, loaded: Loaded) -> "HeadlessChromium":
    """A browser that has yet to start."""
    from treadle.core.extras import require_extra
    from treadle.host.browser.finding import find_chromium

    require_extra("browser", "The Browser tool", "playwright", "PIL")
    settings = loaded.settings
    program = find_chromium(machine, settings.browser.path)
    from treadle.host.browser.chromium import HeadlessChromium
    from treadle.host.browser.traffic import BrowserProxy

    proxy = BrowserProxy(machine, settings.sandbox.network.local_ports)
    return HeadlessChromium(program, proxy, machine.env, sandbox=settings.browser.sandbox)


def display_of(loaded: Loaded) -> str:
    return loaded.settings.desktop.display or given_variables(loaded).get("DISPLAY", "")


def open_screen(display: str) -> "Screen":
    from treadle.core.extras import require_extra

    require_extra("desktop", "The Desktop tool", "Xlib", "PIL")
    if not display:
        raise TreadleError("There is no X display. Set desktop.display or $DISPLAY.")
    from treadle.host.desktop.screen import XScreen

    return XScreen(display)
