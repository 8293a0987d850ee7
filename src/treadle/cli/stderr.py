"""Tells the user of a problem, apart from a command's output."""

import sys

from treadle.core.text import harmless


def warn(*texts: str) -> None:
    for text in texts:
        print(f"treadle: {harmless(text)}", file=sys.stderr)
