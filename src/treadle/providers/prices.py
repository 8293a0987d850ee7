"""What models cost."""

from msgspec import Struct

from treadle.core.messages import Usage


class Extras(Struct, frozen=True):
    """What a provider reports beside the tokens, and charges for."""

    long_cache_write_tokens: int = 0  # those of the cache writes that are kept for an hour or more
    searches: int = 0
    service_tier: str = ""


class Price(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Dollars per million tokens."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def of(self, usage: Usage, extras: Extras = Extras()) -> float | None:  # noqa: B008
        read, write = (self.input if rate is None else rate for rate in (self.cache_read, self.cache_write))
        fresh = self.input * usage.input_tokens + self.output * usage.output_tokens
        return (fresh + read * usage.cache_read_tokens + write * usage.cache_write_tokens) / 1e6


class Listing(Struct, frozen=True):
    price: Price | None = None
    window: int | None = None


def listing_of(vendor: str, model_id: str, *, mainland: bool = False) -> Listing:
    return Listing()


def listed_ids(vendor: str) -> list[str]:
    """The vendor's current models that can hold a conversation."""
    return []
