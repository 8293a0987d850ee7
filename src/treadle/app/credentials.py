"""The variables that providers and commands get, with the stored keys among them."""

import os
from contextlib import suppress

from treadle.app.settings import Loaded
from treadle.core.errors import TreadleError
from treadle.core.secrets import Redactor, secrets_in
from treadle.providers.choose import default_name
from treadle.providers.profiles import KEY_VARIABLES, PROVIDERS
from treadle.store.keys import StoredKey, stored_keys


def given_variables(loaded: Loaded) -> dict[str, str]:
    return {**os.environ, **{name: str(value) for name, value in loaded.settings.env.items()}}


def variables(loaded: Loaded) -> dict[str, str]:
    """With the stored key of each provider that is given none, if it was stored for the address in use."""
    env, stored = given_variables(loaded), _readable_keys()
    for provider in PROVIDERS.values():
        entry = stored.get(variable := provider.key_variables[0])
        if entry and not provider.has_key_in(env) and entry.address == env.get(provider.url_variable, "").strip():
            env[variable] = entry.key
    return env


def default_model(loaded: Loaded) -> str:
    """A key in a variable comes before any that is stored."""
    return default_name(given_variables(loaded)) or default_name(variables(loaded)) or "local"


def known_secrets(loaded: Loaded) -> list[str]:
    env, stored = given_variables(loaded), (entry.key for entry in _readable_keys().values())
    return [*(env.get(name, "").strip() for name in KEY_VARIABLES), *stored, *secrets_in(env)]


def redactor_for(loaded: Loaded) -> Redactor:
    return Redactor(known_secrets(loaded))


def fault_in_stored_keys() -> str:
    try:
        stored_keys()
    except TreadleError as error:
        return f"{error} No stored key is used."
    return ""


def _readable_keys() -> dict[str, StoredKey]:
    """A run that needs none of them goes on."""
    with suppress(TreadleError):
        return stored_keys()
    return {}
