"""The variables that providers and commands get, and the keys that are stored."""

import os
from contextlib import suppress

from treadle.app.settings import Loaded
from treadle.core.errors import TreadleError
from treadle.core.secrets import Redactor, secrets_in
from treadle.providers.catalogue import Catalogue
from treadle.providers.vendors import MAIN_PROVIDERS, PROVIDERS
from treadle.store.keys import StoredKey, stored_keys

_SHORTEST_WITHHELD = 8  # to redact a shorter one would garble ordinary text


def given_variables(loaded: Loaded) -> dict[str, str]:
    return {name: value for name, value in _all_variables(loaded).items() if name not in loaded.withheld}


def variables(loaded: Loaded) -> dict[str, str]:
    """With the stored key of each provider that is given none, if it was stored for the address in use."""
    env, stored = given_variables(loaded), _readable_keys()
    for provider in map(PROVIDERS.__getitem__, MAIN_PROVIDERS):
        entry = stored.get(variable := provider.key_variables[0])
        if entry and not provider.key_variable_in(env) and entry.address == provider.address_in(env):
            env[variable] = entry.key
    return env


def catalogue_for(loaded: Loaded, redactor: Redactor | None = None) -> Catalogue:
    """The `redactor` learns each key that a command prints."""
    hide = (redactor or Redactor([])).learn
    return Catalogue(loaded.settings, given_variables(loaded), _readable_keys(), hide)


def chosen_model(loaded: Loaded) -> str:
    return loaded.settings.model or catalogue_for(loaded).default_name()


def known_secrets(loaded: Loaded) -> list[str]:
    catalogue = catalogue_for(loaded)
    return [*catalogue.secrets(), *secrets_in(catalogue.env)]


def redactor_for(loaded: Loaded) -> Redactor:
    redactor = Redactor(known_secrets(loaded))
    values = (_all_variables(loaded).get(name, "").strip() for name in loaded.withheld)
    redactor.insist(value for value in values if len(value) >= _SHORTEST_WITHHELD)
    return redactor


def fault_in_stored_keys() -> str:
    try:
        stored_keys()
    except TreadleError as error:
        return f"{error} No stored key is used."
    return ""


def _all_variables(loaded: Loaded) -> dict[str, str]:
    return {**os.environ, **{name: str(value) for name, value in loaded.settings.env.items()}}


def _readable_keys() -> dict[str, StoredKey]:
    """A run that needs none of them goes on."""
    with suppress(TreadleError):
        return stored_keys()
    return {}
