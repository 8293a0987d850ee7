"""Undoes a response's compression, without ever holding more than a limit."""

import re
import zlib

from treadle.core.errors import ToolError
from treadle.core.text import one_line

_GZIP = b"\x1f\x8b"
_MOST_LAYERS = 3
_MOST_MEMBERS = 1_000


def inflated(data: bytes, content_encoding: str, limit: int) -> tuple[bytes, bool]:
    """At most `limit` bytes, and whether the stream was whole."""
    is_whole = True
    for layer in reversed(re.findall(r"[\w-]+", content_encoding.lower())[-_MOST_LAYERS:]):
        if data and layer in ("br", "zstd", "compress"):
            raise ToolError(f"The server packed its answer as {layer}, which was not asked for and cannot be read.")
        try:
            if layer in ("gzip", "x-gzip") and data.startswith(_GZIP):  # some only claim it
                data, ended = _members(data, limit)
            elif layer == "deflate" and data:  # with zlib's header, or bare
                has_header = data[0] & 15 == 8 and int.from_bytes(data[:2]) % 31 == 0
                stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
                data, ended = stream.decompress(data, limit), stream.eof
            else:
                continue
        except zlib.error as error:
            raise ToolError(f"The server's compressed answer is damaged ({one_line(str(error))}).") from None
        is_whole &= ended
    return data, is_whole


def _members(data: bytes, limit: int) -> tuple[bytes, bool]:
    """A gzip stream may be several, end to end."""
    result = bytearray()
    for _ in range(_MOST_MEMBERS):
        stream = zlib.decompressobj(16 + zlib.MAX_WBITS)
        result += stream.decompress(data, limit - len(result))
        data = stream.unused_data
        if len(result) >= limit or not data.startswith(_GZIP):
            break
    return bytes(result), stream.eof and not data.startswith(_GZIP)
