"""What models cost. `scripts/prices` makes the files in `price_lists`, one a vendor, from the genai-prices package."""

import re
from datetime import UTC, date, datetime, time
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct, field

from treadle.core.messages import Usage

Rate = Annotated[float, Meta(ge=0)]

LISTS = Path(__file__).with_name("price_lists")
_STANDARD_TIERS = ("", "auto", "default", "standard", "on_demand")
_SATURDAY = 5


class Extras(Struct, frozen=True):
    """What a provider reports beside the tokens, and charges for."""

    long_cache_write_tokens: int = 0  # those of the cache writes that are kept for an hour or more
    searches: int = 0
    service_tier: str = ""


class _Setting(Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """What users write in their settings too."""


class LongPrompt(_Setting, frozen=True):
    """The price of a whole request whose prompt has more tokens than `above`."""

    above: Annotated[int, Meta(ge=0)]
    price: "Price"


class Hours(_Setting, frozen=True):
    """The price during a part of each day, in UTC."""

    start: time
    end: time
    price: "Price"
    weekends: bool = True

    def include(self, moment: datetime) -> bool:
        moment = moment.astimezone(UTC)
        now, start, end = (clock.replace(tzinfo=None) for clock in (moment.time(), self.start, self.end))
        is_within = start <= now < end if start <= end else not end <= now < start
        return is_within and (self.weekends or moment.weekday() < _SATURDAY)


class Price(_Setting, frozen=True):
    """Dollars per million tokens. Without a rate of its own, the cache costs what input does."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = field(default=None, name="cacheWrite1h")
    thousand_searches: Rate | None = None
    long_prompts: tuple[LongPrompt, ...] = ()
    service_tiers: "dict[str, Price]" = {}
    hours: tuple[Hours, ...] = ()

    def of(self, usage: Usage, extras: Extras = Extras(), at: datetime | None = None) -> float | None:  # noqa: B008
        """The dollars for one request, or None if a part of it has no known rate."""
        price = self._in_force(usage.total_tokens - usage.output_tokens, extras.service_tier, at or datetime.now(UTC))
        return None if price is None else price._charge(usage, extras)

    def _in_force(self, prompt_tokens: int, tier: str, at: datetime) -> "Price | None":
        price = next((hours.price for hours in self.hours if hours.include(at)), self)
        if tier in price.service_tiers:
            price = price.service_tiers[tier]
        elif tier not in _STANDARD_TIERS:
            return None
        passed = [step for step in price.long_prompts if prompt_tokens > step.above]
        return max(passed, key=lambda step: step.above).price if passed else price

    def _charge(self, usage: Usage, extras: Extras) -> float | None:
        read, write = (self.input if rate is None else rate for rate in (self.cache_read, self.cache_write))
        # Whoever charges extra to keep a prompt for minutes charges still more for an hour.
        long_write = write if self.cache_write_1h is None and write <= self.input else self.cache_write_1h
        long_tokens = min(extras.long_cache_write_tokens, usage.cache_write_tokens)
        parts = (
            (usage.input_tokens, self.input),
            (usage.output_tokens, self.output),
            (usage.cache_read_tokens, read),
            (usage.cache_write_tokens - long_tokens, write),
            (long_tokens, long_write),
            (extras.searches * 1000, self.thousand_searches),
        )
        if any(count and rate is None for count, rate in parts):
            return None
        return sum(count * rate for count, rate in parts if rate) / 1e6


class Listing(Struct, frozen=True):
    price: Price | None = None
    window: int | None = None


class _Entry(Struct, frozen=True, gc=False):
    id: str
    prices: Raw  # by the day on which each starts; decoded only for the model that is asked about
    aliases: tuple[str, ...] = ()
    pattern: str = ""  # finds its other names
    window: int | None = None
    listed: bool = False


class _PriceList(Struct, frozen=True):
    models: tuple[_Entry, ...] = ()


def listing_of(vendor: str, model_id: str, *, mainland: bool = False, on: date | None = None) -> Listing:
    """What is known of a model on a day, by default today. Mainland China has prices of its own."""
    abroad = _find(vendor, model_id)
    entry = _find(f"{vendor}-mainland", model_id) if mainland else abroad
    window = next((found.window for found in (entry, abroad) if found and found.window), None)
    if entry is None:
        return Listing(None, window)
    prices = msgspec.json.decode(entry.prices, type=dict[date, Price | None])
    today = on or datetime.now(UTC).date()
    return Listing(prices[max((day for day in prices if day <= today), default=min(prices))], window)


def listed_ids(vendor: str) -> list[str]:
    """The vendor's current models that can hold a conversation."""
    return [entry.id for entry in _entries(vendor) if entry.listed]


def _find(vendor: str, model_id: str) -> _Entry | None:
    entries = _entries(vendor)
    names = [model_id.lower()]
    if "-20" in model_id:  # a date may be listed with hyphens
        names.append(re.sub(r"-(20\d\d)(\d\d)(\d\d)\b", r"-\1-\2-\3", names[0]))
    for name in names:
        found = next((entry for entry in entries if name == entry.id or name in entry.aliases), None)
        found = found or next((entry for entry in entries if entry.pattern and re.search(entry.pattern, name)), None)
        if found:
            return found
    return None


@cache
def _entries(vendor: str) -> tuple[_Entry, ...]:
    path = LISTS / f"{vendor}.json"
    return msgspec.json.decode(path.read_bytes(), type=_PriceList).models if path.is_file() else ()
