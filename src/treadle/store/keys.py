"""The keys that the user has typed in, by the variable that each stands in for."""

from pathlib import Path

import msgspec

from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.store.formats import refuse_newer
from treadle.store.home import treadle_home
from treadle.store.jsonfile import read_object, update_object

FORMAT_VERSION = 1


class StoredKey(msgspec.Struct, frozen=True, omit_defaults=True):
    key: str
    address: str = ""  # the only server that it may go to; empty for the provider's own
    provider: str = ""  # that it was checked with


class _File(msgspec.Struct):
    version: int = FORMAT_VERSION
    keys: dict[str, StoredKey] = {}


def keys_file() -> Path:
    return treadle_home() / "keys.json"


def stored_keys() -> dict[str, StoredKey]:
    return _keys(stored) if (stored := read_object(keys_file())) else {}


def store_key(variable: str, key: StoredKey) -> None:
    update_object(keys_file(), lambda stored: msgspec.to_builtins(_File(keys=_keys(stored) | {variable: key})))
    keys_file().chmod(0o600)


def _keys(stored: Json) -> dict[str, StoredKey]:
    refuse_newer(keys_file(), stored.get("version"), FORMAT_VERSION)
    try:
        return msgspec.convert(stored, _File, strict=False).keys
    except msgspec.ValidationError as error:
        raise TreadleError(f"{keys_file()} cannot be read: {error}.") from None
