"""Without Pillow, a picture goes as it is, less a camera's data and any later frames. Providers scale it themselves."""

import io
import math
import re
import struct
import zlib
from contextlib import suppress
from typing import BinaryIO, Literal

from treadle.core.errors import TreadleError
from treadle.core.extras import lacking
from treadle.core.pictures import Fitted, png

LONGEST_SIDE = 8_000  # Anthropic's limits, the strictest
LARGEST = 3_750_000  # bytes, which are 5 MB as base64

_LARGEST_READ = 40_000_000
_TOO_LARGE = f"A picture of over {LONGEST_SIDE:,} pixels a side or {LARGEST / 10**6} MB"
_JPEG_MARKER = re.compile(rb"\xff[^\0\xff\xd0-\xd7]")
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_ONLY_ORIENTATION = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0%c\0\0\0\0\0\0"

_Trimmed = tuple[bytes, tuple[int, int], bool]  # with its size, and whether it had more frames


def trimmed(file: BinaryIO, media_type: str) -> Fitted:
    trim = {"image/png": _png, "image/jpeg": _jpeg, "image/gif": _gif, "image/webp": _webp}.get(media_type)
    if not trim:
        raise TreadleError(lacking("media", "A picture that is not PNG, JPEG, GIF or WebP"))
    if file.seek(0, io.SEEK_END) > _LARGEST_READ:
        raise TreadleError(lacking("media", _TOO_LARGE))
    file.seek(0)
    try:
        data, original, has_more_frames = trim(file.read())
        if not min(shown := original):
            raise ValueError("it is empty")
        step = max(math.ceil(max(original) / LONGEST_SIDE), 2)
        while (max(shown) > LONGEST_SIDE or len(data) > LARGEST) and trim is _png and png.can_shrink(data):
            data, shown, _ = _png(png.shrunk(data, step))
            step = 2
    except (ValueError, LookupError, struct.error, zlib.error):
        raise TreadleError("The picture is damaged. It is cut short, or a part of it cannot be read.") from None
    if max(shown) > LONGEST_SIDE or len(data) > LARGEST:
        raise TreadleError(lacking("media", _TOO_LARGE))
    return Fitted(data, media_type, original, shown, has_more_frames)


def _png(data: bytes) -> _Trimmed:
    chunks = list(png.chunks_of(data))
    kinds = [chunk[4:8] for chunk in chunks]
    if (kinds[0], kinds[-1]) != (b"IHDR", b"IEND") or b"IDAT" not in kinds or not all(map(png.is_sound, chunks)):
        raise ValueError("a chunk is wrong")
    kept = (one for one in chunks if one[4:8] not in (b"eXIf", b"acTL", b"fcTL", b"fdAT", b"tEXt", b"zTXt", b"iTXt"))
    return data[:8] + b"".join(kept), struct.unpack(">II", data[16:24]), b"fdAT" in kinds


def _jpeg(data: bytes) -> _Trimmed:
    """Of its metadata only the colours' meaning stays, and which way is up, since the pixels cannot be turned."""
    kept, at, size = [data[:2]], 2, (0, 0)
    while len(kept) < png.MOST_PARTS and (marker := _JPEG_MARKER.search(data, at)):
        kept.append(data[at : marker.start()])  # the pixels, after the start of a scan
        if (kind := marker[0][1]) == 0xD9:
            return b"".join([*kept, marker[0]]), size, False
        at = marker.end() + max(int.from_bytes(data[marker.end() : marker.end() + 2]), 2)
        segment = data[marker.start() : at]
        if kind in _JPEG_FRAMES:
            size = struct.unpack(">HH", segment[5:9])[::-1]
        if segment[4:10] == b"Exif\0\0" and 1 < (orientation := _orientation(segment[10:])) <= 8:
            kept.append(_ONLY_ORIENTATION % orientation)
        elif kind < 0xE0 or segment[4:].startswith((b"JFIF", b"ICC_PROFILE", b"Adobe")):
            kept.append(segment)
    raise ValueError("it has no end")


def _orientation(exif: bytes) -> int:
    order: Literal["little", "big"] = "little" if exif.startswith(b"II") else "big"
    start = int.from_bytes(exif[4:8], order)
    for at in range(start + 2, start + 2 + 12 * int.from_bytes(exif[start : start + 2], order), 12):
        if at > len(exif) or int.from_bytes(exif[at : at + 2], order) == 0x0112:
            return int.from_bytes(exif[at + 8 : at + 10], order)
    return 1


def _gif(data: bytes) -> _Trimmed:
    """OpenAI refuses an animation."""

    def palette(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    def after_frame(at: int) -> int:
        while data[at] in b"!,":
            is_frame = data[at] == ord(",")
            at += 11 + palette(data[at + 9]) if is_frame else 2
            while data[at]:
                at += data[at] + 1
            at += 1
            if is_frame:
                return at
        raise ValueError("there is no frame")

    end, has_more_frames = after_frame(13 + palette(data[10])), False
    with suppress(ValueError, IndexError):
        has_more_frames = after_frame(end) > end
    return data[:end] + b";", struct.unpack("<HH", data[6:10]), has_more_frames


def _webp(data: bytes) -> _Trimmed:
    chunks, at, end = list[bytes](), 12, 8 + int.from_bytes(data[4:8], "little")
    if end > len(data):
        raise ValueError("it has no end")
    while at < end:
        length = int.from_bytes(data[at + 4 : at + 8], "little")
        chunks.append(data[at : at + 8 + length + length % 2])
        at += 8 + length + length % 2
        if len(chunks) > png.MOST_PARTS:
            raise ValueError("it has too many chunks")
    first = chunks[0]
    if first.startswith(b"VP8X"):
        if first[8] & 0b10:
            raise TreadleError(lacking("media", "An animated WebP"))
        size = int.from_bytes(first[12:15], "little") + 1, int.from_bytes(first[15:18], "little") + 1
        chunks[0] = first[:8] + bytes([first[8] & ~0b1100]) + first[9:]  # the flags of the two kinds that go
    elif first.startswith(b"VP8L"):
        bits = int.from_bytes(first[9:13], "little")
        size = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    else:
        width, height = struct.unpack("<HH", first[14:18])
        size = width & 0x3FFF, height & 0x3FFF
    body = b"WEBP" + b"".join(chunk for chunk in chunks if not chunk.startswith((b"EXIF", b"XMP ")))
    return b"RIFF" + len(body).to_bytes(4, "little") + body, size, False
