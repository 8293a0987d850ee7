"""Notices when the prompt cache stops being read, and tells the user why: once for each kind of cause."""

import time
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.context import Context
from treadle.core.events import Briefed, Compacted, LoggedEvent, Replied, Rewound, RunStarted, Stripped, Withdrawn
from treadle.core.extension import Extension
from treadle.core.messages import Json, Reply, Usage
from treadle.core.spending import dollars

_SMALLEST_LOSS = 8_000  # tokens
_LARGE_PROMPT = 20_000
_MISSES_IN_A_ROW = 3
_CAUSES: dict[type, str] = {
    Compacted: "A compaction rewrote the conversation.",
    Withdrawn: "Old attachments were left out.",
    Rewound: "A rewind went back to a point that is no longer in the cache.",
    Briefed: "The system prompt or the tool list changed.",
    Stripped: "The provider refused a part of the request, which is now left out.",
}
_UNEXPLAINED = "Treadle only added to its last request, so the provider or a gateway dropped the cache."


class _Request(Struct, frozen=True):
    model: str
    options: Json
    prompt_tokens: int
    hit_rate: float
    was_hit: bool
    sent: float | None  # by the wall clock, which also runs while the machine sleeps


class CacheWatch(Extension):
    def __init__(
        self, *, list_price: Callable[[str, Usage], float | None], last_reply_time: Callable[[], float | None]
    ) -> None:
        """`list_price` takes a model's name, and `last_reply_time` is for a session that is resumed."""
        self._list_price, self._last_reply_time = list_price, last_reply_time
        self._has_caught_up = False
        self._last: _Request | None = None
        self._options: Json = {}
        self._change = ""  # the first thing since the last request that has made the next one differ
        self._misses = 0  # large ones in a row, with no cause
        self._told: set[str] = set()
        self._news: list[str] = []

    def on_event(self, event: LoggedEvent) -> None:
        if self._has_caught_up:
            self._follow(event, time.time())

    async def before_request(self, context: Context) -> None:
        if not self._has_caught_up:
            self._catch_up(context)
        await self.before_finish(context)

    async def before_finish(self, context: Context) -> None:
        while self._news:
            context.warn(self._news.pop(0))

    def _catch_up(self, context: Context) -> None:
        """A resumed session goes on from its last request. What went wrong before that is not news."""
        past = context.past
        last = next((event for event in reversed(past) if isinstance(event, Replied)), None)
        for event in past:
            self._follow(event, self._last_reply_time() if event is last else None)
        self._has_caught_up = True
        self._news = []
        self._told &= {"never"}

    def _follow(self, event: LoggedEvent, now: float | None) -> None:
        match event:
            case RunStarted():
                self._options = event.request
            case Compacted() | Rewound(conversation=True) | Briefed() | Stripped() | Withdrawn():
                self._change = self._change or _CAUSES[type(event)]
            case Replied(reply, duration_ms) if reply.usage.total_tokens > reply.usage.output_tokens:
                self._judge(reply, None if now is None else now - duration_ms / 1000)
                self._change = ""

    def _judge(self, reply: Reply, sent: float | None) -> None:
        last = self._last
        read = reply.usage.cache_read_tokens
        prompt = reply.usage.total_tokens - reply.usage.output_tokens
        repeated = min(prompt, last.prompt_tokens) if last else prompt  # new text, however long, is no miss
        self._last = this = _Request(reply.model, self._options, prompt, read / prompt, 2 * read >= repeated, sent)
        if last is None or this.was_hit or this.options.get("cache") == "off":
            self._misses = 0
            return
        kind, cause = self._cause(last, this)
        self._misses = self._misses + 1 if kind == "provider" and not read and repeated >= _LARGE_PROMPT else 0
        if last.was_hit and (lost := repeated - read) >= _SMALLEST_LOSS:
            fall = f"The cache hit rate fell from {last.hit_rate:.0%} to {this.hit_rate:.0%}."
            self._tell(kind, f"{fall} {cause} {self._damage(reply, lost)}")
        elif self._misses == _MISSES_IN_A_ROW and "provider" not in self._told and self._waste(reply, repeated):
            never = f"{reply.model} has read nothing from the cache in {_MISSES_IN_A_ROW} large requests in a row."
            advice = "The provider or a gateway may not be caching, or not reporting it."
            self._tell("never", f"{never} {advice} {self._damage(reply, repeated)}")

    def _cause(self, last: _Request, this: _Request) -> tuple[str, str]:
        """The kind of cause of a miss, and a sentence about it."""
        if this.model != last.model:
            return "model", f"The model changed from {last.model} to {this.model}, and each has its own cache."
        if self._change:
            return self._change, self._change
        names = sorted(last.options.keys() | this.options.keys())
        if changed := [name for name in names if last.options.get(name) != this.options.get(name)]:
            return "options", f"These options of the request changed: {', '.join(changed)}."
        life = 60 if last.options.get("cache") == "1h" else 5
        if last.sent and this.sent and (pause := (this.sent - last.sent) / 60) > life:
            return "pause", f"The last request was {pause:,.0f} min earlier, and a cache may last only {life} min."
        return "provider", _UNEXPLAINED

    def _damage(self, reply: Reply, lost: int) -> str:
        if waste := self._waste(reply, lost):
            return f"Reading {lost:,} tokens afresh cost about {dollars(waste)} extra."
        return f"{lost:,} tokens were read afresh."

    def _waste(self, reply: Reply, lost: int) -> float:
        """The list price gives the share of the true cost that a hit would have saved. Zero if either is unknown."""
        usage = reply.usage
        unwritten = min(lost, usage.cache_write_tokens)
        as_a_hit = replace(
            usage,
            input_tokens=usage.input_tokens - (lost - unwritten),
            cache_write_tokens=usage.cache_write_tokens - unwritten,
            cache_read_tokens=usage.cache_read_tokens + lost,
        )
        missed, hit = self._list_price(reply.model, usage), self._list_price(reply.model, as_a_hit)
        if not (usage.cost_usd and missed and hit is not None):
            return 0
        return usage.cost_usd * max(round(1 - hit / missed, 3), 0)

    def _tell(self, kind: str, text: str) -> None:
        if kind not in self._told:
            self._told.add(kind)
            self._news.append(text)
