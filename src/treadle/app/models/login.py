"""The models that the user can choose from, and the keys that they type in."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.app.settings import Loaded
from treadle.app.settings.credentials import catalogue_for, given_variables
from treadle.core.errors import TransientError, TreadleError
from treadle.core.events import Billed, LiveEvent
from treadle.core.messages import Request, Turn
from treadle.providers.catalogue import Catalogue, shown_name
from treadle.providers.vendors import ALIASES, PROVIDERS
from treadle.store.keys import StoredKey, keys_file, store_key

_SECONDS = 30


class _AnsweredError(Exception):
    """The model has begun to answer, which is all that had to be seen."""


class Account(NamedTuple):
    """A provider, and the model to try a key with."""

    provider: str
    model: str

    @property
    def title(self) -> str:
        return (self.provider in PROVIDERS and PROVIDERS[self.provider].title) or self.provider

    @property
    def on_the_mainland(self) -> "Account | None":
        """The same vendor's platform in mainland China, which has keys of its own."""
        twin = f"{self.provider}-cn"
        return Account(twin, self.model.replace(self.provider, twin, 1)) if twin in PROVIDERS else None

    def at_this_platform(self, model: str) -> str:
        """The name of `model` on this account's platform, if it is the same vendor's."""
        door, _, model_id = model.partition("/")
        suffix = "-anthropic" if door.endswith("-anthropic") else ""
        is_same = door.removesuffix(suffix).removesuffix("-cn") == self.provider.removesuffix("-cn")
        return f"{self.provider}{suffix}/{model_id}" if is_same else model

    def variable(self, loaded: Loaded) -> str:
        return catalogue_for(loaded).providers[self.provider].key_variables[0]

    def is_ready(self, loaded: Loaded) -> bool:
        return catalogue_for(loaded).can_reach(self.provider)

    def is_overridden(self, loaded: Loaded) -> bool:
        """Whether a variable or a setting would be used in the place of a stored key."""
        return Catalogue(loaded.settings, given_variables(loaded)).has_key(self.provider)

    async def check(self, key: str, loaded: Loaded) -> None:
        """By a request of a few tokens, which also shows that the key has credit and may use the model."""
        if not (key.isascii() and key.isprintable()) or " " in key:
            raise TreadleError("A key is one word of ASCII characters, and that is not.")
        settings = loaded.settings
        env = {name: value for name, value in given_variables(loaded).items() if name not in settings.key_variables}
        keyless = {name: replace(own, api_key=None, key_command=None) for name, own in settings.providers.items()}
        model = Catalogue(replace(settings, providers=keyless), env | {self.variable(loaded): key}).open(self.model)
        request = Request("", (), (Turn((), (), ("Say OK.",)),), is_aside=True)
        try:
            with suppress(_AnsweredError):
                await asyncio.wait_for(model.reply(request, _hang_up), _SECONDS)
        except TimeoutError:
            raise TransientError(f"There was no answer in {_SECONDS} s.") from None
        finally:
            await model.close()

    def store(self, key: str, loaded: Loaded) -> Path:
        address = catalogue_for(loaded).other_address(self.provider)
        store_key(self.variable(loaded), StoredKey(key, address, self.provider))
        return keys_file()


def accounts() -> list[Account]:
    """One for each provider that has a usual model."""
    return [
        Account(name, f"{name}/{one.default_model}")
        for name, one in PROVIDERS.items()
        if one.title and not one.is_mainland
    ]


def usual_models(loaded: Loaded) -> list[Account]:
    """Each on the platform that its key is from."""
    platform_for_key = catalogue_for(loaded).platform_for_key
    claude = [Account("anthropic", name) for name in ALIASES.values()]
    others = (platform_for_key(account.provider) for account in accounts() if account.provider != "anthropic")
    return claude + [Account(name, f"{name}/{PROVIDERS[name].default_model}") for name in others]


def configured_models(loaded: Loaded) -> list[str]:
    """The models that the settings give a role, or a profile under their full name."""
    settings = loaded.settings
    profiled = (name for name in settings.models if "/" in name and not set(name) & set("*?[|"))
    named = (settings.model, settings.large_model, settings.small_model, *settings.fallbacks, *profiled)
    catalogue, shown = catalogue_for(loaded), []
    for name in filter(None, named):
        with suppress(TreadleError):
            provider, model_id = catalogue.split(name)
            shown.append(shown_name(provider, model_id) if model_id else provider)
    return shown


def _hang_up(event: LiveEvent) -> None:
    if not isinstance(event, Billed):
        raise _AnsweredError
