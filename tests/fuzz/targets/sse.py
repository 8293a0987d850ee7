"""Server-sent events and lines of JSON, against the standard's own algorithm."""

import re

from fuzz import chunks_of
from treadle.providers.wires.sse import EventSplitter, LineSplitter

SEEDS = ["\ufeffdata: a\n\n", "event: x\r\ndata: 你\r\ndata:好\r\n\r\n: ping\r\rdata: [DONE]\r\r", "id: 1\ndata:\n\n"]
WORDS = ["data", "data:", "data: ", "event:", "\r\n", "\n\n", "\r\r", "\ufeff", "\u2028", "\x0c", "你"]
FINDS = ["data\n\n"]


def check(data):
    assert _events(EventSplitter(), [data]) == _events(EventSplitter(), chunks_of(data)) == list(_by_the_book(data))
    assert _events(LineSplitter(), chunks_of(data)) == data.decode(errors="replace").split("\n")[:-1]


def _events(splitter, chunks):
    return [event for chunk in chunks for event in splitter.feed(chunk)]


def _by_the_book(data):
    """But any line may start with a BOM, as where a proxy has joined two streams."""
    values = []
    for line in re.split(r"\r\n|\r|\n", data.decode(errors="replace"))[:-1]:
        field, _, value = (line := line.removeprefix("\ufeff")).partition(":")
        if field == "data":
            values.append(value.removeprefix(" "))
        elif not line and values:
            yield "\n".join(values)
            values = []
