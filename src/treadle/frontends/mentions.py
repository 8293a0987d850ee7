"""The names that fit what is typed after an @."""

import re
from collections.abc import Iterator, Sequence
from heapq import nsmallest
from itertools import islice


def best_matches(query: str, names: Sequence[tuple[str, str]], most: int = 50) -> Iterator[str]:
    """The names that hold `query`, those that start with it first. If none does, those with its letters in order.

    `query` is casefolded, and each name comes paired with its casefolded form.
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
