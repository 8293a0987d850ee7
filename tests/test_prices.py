"""Our price lists and arithmetic, held against the genai-prices package that they are made from."""

import json
import random
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import genai_prices
import msgspec
import pytest
from genai_prices.data import providers

from treadle.core.messages import Usage
from treadle.providers.catalogue import Catalogue
from treadle.providers.prices import LISTS, Extras, Listing, Price, listed_ids, listing_of
from treadle.providers.settings import ModelSettings

THEIR_NAMES = {
    "anthropic": "anthropic",
    "openai": "openai",
    "gemini": "google",
    "deepseek": "deepseek",
    "kimi": "moonshotai",
    "glm": "zai",
    "glm-mainland": "zhipuai",
    "openrouter": "openrouter",
}
RELEASED = date.fromisoformat(json.loads((LISTS / "openai.json").read_text())["date"])
WEEKDAYS = [day for day in (RELEASED + timedelta(days) for days in range(0, 200, 3)) if day.weekday() < 5]
MILLION_EACH_WAY = Usage(1_000_000, 1_000_000)


def their_price(vendor, name, usage, extras, at):
    counts = genai_prices.Usage(
        input_tokens=usage.total_tokens - usage.output_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=extras.long_cache_write_tokens,
        web_searches=extras.searches,
    )
    context = {"service_tier": extras.service_tier} if extras.service_tier else None
    return genai_prices.calc_price(
        counts, name, provider_id=THEIR_NAMES[vendor], genai_request_timestamp=at, price_context=context
    )


def some_request(chance, price):
    edges = [step.above + over for step in price.long_prompts for over in (0, 1)]
    prompt = chance.choice([*edges, chance.randrange(4, 30_000), chance.randrange(30_000, 900_000)])
    read, written = chance.randrange(prompt // 2), chance.randrange(prompt // 2)
    return Usage(prompt - read - written, chance.randrange(9_000), read, written), Extras(
        chance.randint(0, written) if price.cache_write_1h else 0,
        chance.randrange(4) if price.thousand_searches else 0,
        chance.choice(["", *price.service_tiers]),
    )


@pytest.mark.parametrize("vendor", THEIR_NAMES)
def test_every_model_under_each_name_costs_what_the_source_says(vendor):
    chance = random.Random(vendor)
    provider = next(each for each in providers if each.id == THEIR_NAMES[vendor])
    entries = [
        each for each in json.loads((LISTS / f"{vendor}.json").read_text())["models"] if "supplement" not in each
    ]
    assert [entry["id"] for entry in entries] == [model.id.lower() for model in provider.models]
    priced = set()
    for entry in entries:
        names = [entry["id"], *entry.get("aliases", ())]
        if vendor != "openrouter":  # which would take seconds
            names = [*names, f"{entry['id']}-20260423", f"{entry['id']}-latest", entry["id"].upper()] * 2
        for name in names:
            at = datetime.combine(chance.choice(WEEKDAYS), time(chance.randrange(24), chance.choice([0, 30])), UTC)
            listing = listing_of(vendor.removesuffix("-mainland"), name, mainland="-" in vendor, on=at.date())
            if listing.price is None:
                continue
            usage, extras = some_request(chance, listing.price)
            if name.lower() == entry["id"] and provider.find_model(name) is None:
                continue  # the source knows a few models only by other names than their ids
            theirs = their_price(vendor, name, usage, extras, at)
            assert listing.price.of(usage, extras, at) == pytest.approx(float(theirs.total_price)), (name, at, extras)
            priced.add(entry["id"])
    assert len(priced) > len(entries) * 0.6


def test_the_lists_are_what_the_script_makes(tmp_path):
    made = tmp_path / "lists"
    subprocess.run([sys.executable, "scripts/prices", made], cwd=Path(__file__).parents[1], check=True)
    assert {path.name: path.read_text() for path in made.iterdir()} == {
        path.name: path.read_text() for path in LISTS.iterdir()
    }


def test_the_supplement_wins_over_a_prefix_of_an_older_model():
    for name in ("claude-opus-5-6", "claude-opus-5-6-20261221"):
        assert listing_of("anthropic", name).price.of(MILLION_EACH_WAY) == 24
    assert listing_of("qwen", "qwen3.8-max").window == 1_000_000


def test_what_has_no_known_rate_is_unknown_and_not_free():
    assert listing_of("openai", "no-such-model") == listing_of("nobody", "gpt-5.5") == Listing()
    assert listing_of("openrouter", "stealth/crouton-alpha").price is None
    assert listing_of("kimi", "kimi-k3", mainland=True) == Listing(None, 1_048_576)
    assert listing_of("glm", "glm-4.7", mainland=True).price is None
    price, usage = Price(2, 10, cache_write=2.5), Usage(cache_write_tokens=1_000_000)
    assert price.of(usage, Extras(service_tier="standard")) == 2.5
    for extras in (Extras(service_tier="priority"), Extras(searches=1), Extras(long_cache_write_tokens=1)):
        assert price.of(usage, extras) is None


def test_deepseek_has_no_peak_hours_at_weekends():
    friday = datetime(2026, 12, 25, 2, tzinfo=UTC)
    price = listing_of("deepseek", "deepseek-v4-pro", on=friday.date()).price
    assert price.of(MILLION_EACH_WAY, at=friday) == 2 * price.of(MILLION_EACH_WAY, at=friday + timedelta(1))


@pytest.mark.parametrize("vendor", ["anthropic", "openai", "gemini", "deepseek", "qwen", "kimi", "glm", "openrouter"])
def test_listed_models_have_prices_and_hold_conversations(vendor):
    names = listed_ids(vendor)
    assert names
    assert all(listing_of(vendor, name).price for name in names)
    assert not [name for name in names if "embedding" in name or "whisper" in name or name.startswith("claude-2")]


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ({"input": 1}, "output"),
        ({"input": -1, "output": 1}, ">= 0"),
        ({"input": 1, "output": 1, "cache_read": 1}, "cache_read"),
        ({"input": 1, "output": 1, "longPrompts": [{"above": 5, "price": {"input": 1, "output": -1}}]}, ">= 0"),
    ],
)
def test_a_users_price_is_checked(written, complaint):
    with pytest.raises(msgspec.ValidationError, match=complaint):
        msgspec.convert(written, Price)


def test_a_users_price_replaces_the_whole_listed_one_and_the_closest_pattern_wins():
    models = {
        "openai-chat/acme-big": {"price": {"input": 7, "output": 8}},
        "openai-chat/acme-*": {"price": {"input": 0.5, "output": 2, "cacheRead": 0.05}},
        "anthropic/claude-sonnet-5-5": {"price": {"input": 1, "output": 3}},
    }
    catalogue = Catalogue(ModelSettings(models=models), {})
    assert catalogue.profile("openai-chat", "acme-1").price == Price(0.5, 2, cache_read=0.05)
    assert catalogue.profile("openai-chat", "acme-big").price == Price(7, 8)
    assert catalogue.profile("anthropic", "claude-sonnet-5-5").price == Price(1, 3)
    assert catalogue.profile("openai-chat", "other").price is None
