"""How often one caller may ask."""

import math
import time

from treadle.frontends.server.refusals import RefusalError

_MOST_CALLERS = 10_000


class RateLimiter:
    """A bucket for each caller, which holds a minute's requests and refills in a minute."""

    def __init__(self, per_minute: int) -> None:
        self._size = per_minute
        self._buckets: dict[str, tuple[float, float]] = {}  # what is left, and when. The latest caller is last.

    def take(self, caller: str) -> None:
        now = time.monotonic()
        left, then = self._buckets.pop(caller, (self._size, now))
        left = min(self._size, left + (now - then) * self._size / 60)
        self._buckets[caller] = (left - 1 if left >= 1 else left), now
        if len(self._buckets) > _MOST_CALLERS:
            del self._buckets[next(iter(self._buckets))]
        if left < 1:
            limit = f"The limit of {self._size:,} requests a minute (server.limits.requestsPerMinute) is reached."
            raise RefusalError("too_many", limit, {"Retry-After": str(math.ceil((1 - left) * 60 / self._size))})
