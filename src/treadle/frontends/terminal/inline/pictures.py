"""Pictures from the clipboard, and files that were dragged onto the terminal."""

import asyncio
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from treadle.core import threads
from treadle.core.errors import TreadleError

_SECONDS = 5
_PICTURES = "png|jpe?g|gif|webp|bmp|tiff?|avif"
_OTHERS = "pdf|wav|mp3|flac|ogg|m4a|mp4|mov|webm|avi"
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
            return await _fitted(data)
    raise TreadleError("The clipboard holds no picture.")


def dragged_path(pasted: str) -> str | None:
    """Terminals quote or escape a dragged file's path, or give it as a URL."""
    text = pasted.strip()
    if len(text) > 4_000 or not re.fullmatch(rf"(?i)['\"]?(/|~/|file://).*\.({_PICTURES}|{_OTHERS})['\"]?", text):
        return None
    names = [text, unquote(text.removeprefix("file://"))]
    with suppress(ValueError):
        names += shlex.split(text)[:1] if len(shlex.split(text)) == 1 else []
    return next(filter(os.path.isfile, map(os.path.expanduser, names)), None)


def is_picture(path: str) -> bool:
    return bool(re.search(rf"(?i)\.({_PICTURES})$", path))


def file_picture(path: str) -> bytes:
    from treadle.core.pictures import fitted

    with open(path, "rb") as file:
        return fitted(file).data


async def _fitted(data: bytes) -> bytes:
    from treadle.core.pictures import Fitted, fitted

    picture: Fitted = await threads.call(fitted, data)
    return picture.data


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
