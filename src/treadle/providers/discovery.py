"""Asks a provider which models it has, and reads what it says of each as a part of a profile."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from treadle.core.errors import ModelError, TreadleError
from treadle.core.messages import Json
from treadle.host.http import Http
from treadle.providers.catalogue import Catalogue, wire_class
from treadle.providers.failures import http_failure
from treadle.providers.profiles import check_layer

_SECONDS = 10
_LARGEST_LIST = 30_000_000
_CANNOT_CONVERSE = (
    r"(?i)embed|rerank|whisper|\btts\b|transcribe|dall-e|\bimagen?\b|\bveo\b|\bsora\b|moderation|realtime"
    r"|davinci|babbage"
)
_WINDOWS = ("max_input_tokens", "context_length", "max_model_len", "context_window", "n_ctx")
_KINDS = {"image": "image", "file": "pdf", "audio": "audio", "video": "video"}
_RATES = {"prompt": "input", "completion": "output", "input_cache_read": "cacheRead", "input_cache_write": "cacheWrite"}


async def models_of(name: str, catalogue: Catalogue) -> dict[str, Json]:
    """What the provider says of each of its models, by id. Raises TreadleError."""
    wire = wire_class(catalogue.providers[name].wire)
    endpoint = await catalogue.endpoint(name).with_key()
    url = endpoint.url(wire.models_path)
    if wire.models_path.startswith("/v1"):  # Anthropic's list comes in pages
        url += ("&" if "?" in url else "?") + "limit=1000"
    http = Http({**catalogue.env, **endpoint.network})
    try:
        async with (
            asyncio.timeout(_SECONDS),
            http.request("GET", url, headers=wire.headers(endpoint), patience=_SECONDS) as response,
        ):
            body = await response.read(_LARGEST_LIST)
    except TimeoutError:
        raise ModelError(f"There was no answer in {_SECONDS} s.") from None
    finally:
        await http.close()
    if response.status == 404:
        raise ModelError("It has no list of models. If it should have, check the base URL.")
    if response.status != 200:
        raise http_failure(response.status, response.headers, body.decode(errors="replace"), endpoint.key_variable)
    with suppress(ValueError, LookupError, TypeError, AttributeError, msgspec.MsgspecError):
        answer = msgspec.json.decode(body)
        return dict(_usable(answer if isinstance(answer, list) else answer["data"] or []))
    raise ModelError("Its answer is no list of models. Check the base URL.")


def _usable(entries: list[Json]) -> Iterator[tuple[str, Json]]:
    for entry in entries:
        model_id = str(entry["id"]).removeprefix("models/")
        if "tools" in (entry.get("supported_parameters") or ["tools"]) and not re.search(_CANNOT_CONVERSE, model_id):
            facts: Json = {}
            with suppress(TypeError, AttributeError):  # a field that means something else here must not cost the list
                facts.update(filter(_is_sound, _facts(entry)))
            yield model_id, facts


def _facts(entry: Json) -> Iterator[tuple[str, Any]]:
    fields = (entry.get("meta") or {}) | entry
    if window := next((fields[name] for name in _WINDOWS if fields.get(name)), None):
        yield "window", window
    if takes := list(_takes(entry)):
        yield "takes", takes
    with suppress(ValueError, TypeError, AttributeError):  # OpenRouter's, for each token
        rates = entry["pricing"].items() if "pricing" in entry else ()
        yield "price", {_RATES[key]: round(float(rate) * 1e6, 6) for key, rate in rates if key in _RATES}


def _takes(entry: Json) -> Iterator[str]:
    yield from filter(None, map(_KINDS.get, (entry.get("architecture") or {}).get("input_modalities") or ()))
    yield from (kind for kind in ("image", "video") if entry.get(f"supports_{kind}_in"))  # Kimi's
    if isinstance(able := entry.get("capabilities"), dict):
        yield from (kind for kind in ("image", "pdf") if (able.get(f"{kind}_input") or {}).get("supported"))


def _is_sound(fact: tuple[str, Any]) -> bool:
    """Whether a profile could hold it. Some lists give a price of -1, say, for one that varies."""
    with suppress(TreadleError):
        check_layer(dict([fact]), "")
        return True
    return False
