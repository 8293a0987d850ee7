"""A session's log, read and then folded as a resume does."""

from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.core.secrets import Redactor
from treadle.engine.journal import Journal
from treadle.store.records import Damage, Record, decode, encode

_SAMPLE = (Path(__file__).parents[2] / "data/session-v1.jsonl").read_bytes().splitlines(keepends=True)
_LINES = [line for line in _SAMPLE if len(line) < 1_000]
SEEDS = [b"".join(_LINES[start : start + 7]) for start in range(0, len(_LINES), 4)]
WORDS = ["\0", "\ufeff", "\r\n", '"v":2', *{f'"{type(one.event).__name__}"' for one in decode(_SAMPLE)}]
FINDS = []


def check(data):
    try:
        entries = list(decode([*data.split(b"\n"), _LINES[0]]))
    except TreadleError as error:
        assert "newer Treadle" in str(error)  # noqa: PT017
        return
    assert entries[-1] == next(decode(_LINES)), "damage hides what follows it"
    events = [entry.event for entry in entries if isinstance(entry, Record)]
    lines, digest = [], ""
    for event in events:
        line, digest = encode(event, "", digest)
        lines.append(line)
    assert [entry if isinstance(entry, Damage) else entry.event for entry in decode(lines)] == events
    history = Journal([], events, Redactor()).history
    history.unfinished()
    history.next_turn()
