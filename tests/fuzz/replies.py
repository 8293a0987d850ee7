"""What every wire's reader must do with any stream. An input holds one event a line."""

import json

import msgspec

from fuzz import text_of
from treadle.core.errors import ModelError
from treadle.core.events import CallDelta, Replied, TextDelta, ThinkingDelta
from treadle.core.secrets import Redactor
from treadle.engine.journal import Journal
from treadle.providers.streaming import _feed, _whole_reply
from treadle.store import records

ODD_VALUES = ["1e999", "NaN", "-1", "1" + "0" * 30, *("[" * depth + "]" * depth for depth in (600, 1_200))]


def with_odd_values(seed, usual):
    assert usual in seed
    key = usual.partition(":")[0]
    return [seed.replace(usual, f"{key}:{value}") for value in ODD_VALUES]


def stream(*events):
    return "".join(json.dumps(event, ensure_ascii=False, separators=(",", ":")) + "\n" for event in events)


def reply_to(data, reader_class):
    """The reply and the text that was shown, or None for a stream that is refused."""
    shown = []
    reader = reader_class("m", shown.append)
    try:
        for line in text_of(data).split("\n"):
            _feed(reader, line)
        reply = _whole_reply(reader)
    except ModelError:
        return None
    finally:
        assert all(isinstance(one.text, str) for one in shown if isinstance(one, TextDelta | ThinkingDelta | CallDelta))
        assert all(0 <= count < 2**63 for count in msgspec.structs.astuple(reader.usage)[:4])
    check_logged(reply)
    return reply, "".join(one.text for one in shown if isinstance(one, TextDelta))


def check_logged(reply):
    """A resumed session must send what the live one did."""
    log = []
    event = Journal(log, (), Redactor()).record(Replied(reply, 0))
    [record] = records.decode([records.encode(event, "", "")[0]])
    assert record.event == event
