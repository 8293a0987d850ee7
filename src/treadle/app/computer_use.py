"""Gives the Desktop tool its display."""

from functools import partial
from typing import TYPE_CHECKING

from treadle.app.credentials import given_variables
from treadle.app.settings import Loaded
from treadle.app.setup import Setup
from treadle.core.errors import TreadleError
from treadle.core.extension import Extension

if TYPE_CHECKING:
    from treadle.core.screens import Screen


def computer_features(setup: Setup) -> list[Extension]:
    extensions: list[Extension] = []
    if setup.loaded.settings.desktop.enabled:
        from treadle.features.desktop.tool import Desktop

        display = display_of(setup.loaded)
        extensions.append(Desktop(display, partial(open_screen, display)))
    return extensions


def display_of(loaded: Loaded) -> str:
    return loaded.settings.desktop.display or given_variables(loaded).get("DISPLAY", "")


def open_screen(display: str) -> "Screen":
    from treadle.host.extras import require_extra

    require_extra("desktop", "The Desktop tool", "Xlib")
    if not display:
        raise TreadleError("There is no X display. Set desktop.display or $DISPLAY.")
    from treadle.host.desktop.screen import XScreen

    return XScreen(display)
