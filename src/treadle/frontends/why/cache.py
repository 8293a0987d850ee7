"""The middle layer, where the prompt cache stops being read. That costs money and time, but not the result."""

from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise

from treadle.core import events
from treadle.core.messages import Usage
from treadle.frontends.why.findings import Finding, Role, Weight, cite
from treadle.frontends.why.outcome import Outcome

_SMALLEST_PROMPT = 1_024  # tokens; providers cache nothing shorter
_LARGE_LOSS = 8_000
_LARGE_PROMPT = 20_000
_MISSES = 3
_LIFE_SECONDS = 300
_START_AFRESH = (events.Compacted, events.Rewound, events.Stripped, events.Withdrawn)


def broken_cache(outcome: Outcome) -> Iterator[Finding]:
    run, log = outcome.run, outcome.log
    if run.started.request.get("cache") == "off":
        return
    replies = [(at, one.reply) for at, one in run.so_far(events.Replied) if _prompt_tokens(one.reply.usage)]
    misses: list[tuple[int, Usage, int]] = []
    has_hit = False
    for (before, last), (at, reply) in pairwise(replies):
        has_hit = reply.model == last.model and (has_hit or last.usage.cache_read_tokens > 0)
        repeated = min(_prompt_tokens(last.usage), _prompt_tokens(reply.usage))
        read = reply.usage.cache_read_tokens
        if (
            at < run.start
            or reply.model != last.model
            or 2 * read >= repeated
            or _is_miss_expected(outcome, before, at)
        ):
            continue
        was_written = last.usage.cache_write_tokens > 0
        is_dear = bool(reply.usage.cost_usd) and repeated >= _LARGE_PROMPT
        has_fallen = has_hit and read < last.usage.cache_read_tokens + (0 if read else _SMALLEST_PROMPT)
        if repeated >= _SMALLEST_PROMPT and (has_fallen or was_written or (is_dear and not read)):
            misses.append((at, reply.usage, repeated - read))
    lost = sum(tokens for _, _, tokens in misses)
    if len(misses) >= _MISSES or (has_hit and (lost >= _LARGE_LOSS or len(misses) > 1)):
        summary = f"The prompt cache was missed, so {lost:,} tokens were read afresh."
        remedy = "Keep the model and `--effort` the same within a session, and see that any gateway passes caching on."
        evidence = [
            cite(log, at, f"{usage.cache_read_tokens:,} of {_prompt_tokens(usage):,} tokens came from the cache")
            for at, usage, _ in misses[:_MISSES]
        ]
        yield Finding("middle", Role.ASIDE, "broken_cache", Weight.HIGH, misses[0][0], summary, remedy, evidence)


def _prompt_tokens(usage: Usage) -> int:
    return usage.total_tokens - usage.output_tokens


def _is_miss_expected(outcome: Outcome, before: int, at: int) -> bool:
    """Whether the request had to start afresh, or the cache has had time to lapse."""
    log = outcome.log
    try:
        pause = datetime.fromisoformat(log.times[at]) - datetime.fromisoformat(log.times[before])
    except (ValueError, TypeError):
        return True
    return pause.total_seconds() > _LIFE_SECONDS or any(isinstance(one, _START_AFRESH) for one in log.events[before:at])


RULES = (broken_cache,)
