"""What each provider last said of its models, as parts of profiles. It is a cache: a bad file is as good as none."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.store.home import treadle_home
from treadle.store.jsonfile import read_object, update_object

FORMAT_VERSION = 1


class _File(msgspec.Struct):
    version: int
    address: str  # a hash, since an address can hold a password
    models: dict[str, Json]


def reported_models(provider: str, address: str) -> dict[str, Json]:
    with suppress(TreadleError, OSError, msgspec.ValidationError):
        stored = msgspec.convert(read_object(_path(provider)), _File)
        if (stored.version, stored.address) == (FORMAT_VERSION, _hash(address)):
            return stored.models
    return {}


def store_reported(provider: str, address: str, models: dict[str, Json]) -> None:
    with suppress(TreadleError, OSError):
        _path(provider).unlink(missing_ok=True)
        update_object(_path(provider), lambda _: msgspec.to_builtins(_File(FORMAT_VERSION, _hash(address), models)))


def _path(provider: str) -> Path:
    return treadle_home() / "models" / f"{provider}.json"


def _hash(address: str) -> str:
    return sha256(address.encode(errors="replace")).hexdigest()[:16]
