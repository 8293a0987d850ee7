"""The names that fit what is typed after an @."""

import re
from collections.abc import Iterator, Sequence
from heapq import nsmallest
from itertools import islice


def best_matches(query: str, names: Sequence[tuple[str, str]], most: int = 50) -> Iterator[str]:
    """What is in a folder; else the start of a path or of its last part, then anywhere, then the letters in order.

    Each name comes with its folded form, and `query` is folded.
    """
    query = query.removeprefix("./")
    is_folder = not query or query.endswith("/")

    def rank(pair: tuple[str, str]) -> tuple[bool, bool, int]:
        path = pair[1].rstrip("/")
        starts = pair[1].startswith(query) or path.rpartition("/")[2].startswith(query)
        return pair[1] != query, not starts, path.count("/") if is_folder else 0

    if holding := [pair for pair in names if query in pair[1]]:
        return (name for name, _ in nsmallest(most, holding, key=rank))
    in_order = re.compile("".join(f"[^{re.escape(letter)}]*+{re.escape(letter)}" for letter in query[:60]))
    return islice((name for name, key in names if in_order.match(key)), most)
