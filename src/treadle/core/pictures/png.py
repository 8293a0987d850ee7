"""The parts of a PNG, and a crude way to shrink one that needs no library."""

import math
import struct
import zlib
from collections.abc import Iterator
from itertools import accumulate

MOST_SHRUNK = 32_000_000  # bytes of pixels; the slowest filter takes Python about a second for each 3 MB
MOST_PARTS = 100_000  # chunks, or segments of a JPEG. Each costs memory, and a real picture has a few thousand at most

_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type


def chunks_of(png: bytes) -> Iterator[bytes]:
    """Browsers skip an optional chunk, such as a colour profile, whose checksum is wrong. So does this."""
    at = 8
    for _ in range(MOST_PARTS):
        chunk = png[at : at + 12 + int.from_bytes(png[at : at + 4])]
        if not chunk[4:5].islower() or is_sound(chunk):
            yield chunk
        at += len(chunk)
        if at >= len(png) or chunk[4:8] == b"IEND":
            return
    raise ValueError("it has too many chunks")


def is_sound(chunk: bytes) -> bool:
    return len(chunk) >= 12 and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])


def can_shrink(png: bytes) -> bool:
    width, height, depth, colour, _, _, is_interlaced = struct.unpack(">IIBBBBB", png[16:29])
    return depth == 8 and not is_interlaced and (width * _CHANNELS[colour] + 1) * height <= MOST_SHRUNK


def shrunk(png: bytes, step: int) -> bytes:
    """Every `step`th pixel of every `step`th row."""
    chunks = list(chunks_of(png))
    width, height = struct.unpack(">II", png[16:24])
    channels = _CHANNELS[png[25]]
    length = width * channels + 1  # of a row, which starts with the number of its filter
    size = math.ceil(width / step), math.ceil(height / step)
    packed = b"".join(chunk[8:-4] for chunk in chunks if chunk[4:8] == b"IDAT")
    if len(rows := zlib.decompressobj().decompress(packed, length * height)) < length * height:
        raise ValueError("rows are missing")
    planes, kept = [bytes(width)] * channels, bytearray()
    for number in range(height):
        row = rows[number * length : (number + 1) * length]
        planes = [_unfiltered(row[0], row[1 + place :: channels], above) for place, above in enumerate(planes)]
        if number % step == 0:
            line = bytearray(size[0] * channels + 1)
            for place, plane in enumerate(planes):
                line[1 + place :: channels] = plane[::step]
            kept += line
    colours = b"".join(chunk for chunk in chunks if chunk[4:8] in (b"PLTE", b"tRNS"))
    header = _chunk(b"IHDR" + struct.pack(">II", *size) + png[24:29])
    return png[:8] + header + colours + _chunk(b"IDAT" + zlib.compress(kept)) + _chunk(b"IEND")


def _chunk(body: bytes) -> bytes:
    return (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)


def _unfiltered(method: int, changes: bytes, above: bytes) -> bytes:
    """One channel of a row, by section 9 of the PNG specification."""
    match method:
        case 0:
            return changes
        case 1:
            return bytes(total & 255 for total in accumulate(changes))
        case 2:
            return bytes((change + up) & 255 for change, up in zip(changes, above, strict=True))
        case 3 | 4:
            levels, left, corner = bytearray(), 0, 0
            for change, up in zip(changes, above, strict=True):
                if method == 3:
                    left = (left + up) // 2
                elif up != corner:  # Paeth's guess is otherwise the left one
                    to_left, to_up, to_corner = abs(up - corner), abs(left - corner), abs(left + up - 2 * corner)
                    left = left if to_left <= min(to_up, to_corner) else up if to_up <= to_corner else corner
                left, corner = (left + change) & 255, up
                levels.append(left)
            return bytes(levels)
    raise ValueError("unknown filter")
