"""The framing of the Language Server Protocol."""

from fuzz import chunks_of
from treadle.core.framing import Frames, FramingError, framed

SEEDS = [
    framed(b"{}") + framed("你".encode()),
    "banner\ncontent-length:2\nContent-Type: a\n\n{}Content-Length: 0\r\n\r\n",
]
WORDS = ["Content-Length: ", "Content-Type: a\r\n", "\r\n\r\n", "\n\n", "1", "999999999999"]
FINDS = []


def check(data):
    assert _bodies([data]) == _bodies(chunks_of(data))
    assert _bodies(chunks_of(framed(data) * 2)) == [data, data]


def _bodies(chunks):
    frames = Frames()
    try:
        return [body for chunk in chunks for body in frames.feed(chunk)]
    except FramingError:
        return None
