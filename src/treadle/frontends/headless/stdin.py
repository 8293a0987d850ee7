"""Piped input."""

import os
import select
import sys
from collections.abc import Iterator

from treadle.core.encoding import as_typed
from treadle.core.errors import TreadleError
from treadle.engine.session import LONGEST_PROMPT

SILENCE_SECONDS = 2


def piped_text(*, needed: bool) -> str:
    """All of stdin. Unless it is `needed`, one that stays silent is given up: many programs leave it open."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if not needed and not select.select([0], [], [], SILENCE_SECONDS)[0]:
        advice = "Use </dev/null to skip the wait, or save a slow command's output to a file first."
        print(f"treadle: Going on without stdin, which was silent for {SILENCE_SECONDS} s. {advice}", file=sys.stderr)
        return ""
    data = bytearray()
    for chunk in _chunks():
        data += chunk
        if len(data) > LONGEST_PROMPT:
            raise TreadleError(f"Piped input is over {LONGEST_PROMPT // 10**6} MB. Save it to a file and name that.")
    return as_typed(bytes(data))


def _chunks() -> Iterator[bytes]:
    patience: float | None = SILENCE_SECONDS
    while True:
        if not select.select([0], [], [], patience)[0]:
            print("treadle: Waiting for the piped input to end.", file=sys.stderr)
            patience = None
        elif chunk := os.read(0, 1 << 16):
            yield chunk
        else:
            return
