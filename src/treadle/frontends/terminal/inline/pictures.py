"""Pictures from the clipboard, or from a file that was dragged onto the terminal."""

import asyncio
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from treadle.core.errors import TreadleError
from treadle.core.pictures import LARGEST, format_of

_SECONDS = 5
_FROM_WINDOWS = (
    "Add-Type -AssemblyName System.Windows.Forms; $picture = [Windows.Forms.Clipboard]::GetImage(); if ($picture) { "
    "$bytes = New-Object IO.MemoryStream; $picture.Save($bytes, [Drawing.Imaging.ImageFormat]::Png); "
    "'PNGf' + [BitConverter]::ToString($bytes.ToArray()).Replace('-', '') }"
)


async def clipboard_picture() -> bytes:
    readers = [argv for argv in _readers() if shutil.which(argv[0])]
    if not readers:
        raise TreadleError("No clipboard can be read here. Install wl-clipboard or xclip, or paste the picture's path.")
    for argv in readers:
        data = await _output_of(argv)
        if in_hex := re.match(rb".{0,12}PNGf((?:[0-9A-F]{2})+)", data):  # as osascript prints it
            data = bytes.fromhex(in_hex[1].decode())
        if data:
            format_of(data)
            return data
    raise TreadleError("The clipboard holds no picture.")


def picture_path(pasted: str) -> str | None:
    """Terminals quote or escape a dragged file's path, or give it as a URL."""
    text = pasted.strip()
    if len(text) > 4_000 or not re.fullmatch(r"(?i)['\"]?(/|~/|file://).*\.(png|jpe?g|gif|webp)['\"]?", text):
        return None
    names = [text, unquote(text.removeprefix("file://"))]
    with suppress(ValueError):
        names += shlex.split(text)[:1] if len(shlex.split(text)) == 1 else []
    return next(filter(os.path.isfile, map(os.path.expanduser, names)), None)


def file_picture(path: str) -> bytes:
    with open(path, "rb") as file:
        data = file.read(LARGEST + 1)
    format_of(data)
    return data


def _readers() -> Iterator[list[str]]:
    if sys.platform == "darwin":
        yield ["osascript", "-e", "the clipboard as «class PNGf»"]
    if os.environ.get("WAYLAND_DISPLAY"):
        yield ["wl-paste", "--type", "image/png"]
    if os.environ.get("DISPLAY"):
        yield ["xclip", "-selection", "clipboard", "-target", "image/png", "-out"]
    if os.environ.get("WSL_DISTRO_NAME"):
        yield ["powershell.exe", "-NoProfile", "-STA", "-Command", _FROM_WINDOWS]


async def _output_of(argv: list[str]) -> bytes:
    nothing, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*argv, stdin=nothing, stdout=pipe, stderr=nothing)
    try:
        data, _ = await asyncio.wait_for(process.communicate(), _SECONDS)
    except TimeoutError:
        return b""
    finally:
        if process.returncode is None:
            process.kill()
    return b"" if process.returncode else data
