"""Finds the Chromium or Chrome that is installed."""

import os
from glob import escape, glob

from treadle.core.errors import TreadleError
from treadle.core.protocols import Host

_NAMES = ("chromium", "google-chrome-stable", "google-chrome", "chromium-browser", "chrome", "microsoft-edge")
_MAC_APPS = ("Google Chrome", "Chromium", "Microsoft Edge")
_PLACES = (
    "/opt/google/chrome/chrome",
    "/snap/bin/chromium",
    *(f"{home}/Applications/{name}.app/Contents/MacOS/{name}" for home in ("", "~") for name in _MAC_APPS),
    "~/.cache/ms-playwright/chromium-*/chrome-linux*/chrome",
    "~/Library/Caches/ms-playwright/chromium-*/chrome-mac*/*.app/Contents/MacOS/*",
)


def find_chromium(host: Host, setting: str) -> str:
    if setting:
        program = str(host.root / os.path.expanduser(setting)) if os.sep in setting else host.which(setting)
        if not (program and _is_program(program)):
            raise TreadleError(f"The setting browser.path names {setting}, which is not a program.")
        return program
    if program := next(filter(None, map(host.which, _NAMES)), None):
        return program
    for place in _PLACES:
        if found := list(filter(_is_program, glob(place.replace("~", escape(os.path.expanduser("~")))))):
            return max(found)
    raise TreadleError("No Chromium or Chrome was found. Install one, or name it in the setting browser.path.")


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
