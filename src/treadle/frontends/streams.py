"""For a front end whose protocol runs on stdin and stdout."""

import os


def claim_streams() -> tuple[int, int]:
    """Private descriptors for stdin and stdout. The usual ones are diverted."""
    claimed = os.dup(0), os.dup(1)
    divert_streams()
    return claimed


def divert_streams() -> None:
    """From now on a stray read gets nothing, and a stray print goes to stderr. That holds for children too."""
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
