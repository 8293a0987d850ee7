"""The keys that the user has typed in, by the variable that each stands in for."""

from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.store.home import treadle_home
from treadle.store.jsonfile import read_object, update_object

FORMAT_VERSION = 1


def keys_file() -> Path:
    return treadle_home() / "keys.json"


def stored_keys() -> dict[str, str]:
    return _keys(read_object(keys_file()))


def store_key(variable: str, key: str) -> None:
    update_object(keys_file(), lambda stored: {"version": FORMAT_VERSION, "keys": _keys(stored) | {variable: key}})
    keys_file().chmod(0o600)


def _keys(stored: Json) -> dict[str, str]:
    if stored.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise TreadleError(f"{keys_file()} is in format {stored['version']}, which needs a newer Treadle.")
    keys = stored.get("keys", {})
    if not isinstance(keys, dict) or not all(isinstance(key, str) for key in keys.values()):
        raise TreadleError(f"In {keys_file()}, `keys` must map the names of variables to text.")
    return keys
