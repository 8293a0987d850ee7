"""The pictures that models accept."""

import re
from collections.abc import Sequence

from treadle.core.errors import TreadleError

LARGEST = 3_750_000  # 5 MB once it is base64
LONGEST_SIDE = 8_000
# Every request repeats them all, and a provider that refuses one request would refuse each later one.
MOST_IN_A_CONVERSATION = 20
ROOM_IN_A_CONVERSATION = 18_000_000

_SIGNATURES = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF....WEBP"}
_END_MARKS = {"png": b"IEND", "jpeg": b"\xff\xd9"}
_JPEG_FRAMES = (b"\xff\xc0", b"\xff\xc1", b"\xff\xc2")


def format_of(data: bytes) -> str:
    """Raises for what no model would take."""
    name = next((name for name, signature in _SIGNATURES.items() if re.match(signature, data)), None)
    if name is None:
        raise TreadleError("A picture must be PNG, JPEG, GIF or WebP.")
    if len(data) > LARGEST:
        raise TreadleError(f"The picture is over {LARGEST / 10**6} MB. Crop it or scale it down.")
    if _END_MARKS.get(name, b"") not in data:
        raise TreadleError("The picture is cut short.")
    if max(_sides(name, data)) > LONGEST_SIDE:
        raise TreadleError(f"The picture has a side of over {LONGEST_SIDE:,} pixels. Crop it or scale it down.")
    return name


def _sides(name: str, data: bytes) -> tuple[int, int]:
    """Of the two formats that screenshots and photographs come in."""
    if name == "png":
        return int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
    at = 2
    while name == "jpeg" and data[at : at + 1] == b"\xff":
        if data[at : at + 2] in _JPEG_FRAMES:
            return int.from_bytes(data[at + 5 : at + 7]), int.from_bytes(data[at + 7 : at + 9])
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return 0, 0


def check_room(sizes: Sequence[int]) -> None:
    if len(sizes) > MOST_IN_A_CONVERSATION or sum(sizes) > ROOM_IN_A_CONVERSATION:
        most, megabytes = MOST_IN_A_CONVERSATION, ROOM_IN_A_CONVERSATION // 10**6
        raise TreadleError(f"A conversation holds at most {most} pictures, of {megabytes} MB in all. Start a new one.")
